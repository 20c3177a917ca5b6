package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func TestASidecarAsDelegateOfAnotherImplementation(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := startConformanceMesh(t, conformanceSpec{
			Spec: meshtest.Spec{NewStore: newStore},
			capabilities: meshtest.Capability("narrow", "max_concurrency: 1", "max_queue: 1") +
				meshtest.Capability("limited", "max_execution_seconds: 300"),
		})
		m.run("the manifest is served without run", manifestIsServedWithoutRun)
		m.run("a DELEGATE of the RFC's shape gets a result of the RFC's shape", delegateOfTheRFCsShape)
		m.run("the checks come in order", delegateChecksComeInOrder)
		m.run("depth must agree in header, body and chain", incomingDepthMustAgree)
		m.run("a repeat gets the first answer", repeatedDelegateGetsTheFirstAnswer)
		m.run("the deadline is the least of three", delegateTakesTheLeastDeadline)
		m.run("a task past its deadline ends TIMEOUT", delegateReportsItsTimeout)
		m.run("a CANCEL before its DELEGATE refuses it", func(t *testing.T, m *conformanceMesh) {
			msg := m.p.NewDelegate("b", "echo", emptyInput)
			m.p.Allow(m.Governance, msg)
			assert.Equal(t, http.StatusOK,
				m.p.Post(m.b, testpeer.Cancel, testpeer.Envelope(testpeer.Cancel, msg.ID())).Status)
			assertRefusal(t, m.p.Post(m.b, testpeer.Delegate, msg), "CANCELLED")
		})
	})
}

func manifestIsServedWithoutRun(t *testing.T, m *conformanceMesh) {
	answer := m.p.Post(m.b, testpeer.Query, nil)
	manifest := answer.JSON()
	assert.Subset(t, manifest,
		testpeer.Object{"protocol_version": "1", "message_type": "CAPABILITY_MANIFEST", "app_id": "b"})
	assert.Equal(t, "echo", manifest.Text("capabilities.0.capability_id"))
	assert.Equal(t, "input", manifest.Text("capabilities.0.input_context_types.0.context_type"))
	assert.NotContains(t, string(answer.Body), "127.0.0.1")
	assert.Equal(t, []any{}, m.p.Post(m.a, testpeer.Query, nil).JSON().Get("capabilities"))
}

func delegateOfTheRFCsShape(t *testing.T, m *conformanceMesh) {
	const id = "del-1800000000000-xyz"
	body := `{
  "protocol_version": "1",
  "message_type": "DELEGATE",
  "delegation_id": "` + id + `",
  "originator": "p",
  "delegate": "b",
  "capability_id": "work",
  "delegation_depth": 1,
  "max_execution_seconds": 90,
  "context": {
    "assembled_by": "p",
    "acp_sources": [{"provider": "p", "context_type": "input", "schema_version": "1.0"}],
    "payload": {"input": {"city": "Tartu"}}
  },
  "callback_url": "` + m.p.URL + `/imdp/v1/result",
  "timeout_seconds": 100
}`
	m.p.Allow(m.Governance, testpeer.Parse([]byte(body)))
	require.Equal(t, http.StatusAccepted, m.p.Post(m.b, testpeer.Delegate, body).Status)
	task := m.awaitCall(id, 1)
	assert.Equal(t, "Tartu", task.Text("context.input.city"))
	task.answer(http.StatusOK,
		`{"data": {"rain": 0.25}, "tokens": {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}}`)

	result := m.p.Await(testpeer.Result, id)
	assert.Equal(t, []string{"POST", "b", "application/json"},
		[]string{result.Method, result.Sender, result.Header.Get("Content-Type")})
	assert.IsType(t, 0.0, result.JSON().Get("duration_ms"))
	assert.JSONEq(t, `{
		"protocol_version": "1", "message_type": "DELEGATE_RESULT", "delegation_id": "`+id+`",
		"delegate": "b", "originator": "p", "capability_id": "work", "status": "SUCCESS",
		"result": {"context_type": "output", "schema_version": "1.0", "data": {"rain": 0.25}},
		"sub_delegations": [], "tokens": {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
	}`, string(testpeer.Encode(result.JSON().Without("duration_ms"))))
}

