package delegate

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"imdp/internal/protocol"
)

const asksWhich = `{"status": "INPUT_REQUIRED", "state": {"step": "secret"}, "question": {"message": "Which account?",
	"schema": {"type": "object", "required": ["account"], "properties": {"account": {"type": "integer"}}}}}`

// StopWaiting lists the state among the handles that the agent was asked to cancel.
func (b fakeBackend) StopWaiting(ctx context.Context, state protocol.Raw) error {
	return b.Cancel(ctx, string(state))
}

func followUp(id, continues protocol.ID) Arrival {
	m := arrival(id)
	m.MessageType = protocol.TypeFollowUp
	m.Continues = continues
	return m
}

func answerTo(id, continues protocol.ID, answer string) Arrival {
	m := followUp(id, continues)
	m.Context.Payload = protocol.Raw(`{"input": "text", "imdp.answer": ` + answer + `}`)
	m.Context.Sources = append(
		m.Context.Sources,
		protocol.Source{ContextType: protocol.AnswerType, SchemaVersion: "1.0"},
	)
	return m
}

func TestAQuestionTakesOneAnswerThatFitsItsSchema(t *testing.T) {
	simulate(t, "facts: {input: /input}", func(w *world) {
		w.accept("1")
		w.call(1).answers(asksWhich)
		result := w.ended("1", protocol.StatusFailed, protocol.CodeInputRequired)
		assert.Equal(t, "Which account?", result.Question.Message)
		assert.NotContains(t, string(result.Encode()), "secret")
		w.restart()

		assert.Equal(t, protocol.CodeContextInvalid, w.offer(answerTo("2", "1", `{"account": "7"}`)))
		assert.Equal(t, protocol.CodeContextNotAllowed, w.offer(answerTo("3", "1", `{"account": 7, "pin": 1}`)))
		w.denying = true
		assert.Equal(t, protocol.CodeGovernanceDenied, w.offer(answerTo("4", "1", `{"account": 7}`)))
		w.denying = false

		assert.Empty(t, w.offer(answerTo("5", "1", `{"account": 7}`)))
		task := w.call(2).Task
		assert.EqualValues(t, "1", task.ConversationID)
		assert.JSONEq(t, `{"step": "secret"}`, string(task.State))
		assert.JSONEq(t, `{"account": 7}`, string(task.Answer()))
		assert.EqualValues(t, `{"answer":{"account":7},"input":"text"}`, w.verifies[len(w.verifies)-1].Facts)

		assert.Empty(t, w.offer(answerTo("5", "1", `{"account": 7}`)), "a repeat gets its first answer")
		assert.Equal(t, protocol.CodeQuestionAnswered, w.offer(answerTo("6", "1", `{"account": 8}`)))
		w.call(2).answers(`{"data": 1}`)
		assert.Equal(t, protocol.CodeCannotContinue, w.offer(answerTo("7", "5", `{"account": 8}`)))
		assert.NotContains(t, w.log.String(), "Which")
	})
}

func TestAQueuedAnswerIsVerifiedAgainAsItWasSent(t *testing.T) {
	simulate(t, "max_concurrency: 1", func(w *world) {
		w.accept("1")
		w.call(1).answers(asksWhich)
		w.accept("busy")
		assert.Empty(t, w.offer(answerTo("2", "1", `{"account": 7}`)))
		first := w.verifies[len(w.verifies)-1]
		w.restart()
		w.sleep(time.Second)

		assert.JSONEq(t, `{"step": "secret"}`, string(w.call(3).Task.State))
		assert.Equal(t, []protocol.Request{first, first}, w.verifies[len(w.verifies)-2:])
	})
}

func TestStateIsThatOfTheTurnBefore(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.accept("a")
		w.call(1).answers(`{"data": 1, "state": 1}`)
		before := protocol.ID("a")
		for i, turn := range []struct{ gets, answers string }{
			{"1", `{"data": 1, "state": 9007199254740993}`},
			{"9007199254740993", `{"status": "FAILED"}`},
			{"9007199254740993", `{"data": 1, "state": "` + strings.Repeat("x", protocol.MaxStateBytes) + `"}`},
			{"9007199254740993", `{"data": 1}`},
			{"", `{"data": 1}`},
		} {
			assert.Empty(t, w.offer(followUp(before+"a", before)))
			before += "a"
			call := w.call(i + 2)
			assert.Equal(t, turn.gets, string(call.Task.State))
			assert.EqualValues(t, "a", call.Task.ConversationID)
			call.answers(turn.answers)
		}
		assert.Contains(t, w.ended("aaaa", protocol.StatusFailed, protocol.CodeResultInvalid).Error.Message, "256 KiB")
	})
}

