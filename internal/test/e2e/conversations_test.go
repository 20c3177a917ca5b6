package e2e

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func asksForAnAccount(state string) string {
	return `{"status": "INPUT_REQUIRED", "state": ` + state + `, "tokens": {"total_tokens": 3},
		"question": {"message": "Which account?", "schema": {"type": "integer"}}}`
}

func answerRequest(id protocol.ID, answer string) *agentapi.Request {
	return &agentapi.Request{Continues: id, Answer: protocol.Raw(answer)}
}

// awaitQuestion has the agent of a call ask for an account, and waits until the caller sees that.
func awaitQuestion(m *meshtest.Mesh, from *localclient.Client, call *meshtest.Call, state string) *agentapi.Delegation {
	call.Reply(asksForAnAccount(state))
	return m.AwaitEnd(from, call.DelegationID, protocol.StatusFailed, protocol.CodeInputRequired)
}

// raceAnswers sends six answers at once, in turn through each sidecar, and returns the call of the one that was taken.
func raceAnswers(t *testing.T, m *meshtest.Mesh, id protocol.ID, sidecars ...*meshtest.Node) *meshtest.Call {
	var racers sync.WaitGroup
	errs := make([]error, 6)
	for i := range errs {
		racers.Go(func() {
			answer := answerRequest(id, fmt.Sprint(i))
			_, errs[i] = sidecars[i%len(sidecars)].Delegate(t.Context(), answer, localclient.Options{})
		})
	}
	racers.Wait()
	call := m.NextCall()
	for i, err := range errs {
		if fmt.Sprint(i) == string(call.Answer()) {
			require.NoError(t, err)
		} else {
			meshtest.RequireError(t, err, protocol.CodeQuestionAnswered, string(call.DelegationID))
		}
	}
	return call
}

func TestAQuestionIsAnsweredOnceAfterACrashOfEveryProcess(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, meshtest.Offering("b", "pay")}})
	a, b := m.Node("a"), m.Node("b")
	first := m.Detach(m.Hold(a.Client, meshtest.Request("pay", `{"amount": 9007199254740993}`)))
	m.AssertStatus(200, first.Client, "POST /v1/task/result", asksForAnAccount(`{"step": "kept at b"}`))
	m.AwaitEnd(a.Client, first.DelegationID, protocol.StatusFailed, protocol.CodeInputRequired)
	a.AwaitMetric(`code="INPUT_REQUIRED",delegate="b",status="INPUT_REQUIRED"} 1`)

	everyone := []*meshtest.Node{m.Governance, b, a}
	for _, node := range everyone {
		node.Kill()
	}
	for _, node := range everyone {
		node.Start()
	}
	second := raceAnswers(t, m, first.DelegationID, a)
	assert.Equal(t, first.DelegationID, second.ConversationID)
	assert.JSONEq(t, `{"step": "kept at b"}`, string(second.State))
	assert.Contains(t, string(second.Context), `9007199254740993`)
	m.Finish(a.Client, second, `{"data": "paid"}`)
	assert.Len(t, m.Calls(""), 2)

	thread := m.AssertStatus(200, a.Client, "GET /v1/delegations?conversation_id="+string(first.DelegationID), "")
	assert.Contains(t, thread, `"answered_by":"`+string(second.DelegationID))
	assert.NotContains(t, thread, "kept at b")
	assert.EqualValues(t, 3, m.AwaitRecord(first.DelegationID).Tokens)
}

func TestAParentAnswersItsChildOrAsksItsOwnCaller(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"}, meshtest.Offering("b", "plan"), meshtest.Offering("c", "pay"),
	}})
	a := m.Client("a")
	parent := m.Hold(a, meshtest.RequestTo("b", "plan"))
	child := awaitQuestion(m, parent.Client, m.Hold(parent.Client, meshtest.RequestTo("c", "pay")), `1`)
	child = awaitQuestion(m, parent.Client, m.Hold(parent.Client, answerRequest(child.DelegationID, `7`)), `2`)

	// The parent does not know the second answer. It keeps the child's id in its state, and asks.
	asked := awaitQuestion(m, a, parent, `"`+string(child.DelegationID)+`"`)
	assert.Equal(t, &protocol.Error{Code: protocol.CodeInputRequired}, asked.SubDelegations[1].Error)
	parent = m.Hold(a, answerRequest(asked.DelegationID, `8`))
	var waiting protocol.ID
	require.Nil(t, protocol.Unmarshal(parent.State, &waiting))
	assert.True(t, m.Delegation(parent.Client, waiting).Question.Open())

	last := m.Hold(parent.Client, answerRequest(waiting, string(parent.Answer())))
	assert.Equal(t, `2`, string(last.State))
	assert.JSONEq(t, `{"input": {}, "imdp.answer": 8}`, string(last.Context))
	assert.Equal(t, child.ConversationID, last.ConversationID)
	m.Finish(parent.Client, last, `{"data": "paid"}`)
	m.Finish(a, parent, `{"data": "done"}`)
}
