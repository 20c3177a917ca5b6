package originator

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/issuertest"
	"imdp/internal/test/kit/memnet"
	"imdp/internal/test/kit/testpeer"
)

const accountSchema = `{"type":"object","required":["account"],"properties":{"account":{"type":"integer"}}}`

func whichAccount(schema string) protocol.Outcome {
	return protocol.Asked(&protocol.Question{Message: "Which account?", Schema: protocol.Raw(schema)})
}

func answerTo(id protocol.ID, answer string) *Submission {
	return &Submission{Request: agentapi.Request{Continues: id, Answer: protocol.Raw(answer)}}
}

func followUp(id protocol.ID) *Submission {
	return &Submission{Request: agentapi.Request{Continues: id, Context: protocol.Raw(`{"input":2}`)}}
}

// converse makes b a peer that can continue, and whose capability has a fact.
func (f *fixture) converse() {
	f.changeOffer("b", func(capability testpeer.Object) {
		capability["can_continue"] = true
		capability["facts"] = testpeer.Object{"input": "/input"}
	})
}

// asked makes a delegation that b accepts, and then ends with a question.
func (f *fixture) asked(sub *Submission) protocol.ID {
	f.Helper()
	f.converse()
	id := f.submit(sub)
	sleep(time.Second)
	f.is(id, protocol.StatusRunning, "")
	f.result("b", id, whichAccount(accountSchema))
	require.True(f, f.is(id, protocol.StatusFailed, protocol.CodeInputRequired).Question.Open())
	return id
}

// refusal returns a value, so that it is not an error which each caller must check.
func (f *fixture) refusal(sub *Submission, code protocol.Code) protocol.Error {
	f.Helper()
	_, err := f.Create(f.Context(), f.caller, sub)
	require.Equal(f, code, codeOf(err), "%v", err)
	return *protocol.AsError(err)
}

func lastSent[T any](f *fixture, party, path string) (message T) {
	bodies := f.net.Received(party, path)
	require.Nil(f, protocol.Unmarshal(bodies[len(bodies)-1], &message))
	return message
}

func TestAnswers(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"an answer is pruned, judged and sent with the same context": func(f *fixture) {
			first := f.asked(request("b"))
			second := f.asked(answerTo(first, `{"account": 1}`))
			third := f.submit(answerTo(second, `{"account":9007199254740993,"pin":1}`))

			sent := lastSent[protocol.Delegate](f, "b", protocol.PathDelegate)
			assert.Equal(f, protocol.TypeFollowUp, sent.MessageType)
			assert.Equal(f, second, sent.Continues)
			assert.Equal(f, `{"input":1,"imdp.answer":{"account":9007199254740993}}`, string(sent.Context.Payload))
			judged := lastSent[protocol.Request](f, governance, protocol.PathRequest)
			assert.EqualValues(f, []string{"input", protocol.AnswerType}, judged.ContextTypes)
			assert.EqualValues(f, `{"answer":{"account":9007199254740993},"input":1}`, judged.Facts)
			assert.Equal(f, first, judged.ConversationID)
			assert.Equal(f, []string{"/imdp.answer/pin"}, f.get(third).Withheld)

			turns, err := f.TurnWithAnswers(f.Context(), f.caller, first)
			require.NoError(f, err)
			require.Len(f, turns, 3)
			assert.Equal(f, second, turns[0].Question.AnsweredBy)
			assert.Equal(f, first, turns[2].AnswerFor)
		},
		"a bad answer is refused by field, and the question stays open": func(f *fixture) {
			id := f.asked(request("b"))
			refusal := f.refusal(answerTo(id, `{"account": "7"}`), protocol.CodeContextInvalid)
			assert.Equal(f, "/answer/account", refusal.Details[0].Path)
			assert.Contains(f, refusal.Message, "answer/account ")
			f.refusal(answerTo(id, strings.Repeat("[", 9)+strings.Repeat("]", 9)), protocol.CodeLimitExceeded)
			withContext := answerTo(id, `{"account": 7}`)
			withContext.Context = protocol.Raw(`{}`)
			f.refusal(withContext, protocol.CodeInvalidMessage)
			f.refusal(answerTo("", `{"account": 7}`), protocol.CodeInvalidMessage)

			lenient := answerTo(id, `{"account": "7"}`)
			lenient.Lenient = true
			f.submit(lenient)
			assert.Equal(f, 2, f.atB(protocol.PathDelegate))
		},
		"a second answer is refused, unless it repeats the first or that was refused": func(f *fixture) {
			id := f.asked(request("b"))
			f.net.Always(governance, protocol.PathRequest, deny)
			denied := f.submit(answerTo(id, `{"account": 1}`))
			f.is(denied, protocol.StatusRejected, protocol.CodeGovernanceDenied)
			assert.Contains(f, f.refusal(followUp(denied), protocol.CodeCannotContinue).Message, "continue "+string(id))

			f.net.Always(governance, protocol.PathRequest, allow)
			keyed := answerTo(id, `{"account": 2}`)
			keyed.IdempotencyKey = "k"
			taken := f.submit(keyed)
			assert.Contains(f, f.refusal(answerTo(id, `{"account": 3}`), protocol.CodeQuestionAnswered).Message, taken)
			f.result("b", taken, success(`"paid"`))
			f.refusal(answerTo(id, `{"account": 3}`), protocol.CodeQuestionAnswered)
			assert.Equal(f, taken, f.submit(keyed))
			f.refusal(answerTo(taken, `{"account": 3}`), protocol.CodeCannotContinue)
		},
		"a cancel closes the question at both ends": func(f *fixture) {
			id := f.asked(request("b"))
			f.cancel(id)
			assert.Equal(f, agentapi.QuestionCancelled, f.get(id).Question.Status)
			assert.Equal(f, 1, f.atB(protocol.PathCancel))
			f.refusal(answerTo(id, `{"account": 1}`), protocol.CodeQuestionExpired)
		},
		"a question that the delegate has closed is closed here too": func(f *fixture) {
			id := f.asked(request("b"))
			f.net.Always("b", protocol.PathDelegate, problem(http.StatusGone, protocol.CodeQuestionExpired, "too late"))
			f.is(f.submit(answerTo(id, `{"account": 1}`)), protocol.StatusRejected, protocol.CodeQuestionExpired)
			assert.Equal(f, agentapi.QuestionExpired, f.get(id).Question.Status)
		},
		"a peer's schema has the limits of a manifest's": func(f *fixture) {
			for _, schema := range []string{
				`{"$ref": "other.json"}`, `{"type": 5}`, `{"title": "` + strings.Repeat("x", 64<<10) + `"}`,
			} {
				id := f.ask()
				f.result("b", id, whichAccount(schema))
				d := f.is(id, protocol.StatusFailed, protocol.CodeResultInvalid)
				assert.Nil(f, d.Question)
				assert.Equal(f, "/question/schema", d.Error.Details[0].Path)
			}
		},
	})
}