func TestAFollowUpIsHeldToItsEarlierTurn(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.terms = protocol.Governance{UserID: "buyer", UserVerified: true}
		w.accept("1")
		w.call(1).answers(asksWhich)
		otherSender := followUp("2", "1")
		otherSender.Sender = party("z")
		otherOriginator := followUp("r~z~a~3", "1")
		otherOriginator.Originator = "z"
		otherCapability := followUp("4", "1")
		otherCapability.CapabilityID = "other"
		for _, m := range []Arrival{otherSender, otherOriginator, otherCapability, followUp("5", "unknown")} {
			_, refusal, _ := w.Accept(w.t.Context(), m)
			assert.Equal(t, errNoSuchTurn(), refusal)
		}
		for id, user := range map[protocol.ID]protocol.Governance{
			"other": {UserID: "seller", UserVerified: true}, "unverified": {UserID: "buyer"},
		} {
			w.terms = user
			assert.Equal(t, protocol.CodeCannotContinue, w.offer(answerTo(id, "1", `{"account": 7}`)))
		}
		asNewWork := answerTo("6", "", `{"account": 7}`)
		asNewWork.MessageType = protocol.TypeDelegate
		assert.Equal(t, protocol.CodeContextNotAllowed, w.offer(asNewWork))
		w.call(1)
	})
}

func TestAQuestionNeedsAMessageAndASchemaThatCompiles(t *testing.T) {
	simulate(t, "", func(w *world) {
		for i, question := range []string{`null`, `{"message": " "}`, `{"message": "?", "schema": {"type": "text"}}`} {
			id := protocol.NewID(time.Now())
			w.accept(id)
			w.call(i + 1).answers(`{"status": "INPUT_REQUIRED", "question": ` + question + `}`)
			result := w.ended(id, protocol.StatusFailed, protocol.CodeResultInvalid)
			assert.Contains(t, result.Error.Message, "question/")
			assert.Nil(t, result.Question)
		}
	})
}

func TestAnAgentIsToldWhenNoAnswerWillCome(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.accept("1")
		w.call(1).answers(asksWhich)
		w.sleep(2 * questionPoll)
		assert.Empty(t, w.cancelled)

		w.cancel("1")
		w.sleep(2 * questionPoll)
		assert.Equal(t, []string{`{"step": "secret"}`}, w.cancelled)
		assert.Equal(t, protocol.CodeQuestionExpired, w.offer(answerTo("2", "1", `{"account": 7}`)))
	})
}

func TestAnAgentIsToldWhenItsAnswerTimesOutInTheQueue(t *testing.T) {
	simulate(t, oneAtATime, func(w *world) {
		w.accept("1")
		w.call(1).answers(asksWhich)
		w.accept("busy")
		answer := answerTo("2", "1", `{"account": 7}`)
		answer.TimeoutSeconds = 1
		assert.Empty(t, w.offer(answer))
		w.sleep(2 * questionPoll)
		w.ended("2", protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
		assert.Equal(t, []string{`{"step": "secret"}`}, w.cancelled)
	})
}

func TestAQuestionExpiresAfterADay(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.accept("1")
		w.call(1).answers(asksWhich)
		// Most of the day passes while the process is down, which spares the test a day of polls.
		w.stopProcess()
		w.sleep(protocol.QuestionLifetime - 3*questionPoll)
		w.start()
		w.sleep(2 * questionPoll)
		assert.Empty(t, w.cancelled)

		w.sleep(3 * questionPoll)
		assert.Equal(t, []string{`{"step": "secret"}`}, w.cancelled)
		assert.Equal(t, protocol.CodeQuestionExpired, w.offer(answerTo("2", "1", `{"account": 7}`)))
	})
}
