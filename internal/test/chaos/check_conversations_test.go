package chaos

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

const (
	answeredTwice  breach = "a question was answered twice"
	wrongAnswer    breach = "a question did not get the answer that was acknowledged"
	silentGap      breach = "a stream has a gap that it does not announce"
	repeatedOutput breach = "a stream has a repeat, or is out of order"
)

// conversationEvidence is what the callers and the agent saw at the time.
type conversationEvidence struct {
	// taken holds the pieces that POST /v1/task/output acknowledged. Any other may be in a stream or not.
	taken   map[protocol.ID]map[piece]bool
	streams []stream
	// received holds the answers that reached the agent, by their question.
	received  map[protocol.ID][]receivedAnswer
	questions []question
}

// piece is the nth piece of output of an attempt.
type piece struct{ attempt, n int }

const pieceFormat = "attempt %d, piece %d"

func (p piece) String() string { return fmt.Sprintf(pieceFormat, p.attempt, p.n) }

// stream is all that one reader got, over any number of connections.
type stream struct {
	events []agentapi.OutputEvent
	end    *agentapi.Delegation
}

type receivedAnswer struct {
	turn          protocol.ID
	attempt       int
	answer, state string
}

type question struct {
	id protocol.ID
	// turns holds the delegation of each answer that the sender acknowledged.
	turns map[string]*agentapi.Delegation
	// now is the turn that asked, as it is after the run.
	now *agentapi.Delegation
}

func (e *conversationEvidence) noteTaken(id protocol.ID, p piece) {
	if e.taken[id] == nil {
		e.taken[id] = map[piece]bool{}
	}
	e.taken[id][p] = true
}

// countBreaks counts the streams by the reason of their first break.
func (e *conversationEvidence) countBreaks() map[agentapi.BreakReason]int {
	counts := map[agentapi.BreakReason]int{}
	for _, s := range e.streams {
		reason := agentapi.BreakReason("none")
		isBreak := func(event agentapi.OutputEvent) bool { return event.Break != nil }
		if i := slices.IndexFunc(s.events, isBreak); i >= 0 {
			reason = s.events[i].Break.Reason
		}
		counts[reason]++
	}
	return counts
}

func (e *conversationEvidence) check(conversations int) complaints {
	c := complaints{}
	for _, q := range e.questions {
		c.checkQuestion(q, e.received[q.id])
	}
	for _, s := range e.streams {
		c.checkStream(s, e.taken[s.end.DelegationID])
		code := codeOf(s.end.Error)
		explained := code == "" || s.end.Asks() || code == protocol.CodeExecutionInterrupted ||
			code == protocol.CodeQuestionAnswered
		c.unless(explained, wrongEnd, "%s ended %s %v", s.end.DelegationID, s.end.Status, s.end.Error)
	}
	// A mesh that announced a loss in every stream, or asked nothing, would pass all other checks. So would a run
	// in which no crash cut a stream.
	whole := e.countBreaks()["none"]
	c.unless(2*whole > len(e.streams) && whole < len(e.streams), vacuous,
		"%d of %d streams are whole", whole, len(e.streams))
	c.unless(2*len(e.questions) > conversations, vacuous, "%d questions were asked", len(e.questions))
	return c
}

func (c complaints) checkQuestion(q question, received []receivedAnswer) {
	var accepted []protocol.ID
	for _, turn := range q.turns {
		if turn.Status != protocol.StatusRejected {
			accepted = append(accepted, turn.DelegationID)
		}
	}
	c.unless(len(accepted) <= 1, answeredTwice, "%s has the answers %v", q.id, accepted)
	c.unless(slices.Contains(accepted, q.now.Question.AnsweredBy), wrongAnswer, "%s is %+v, and has the answers %v",
		q.id, q.now.Question, accepted)
	for i, r := range received {
		isRepeat := func(earlier receivedAnswer) bool { return earlier.turn != r.turn || earlier.attempt == r.attempt }
		c.unless(!slices.ContainsFunc(received[:i], isRepeat), answeredTwice, "the agent got %+v", received)
		turn := q.turns[r.answer]
		c.unless(turn != nil && turn.DelegationID == r.turn && r.state == strconv.Quote(string(q.id)), wrongAnswer,
			"the agent got %+v for %s", r, q.id)
	}
}

