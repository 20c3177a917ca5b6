package mcp

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// This file turns a server's elicitations into questions, and answers into its responses. Nothing stays open between
// the two turns: all that the next call needs is in the task's state.

// confirmation is the schema of an elicitation that asks for no values.
const confirmation = `{"type":"object","properties":{}}`

// inputRequest is an item of the inputRequests of MCP 2026-07-28.
type inputRequest struct {
	Method string      `json:"method"`
	Params elicitation `json:"params"`
}

// elicitation is the parameters of an elicitation/create.
type elicitation struct {
	Mode    string       `json:"mode,omitzero"`
	Message string       `json:"message"`
	Schema  protocol.Raw `json:"requestedSchema,omitzero"`
}

func (e elicitation) isForm() bool { return e.Mode == "" || e.Mode == "form" }

// form reads an elicitation/create that has a form. It reports false for any other message.
func (m *incoming) form() (elicitation, bool) {
	var asked elicitation
	ok := m.Method == methodElicit && protocol.Unmarshal(m.Params, &asked) == nil && asked.isForm()
	return asked, ok
}

// elicitResult is the response to an elicitation.
type elicitResult struct {
	Action  string       `json:"action"`
	Content protocol.Raw `json:"content"`
}

// interview is the state that a task leaves with its question. A server may ask several things at once, but a turn has
// one question, so they are asked in the order of their keys.
type interview struct {
	RequestState protocol.Raw            `json:"request_state,omitzero"`
	Unanswered   map[string]elicitation  `json:"unanswered"`
	Responses    map[string]elicitResult `json:"responses,omitempty"`
	// Replay means that the server is older than MCP 2026-07-28, and has asked in the middle of a call. That call is
	// made again from its start, and each of its elicitations is answered from Responses.
	Replay bool `json:"replay,omitzero"`
}

// interviewOf returns the interview of the turn that a task continues, with the task's answer added. A task with no
// answer gets an empty one, because it is a new call of the tool.
func interviewOf(state, answer protocol.Raw) (*interview, error) {
	earlier := &interview{Responses: map[string]elicitResult{}}
	if answer == nil {
		return earlier, nil
	}
	if protocol.Unmarshal(state, earlier) != nil || len(earlier.Unanswered) == 0 {
		// Running the tool without the answer would be new work that nobody has asked for.
		return nil, backend.SetupFault("the question was not asked by an MCP tool; delegate the work again")
	}
	key := earlier.nextKey()
	delete(earlier.Unanswered, key)
	earlier.Responses[key] = elicitResult{Action: "accept", Content: answer}
	return earlier, nil
}

func (i *interview) nextKey() string { return slices.Min(slices.Collect(maps.Keys(i.Unanswered))) }

// ask ends the turn with the next question.
func (i *interview) ask() *agentapi.Answer {
	next := i.Unanswered[i.nextKey()]
	question := protocol.Question{Message: cmp.Or(next.Message, "The tool needs more input."), Schema: next.Schema}
	if question.Schema == nil {
		question.Schema = protocol.Raw(confirmation)
	}
	return agentapi.Ask(question, protocol.Marshal(i))
}

// question turns an input_required with requests into the answer of its task.
func (r *result) question() *agentapi.Answer {
	asked := &interview{RequestState: r.RequestState, Unanswered: map[string]elicitation{}}
	for _, key := range slices.Sorted(maps.Keys(r.InputRequests)) {
		var request inputRequest
		if err := protocol.Unmarshal(r.InputRequests[key], &request); err != nil {
			return unreadable("has an input request that cannot be read: " + err.Message).Answer
		}
		if request.Method != methodElicit || !request.Params.isForm() {
			what := fmt.Sprintf("%q", protocol.Label(request.Method))
			if request.Method == methodElicit {
				what = fmt.Sprintf("an elicitation in the mode %q", protocol.Label(request.Params.Mode))
			}
			return backend.Failed(protocol.CodeAgentError,
				"the MCP tool asked for %s; only an elicitation with a form can be passed on to the caller", what)
		}
		asked.Unanswered[key] = request.Params
	}
	return asked.ask()
}

// replay returns the function that answers the elicitations of one call. An answer is given only to the very question
// that it was written for, and only once, so that one "yes" cannot confirm a whole loop. Any other question ends the
// call, with an *interruption.
func (i *interview) replay() func(elicitation) (*elicitResult, error) {
	// Elicitations can come on two streams.
	var mu sync.Mutex
	timesAsked := map[string]int{}
	return func(asked elicitation) (*elicitResult, error) {
		mu.Lock()
		defer mu.Unlock()
		digest := protocol.Raw(protocol.Marshal(asked)).SHA256()
		timesAsked[digest]++
		key := fmt.Sprintf("%s/%d", digest, timesAsked[digest])
		if response, known := i.Responses[key]; known {
			return &response, nil
		}
		next := &interview{Unanswered: map[string]elicitation{key: asked}, Replay: true}
		if i.Replay {
			next.Responses = i.Responses
		}
		return nil, &interruption{next.ask()}
	}
}

// interruption is the error of a call that was given up because its server has asked a question.
type interruption struct{ question *agentapi.Answer }

func (*interruption) Error() string { return "the MCP server has asked a question" }