func TestWhoMayContinue(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"another user learns nothing": func(f *fixture) {
			mine := request("b")
			mine.UserID = "buyer"
			id := f.asked(mine)
			unknown := f.refusal(answerTo("del-1", `1`), protocol.CodeNotFound)
			answer := answerTo(id, `{"account": 1}`)
			for _, answer.UserID = range []string{"", "seller"} {
				assert.Equal(f, unknown, f.refusal(answer, protocol.CodeNotFound))
			}
			answer.UserID = "buyer"
			f.submit(answer)
		},
		"a verified user must come with a token": func(f *fixture) {
			verified := protocol.Decision{
				Decision:   protocol.Allow,
				Governance: &protocol.Governance{UserVerified: true},
			}
			f.net.Always(governance, protocol.PathRequest, memnet.Reply{Status: http.StatusOK, Body: verified})
			mine := request("b")
			mine.UserToken = issuertest.For("buyer").Token()
			answer := answerTo(f.asked(mine), `{"account": 1}`)
			answer.UserID = "buyer"
			f.refusal(answer, protocol.CodeNotFound)
			answer.UserToken = issuertest.For("seller").Token()
			f.refusal(answer, protocol.CodeNotFound)
			answer.UserToken = issuertest.For("buyer").Token()
			f.submit(answer)
		},
		"a task continues the children of its own conversation alone": func(f *fixture) {
			root := f.asked(request("b"))
			parent := f.becomeAgent("z")
			child := f.asked(request("b"))
			f.refusal(answerTo(root, `{"account": 1}`), protocol.CodeNotFound)
			f.endTask(parent)

			f.caller = Caller{}
			f.refusal(answerTo(child, `{"account": 1}`), protocol.CodeNotFound)
			f.becomeAgent("z")
			f.refusal(answerTo(child, `{"account": 1}`), protocol.CodeNotFound)
			_, err := f.TurnWithAnswers(f.Context(), f.caller, child)
			assert.Equal(f, protocol.CodeNotFound, codeOf(err))
			// Another sender may use the same ids.
			f.becomeAgent("y").Terms.Turn = store.Turn{}.Next(parent.Ref.ID(), true)
			f.refusal(answerTo(child, `{"account": 1}`), protocol.CodeNotFound)

			next := f.becomeAgent("z")
			next.Terms.Turn = store.Turn{}.Next(parent.Ref.ID(), true)
			assert.Equal(f, next.Ref.ID(), f.submit(answerTo(child, `{"account": 1}`)).Root())
		},
		"a follow-up keeps its delegate and capability, and waits for the end": func(f *fixture) {
			f.converse()
			id := f.ask()
			f.refusal(followUp(id), protocol.CodeCannotContinue)
			f.result("b", id, success(`"done"`))
			elsewhere := followUp(id)
			elsewhere.Delegate = "c"
			f.refusal(elsewhere, protocol.CodeInvalidMessage)
			other := followUp(id)
			other.CapabilityID = "y"
			f.refusal(other, protocol.CodeInvalidMessage)
		},
		"a peer that cannot continue is sent nothing": func(f *fixture) {
			id := f.ask()
			f.result("b", id, success(`"done"`))
			assert.Contains(f, f.refusal(followUp(id), protocol.CodeCannotContinue).Message, "must be upgraded")
			assert.Equal(f, 1, f.atB(protocol.PathDelegate))
		},
		"the turns are limited": func(f *fixture) {
			f.converse()
			next := request("b")
			for range protocol.MaxTurns {
				id := f.submit(next)
				f.result("b", id, success(`"done"`))
				next = followUp(id)
			}
			assert.Equal(f, *protocol.ErrTooManyTurns(), f.refusal(next, protocol.CodeCannotContinue))
		},
	})
}