// delegateChecksComeInOrder starts with a DELEGATE that fails every check, and fixes one fault at a time.
func delegateChecksComeInOrder(t *testing.T, m *conformanceMesh) {
	running, queued := m.p.NewDelegate("b", "narrow", emptyInput), m.p.NewDelegate("b", "narrow", emptyInput)
	m.delegateFromPeer(running)
	m.awaitCall(running.ID(), 1)
	m.delegateFromPeer(queued)

	good := m.p.NewDelegate("b", "echo", emptyInput)
	contextOf := func(payload string) any { return m.p.NewDelegate("b", "echo", payload)["context"] }
	msg := good.With("originator", "b").With("delegation_depth", 3).With("callback_url", m.a.URL+"/imdp/v1/result").
		With("capability_id", "absent").With("context", contextOf(`{"input":{},"undeclared":{}}`))
	var refusedIDs []string
	send := func(chain string) testpeer.Answer {
		msg = msg.With("delegation_id", testpeer.NewID()+chain)
		refusedIDs = append(refusedIDs, msg.ID())
		return m.p.Post(m.b, testpeer.Delegate, msg)
	}

	assertRefusal(t, m.p.Post(m.b, testpeer.Delegate, msg.With("delegation_id", running.ID())), "DELEGATION_CONFLICT")
	assertRefusal(t, send("~b~a~p~x"), "MAX_DEPTH_EXCEEDED")
	msg = msg.With("delegation_depth", 2)
	assertRefusal(t, send("~b~p~x"), "CIRCULAR_DELEGATION")
	msg = msg.With("delegation_depth", 1).With("originator", "p")
	assertRefusal(t, send(""), "CALLBACK_NOT_ALLOWED")
	msg = msg.With("callback_url", good["callback_url"])
	assertRefusal(t, send(""), "CAPABILITY_NOT_FOUND")
	msg = msg.With("capability_id", "narrow")
	assertRefusal(t, send(""), "CONTEXT_NOT_ALLOWED")
	msg = msg.With("context", contextOf(`{}`))
	assertRefusal(t, send(""), "CONTEXT_INVALID")
	msg = msg.With("context", testpeer.Raw(strings.Replace(string(testpeer.Encode(good["context"])), "1.0", "2.0", 1)))
	assertRefusal(t, send(""), "CONTEXT_INVALID")
	msg = msg.With("context", good["context"])
	overloaded := send("")
	assertRefusal(t, overloaded, "OVERLOADED")
	assert.Equal(t, http.StatusTooManyRequests, overloaded.Status)
	assert.NotEmpty(t, overloaded.Header.Get("Retry-After"))
	msg = msg.With("capability_id", "echo")
	denied := send("")
	assertRefusal(t, denied, "GOVERNANCE_DENIED")
	assert.Equal(t, "NOT_REQUESTED", denied.JSON().Text("error.reason_code"))

	m.delegateFromPeer(good)
	m.p.Await(testpeer.Result, good.ID())
	for _, id := range refusedIDs {
		assert.Empty(t, m.callsFor(id))
		assert.Empty(t, m.p.Received(testpeer.Result, id), "no callback follows a refusal")
	}
}

func incomingDepthMustAgree(t *testing.T, m *conformanceMesh) {
	parent := m.askPeer()
	// message makes a DELEGATE that governance has allowed, if it would, so that only its depth can be at fault.
	message := func(chain string) testpeer.Object {
		msg := m.p.NewDelegate("b", "work", emptyInput)
		if chain != "" {
			msg = msg.With("originator", "a").With("delegation_id", parent.ID()+chain+msg.ID())
		}
		m.p.Post(m.Governance, testpeer.Request, testpeer.RequestFor(msg))
		return msg
	}
	for _, c := range []struct {
		header string
		body   any
		chain  string
		code   string
	}{
		{"1", 1, "", ""},
		{"2", 2, "~a~p~", ""},
		{"0", 0, "", "INVALID_MESSAGE"},
		{"-1", -1, "", "INVALID_MESSAGE"},
		{"1", "1", "", "INVALID_MESSAGE"},
		{"1", 1.5, "", "INVALID_MESSAGE"},
		{"1", nil, "", "INVALID_MESSAGE"},
		{"", 1, "", "INVALID_MESSAGE"},
		{"2", 1, "", "INVALID_MESSAGE"},
		{"1", 2, "~a~p~", "INVALID_MESSAGE"},
		{"2", 2, "", "INVALID_MESSAGE"},
		{"1", 1, "~a~p~", "INVALID_MESSAGE"},
		{"3", 3, "", "MAX_DEPTH_EXCEEDED"},
		{"3", 3, "~a~c~p~", "MAX_DEPTH_EXCEEDED"},
		{"2", 2, "~a~c~p~", "MAX_DEPTH_EXCEEDED"},
	} {
		msg := message(c.chain).With("delegation_depth", c.body)
		message := m.p.Message(m.b, testpeer.Delegate, msg)
		message.Depth = c.header
		answer := m.p.Send(message)
		if c.code != "" {
			assertRefusal(t, answer, c.code)
			assert.Contains(t, answer.JSON().Text("error.message"), "delegation_depth", "%+v", c)
			continue
		}
		require.Equal(t, http.StatusAccepted, answer.Status, "%s", answer)
		task := m.awaitCall(msg.ID(), 1)
		assert.Equal(t, c.body, task.Int("delegation_depth"))
		assert.Len(t, task.Get("chain"), task.Int("delegation_depth"))
		assert.Equal(t, c.body == 1, task.Get("can_delegate"))
	}

	child := func() testpeer.Object { return message("~a~p~").With("delegation_depth", 2) }
	for _, msg := range []testpeer.Object{
		message("").With("originator", "a"),
		message("").With("delegate", "a"),
		child().With("originator", "p"),
		child().With("delegation_id", parent.ID()+"~a~c~x"),
	} {
		assertRefusal(t, m.p.Post(m.b, testpeer.Delegate, msg), "INVALID_MESSAGE")
	}
}