// checkStream allows an acknowledged piece to be missing only where a break stands, or after the last event of a turn
// that its agent did not finish. Not even a break allows a repeat.
func (c complaints) checkStream(s stream, taken map[piece]bool) {
	id, next := s.end.DelegationID, piece{attempt: 1}
	var lossAnnounced, attemptAnnounced bool
	reach := func(p piece) {
		if p.attempt > next.attempt {
			c.unless(attemptAnnounced, silentGap, "%s goes on to %s with no new_attempt", id, p)
			next = piece{attempt: p.attempt}
		}
		c.unless(p.attempt == next.attempt && p.n >= next.n, repeatedOutput, "%s has %s in place of %s", id, p, next)
		for ; next.n < p.n; next.n++ {
			c.unless(lossAnnounced || !taken[next], silentGap, "%s lacks %s", id, next)
		}
		next = piece{p.attempt, p.n + 1}
		lossAnnounced, attemptAnnounced = false, false
	}
	for _, event := range s.events {
		switch {
		case event.Break == nil:
			var p piece
			_, err := fmt.Sscanf(event.Text, pieceFormat, &p.attempt, &p.n)
			c.unless(err == nil && p.String() == event.Text, wrongData, "%s has the output %q", id, event.Text)
			reach(p)
		case event.Break.Reason == agentapi.BreakNewAttempt:
			lossAnnounced, attemptAnnounced = false, true
		default:
			lossAnnounced = true
		}
	}
	if attempt := finishedAttempt(s.end); attempt > 0 {
		// A task that has no output at all announces no attempt.
		attemptAnnounced = attemptAnnounced || len(taken) == 0
		reach(piece{attempt, piecesPerAttempt})
	}
}

// finishedAttempt returns the attempt whose own answer ended a turn, or zero.
func finishedAttempt(d *agentapi.Delegation) (attempt int) {
	if d.Asks() {
		attempt, _ = strconv.Atoi(d.Question.Message)
	} else if d.Result != nil {
		attempt, _ = strconv.Atoi(string(d.Result.Data))
	}
	return attempt
}

func TestTheCheckerSeesForgedStreams(t *testing.T) {
	// Each word is a break, or the number of a piece of the current attempt. The agent has had pieces 0 to 2 taken.
	for words, want := range map[string]breach{
		"0 1 2":                   "",
		"0 1 2 5":                 "",
		"0 lost 2":                "",
		"0 lost":                  "",
		"0 new_attempt 0 1 2":     "",
		"0 2":                     silentGap,
		"0 1":                     silentGap,
		"lost 0 2":                silentGap,
		"0 lost new_attempt 1 2":  silentGap,
		"0 1 2 unannounced 0 1 2": silentGap,
		"0 1 1 2":                 repeatedOutput,
		"0 1 lost 1 2":            repeatedOutput,
	} {
		var s stream
		attempt, taken := 1, map[piece]bool{}
		for word := range strings.FieldsSeq(words) {
			if word == "new_attempt" || word == "unannounced" {
				attempt++
			}
			if n, err := strconv.Atoi(word); err == nil {
				s.events = append(s.events, agentapi.OutputEvent{Text: piece{attempt, n}.String()})
			} else if word != "unannounced" {
				announced := &agentapi.OutputBreak{Reason: agentapi.BreakReason(word)}
				s.events = append(s.events, agentapi.OutputEvent{Break: announced})
			}
		}
		for n := range 3 {
			taken[piece{attempt, n}] = true
		}
		s.end = &agentapi.Delegation{Result: &protocol.Result{Data: protocol.Marshal(attempt)}}
		c := complaints{}
		c.checkStream(s, taken)
		if want == "" {
			assert.Empty(t, c, words)
		} else {
			assert.Contains(t, c, want, words)
		}
	}
}

func TestTheCheckerSeesASecondAnswer(t *testing.T) {
	turn := func(id protocol.ID) *agentapi.Delegation {
		return &agentapi.Delegation{Summary: agentapi.Summary{DelegationID: id, Status: protocol.StatusSuccess}}
	}
	q := question{id: "q", turns: map[string]*agentapi.Delegation{"0": turn("first")}, now: turn("q")}
	q.now.Question = &agentapi.Question{AnsweredBy: "first"}
	check := func(received ...receivedAnswer) complaints {
		c := complaints{}
		c.checkQuestion(q, received)
		return c
	}
	first := receivedAnswer{"first", 1, "0", `"q"`}
	assert.Empty(t, check(first, receivedAnswer{"first", 2, "0", `"q"`}))
	assert.Contains(t, check(first, first), answeredTwice)
	assert.Contains(t, check(first, receivedAnswer{"second", 2, "1", `"q"`}), answeredTwice)
	assert.Contains(t, check(receivedAnswer{"first", 1, "1", `"q"`}), wrongAnswer)
	q.turns["1"] = turn("second")
	assert.Contains(t, check(first), answeredTwice)
}
