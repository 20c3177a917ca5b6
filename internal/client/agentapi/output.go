package agentapi

// The events of GET /v1/delegations/{id}/events that make up a delegation's output. Each has an SSE id.
const (
	// EventOutput carries an Output.
	EventOutput = "output"
	// EventOutputBreak carries an OutputBreak.
	EventOutputBreak = "output_break"
)

// Output is a piece of text that an agent has written on the way to its answer. It is the body of
// POST /v1/task/output. Pieces may be joined or split on their way, so only their concatenation has a meaning.
type Output struct {
	Text string `json:"text"`
}

// BreakReason says why the text after an OutputBreak does not continue the text before it.
type BreakReason string

// The reasons for a break.
const (
	// BreakLost means that some text is, or may be, missing at this place.
	BreakLost BreakReason = "lost"
	// BreakNewAttempt means that the agent has started the task again, so the text before it is void.
	BreakNewAttempt BreakReason = "new_attempt"
	// BreakLimit means that the output has reached limits.max_body, so the rest of it is left out.
	BreakLimit BreakReason = "limit"
)

// OutputBreak announces that a delegation's output is not continuous at this place.
type OutputBreak struct {
	Reason BreakReason `json:"reason"`
}

// Describe says what has happened, for a person.
func (b *OutputBreak) Describe() string {
	switch b.Reason {
	case BreakNewAttempt:
		return "the agent has started again"
	case BreakLimit:
		return "the rest of the output is left out, because it is over the limit"
	default:
		return "some output may be missing here"
	}
}

// OutputEvent is one event of a delegation's output. It has either Text or a Break.
type OutputEvent struct {
	// ID names the place just after this event, from which a reader can resume. Its form is the sidecar's own.
	ID    string
	Text  string
	Break *OutputBreak
}