func repeatedDelegateGetsTheFirstAnswer(t *testing.T, m *conformanceMesh) {
	msg := m.p.NewDelegate("b", "work", `{"input":1}`)
	m.p.Allow(m.Governance, msg)
	repeat := func() {
		answer := m.p.Post(m.b, testpeer.Delegate, msg.With("timeout_seconds", 100).With("max_execution_seconds", 99))
		assert.Equal(t, http.StatusAccepted, answer.Status, "%s", answer)
	}
	var copies sync.WaitGroup
	for range 8 {
		copies.Go(repeat)
	}
	copies.Wait()
	m.awaitCall(msg.ID(), 1).answer(http.StatusOK, `{"data":1}`)
	m.p.Await(testpeer.Result, msg.ID())

	for _, other := range []testpeer.Object{
		msg.With("capability_id", "echo"),
		m.p.NewDelegate("b", "work", `{"input":2}`).With("delegation_id", msg.ID()),
	} {
		answer := m.p.Post(m.b, testpeer.Delegate, other)
		assertRefusal(t, answer, "DELEGATION_CONFLICT")
		assert.Equal(t, http.StatusConflict, answer.Status)
	}
	assert.Equal(t, http.StatusAccepted, m.p.Post(m.b, testpeer.Delegate, msg).Status)
	assert.Len(t, m.callsFor(msg.ID()), 1)

	early := m.p.NewDelegate("b", "echo", emptyInput)
	first := m.p.Post(m.b, testpeer.Delegate, early)
	assertRefusal(t, first, "GOVERNANCE_DENIED")
	m.p.Post(m.Governance, testpeer.Request, testpeer.RequestFor(early))
	assert.Equal(t, first.String(), m.p.Post(m.b, testpeer.Delegate, early).String(), "a refusal is final for its id")
}

func delegateTakesTheLeastDeadline(t *testing.T, m *conformanceMesh) {
	for _, c := range []struct {
		timeout, execution any
		want               time.Duration
	}{{100, 200, 100}, {200, 100, 100}, {900, 600, 300}, {900, nil, 300}} {
		msg := m.p.NewDelegate("b", "limited", emptyInput).
			With("timeout_seconds", c.timeout).
			With("max_execution_seconds", c.execution)
		before := time.Now().Add(-time.Second)
		m.delegateFromPeer(msg)
		deadline, err := time.Parse(time.RFC3339, m.awaitCall(msg.ID(), 1).Text("deadline"))
		require.NoError(t, err)
		assert.WithinRange(t, deadline.Add(-c.want*time.Second), before, time.Now(), "%+v", c)
	}
}

func delegateReportsItsTimeout(t *testing.T, m *conformanceMesh) {
	msg := m.p.NewDelegate("b", "work", emptyInput).With("max_execution_seconds", 1)
	m.delegateFromPeer(msg)
	result := m.p.Await(testpeer.Result, msg.ID()).JSON()
	assert.Equal(t, []string{"TIMEOUT", "DEADLINE_EXCEEDED"},
		[]string{result.Text("status"), result.Text("error.code")})
	for _, call := range m.callsFor(msg.ID()) {
		m.AwaitAbort(call)
	}
}
