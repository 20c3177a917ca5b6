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
		s := startStand(t, standOptions{
			Spec: meshtest.Spec{NewStore: newStore},
			capabilities: meshtest.Capability(
				"narrow",
				"max_concurrency: 1",
				"max_queue: 1",
			) + meshtest.Capability(
				"brief",
				"max_execution_seconds: 300",
			),
		})
		s.run("the manifest is served without run", manifestIsServedWithoutRun)
		s.run("a DELEGATE of the RFC's shape gets a result of the RFC's shape", delegateOfTheRFCsShape)
		s.run("the checks come in order", delegateChecksComeInOrder)
		s.run("depth must agree in header, body and chain", incomingDepthMustAgree)
		s.run("a repeat gets the first answer", repeatedDelegateGetsTheFirstAnswer)
		s.run("the deadline is the least of three", delegateTakesTheLeastDeadline)
		s.run("a task past its deadline ends TIMEOUT", delegateReportsItsTimeout)
		s.run("a CANCEL before its DELEGATE refuses it", func(t *testing.T, s *stand) {
			msg := s.p.NewDelegate("b", "echo", emptyInput)
			s.p.Allow(s.Governance, msg)
			assert.Equal(
				t,
				http.StatusOK,
				s.p.Post(s.b, testpeer.Cancel, testpeer.Envelope(testpeer.Cancel, msg.ID())).Status,
			)
			s.refused(s.p.Post(s.b, testpeer.Delegate, msg), "CANCELLED")
		})
	})
}

func manifestIsServedWithoutRun(t *testing.T, s *stand) {
	answer := s.p.Post(s.b, testpeer.Query, nil)
	manifest := answer.JSON()
	assert.Subset(
		t,
		manifest,
		testpeer.Object{"protocol_version": "1", "message_type": "CAPABILITY_MANIFEST", "app_id": "b"},
	)
	assert.Equal(t, "echo", manifest.Text("capabilities.0.capability_id"))
	assert.Equal(t, "input", manifest.Text("capabilities.0.input_context_types.0.context_type"))
	assert.NotContains(t, string(answer.Body), "127.0.0.1")
	assert.Equal(t, []any{}, s.p.Post(s.a, testpeer.Query, nil).JSON().Get("capabilities"))
}

func delegateOfTheRFCsShape(t *testing.T, s *stand) {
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
  "callback_url": "` + s.p.URL + `/imdp/v1/result",
  "timeout_seconds": 100
}`
	s.p.Allow(s.Governance, testpeer.Parse([]byte(body)))
	require.Equal(t, http.StatusAccepted, s.p.Post(s.b, testpeer.Delegate, body).Status)
	task := s.task(id, 1)
	assert.Equal(t, "Tartu", task.Text("context.input.city"))
	task.answer(
		http.StatusOK,
		`{"data": {"rain": 0.25}, "tokens": {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}}`,
	)

	result := s.p.Await(testpeer.Result, id)
	assert.Equal(
		t,
		[]string{"POST", "b", "application/json"},
		[]string{result.Method, result.Sender, result.Header.Get("Content-Type")},
	)
	assert.IsType(t, 0.0, result.JSON().Get("duration_ms"))
	assert.JSONEq(t, `{
		"protocol_version": "1", "message_type": "DELEGATE_RESULT", "delegation_id": "`+id+`",
		"delegate": "b", "originator": "p", "capability_id": "work", "status": "SUCCESS",
		"result": {"context_type": "output", "schema_version": "1.0", "data": {"rain": 0.25}},
		"sub_delegations": [], "tokens": {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
	}`, string(testpeer.Encode(result.JSON().Without("duration_ms"))))
}

// delegateChecksComeInOrder starts with a DELEGATE that fails every check, and mends one fault at a time.
func delegateChecksComeInOrder(t *testing.T, s *stand) {
	running, queued := s.p.NewDelegate("b", "narrow", emptyInput), s.p.NewDelegate("b", "narrow", emptyInput)
	s.submit(running)
	s.task(running.ID(), 1)
	s.submit(queued)

	good := s.p.NewDelegate("b", "echo", emptyInput)
	contextOf := func(payload string) any { return s.p.NewDelegate("b", "echo", payload)["context"] }
	msg := good.With("originator", "b").With("delegation_depth", 3).With("callback_url", s.a.URL+"/imdp/v1/result").
		With("capability_id", "absent").With("context", contextOf(`{"input":{},"undeclared":{}}`))
	var refusedIDs []string
	send := func(chain string) testpeer.Answer {
		msg = msg.With("delegation_id", testpeer.NewID()+chain)
		refusedIDs = append(refusedIDs, msg.ID())
		return s.p.Post(s.b, testpeer.Delegate, msg)
	}

	s.refused(s.p.Post(s.b, testpeer.Delegate, msg.With("delegation_id", running.ID())), "DELEGATION_CONFLICT")
	s.refused(send("~b~a~p~x"), "MAX_DEPTH_EXCEEDED")
	msg = msg.With("delegation_depth", 2)
	s.refused(send("~b~p~x"), "CIRCULAR_DELEGATION")
	msg = msg.With("delegation_depth", 1).With("originator", "p")
	s.refused(send(""), "CALLBACK_NOT_ALLOWED")
	msg = msg.With("callback_url", good["callback_url"])
	s.refused(send(""), "CAPABILITY_NOT_FOUND")
	msg = msg.With("capability_id", "narrow")
	s.refused(send(""), "CONTEXT_NOT_ALLOWED")
	msg = msg.With("context", contextOf(`{}`))
	s.refused(send(""), "CONTEXT_INVALID")
	msg = msg.With("context", testpeer.Raw(strings.Replace(string(testpeer.Encode(good["context"])), "1.0", "2.0", 1)))
	s.refused(send(""), "CONTEXT_INVALID")
	msg = msg.With("context", good["context"])
	overloaded := send("")
	s.refused(overloaded, "OVERLOADED")
	assert.Equal(t, http.StatusTooManyRequests, overloaded.Status)
	assert.NotEmpty(t, overloaded.Header.Get("Retry-After"))
	msg = msg.With("capability_id", "echo")
	denied := send("")
	s.refused(denied, "GOVERNANCE_DENIED")
	assert.Equal(t, "NOT_REQUESTED", denied.JSON().Text("error.reason_code"))

	s.submit(good)
	s.p.Await(testpeer.Result, good.ID())
	for _, id := range refusedIDs {
		assert.Empty(t, s.agent.calls(id))
		assert.Empty(t, s.p.Received(testpeer.Result, id), "no callback follows a refusal")
	}
}

func incomingDepthMustAgree(t *testing.T, s *stand) {
	parent := s.askPeer()
	// message makes a DELEGATE that governance has allowed, if it would, so that only its depth can be at fault.
	message := func(chain string) testpeer.Object {
		msg := s.p.NewDelegate("b", "work", emptyInput)
		if chain != "" {
			msg = msg.With("originator", "a").With("delegation_id", parent.ID()+chain+msg.ID())
		}
		s.p.Post(s.Governance, testpeer.Request, testpeer.RequestFor(msg))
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
		m := s.p.Message(s.b, testpeer.Delegate, msg)
		m.Depth = c.header
		answer := s.p.Send(m)
		if c.code != "" {
			s.refused(answer, c.code)
			assert.Contains(t, answer.JSON().Text("error.message"), "delegation_depth", "%+v", c)
			continue
		}
		require.Equal(t, http.StatusAccepted, answer.Status, "%s", answer)
		task := s.task(msg.ID(), 1)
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
		s.refused(s.p.Post(s.b, testpeer.Delegate, msg), "INVALID_MESSAGE")
	}
}

func repeatedDelegateGetsTheFirstAnswer(t *testing.T, s *stand) {
	msg := s.p.NewDelegate("b", "work", `{"input":1}`)
	s.p.Allow(s.Governance, msg)
	repeat := func() {
		answer := s.p.Post(s.b, testpeer.Delegate, msg.With("timeout_seconds", 100).With("max_execution_seconds", 99))
		assert.Equal(t, http.StatusAccepted, answer.Status, "%s", answer)
	}
	var twins sync.WaitGroup
	for range 8 {
		twins.Go(repeat)
	}
	twins.Wait()
	s.task(msg.ID(), 1).answer(http.StatusOK, `{"data":1}`)
	s.p.Await(testpeer.Result, msg.ID())

	for _, other := range []testpeer.Object{msg.With("capability_id", "echo"), s.p.NewDelegate("b", "work", `{"input":2}`).With("delegation_id", msg.ID())} {
		answer := s.p.Post(s.b, testpeer.Delegate, other)
		s.refused(answer, "DELEGATION_CONFLICT")
		assert.Equal(t, http.StatusConflict, answer.Status)
	}
	assert.Equal(t, http.StatusAccepted, s.p.Post(s.b, testpeer.Delegate, msg).Status)
	assert.Len(t, s.agent.calls(msg.ID()), 1)

	early := s.p.NewDelegate("b", "echo", emptyInput)
	first := s.p.Post(s.b, testpeer.Delegate, early)
	s.refused(first, "GOVERNANCE_DENIED")
	s.p.Post(s.Governance, testpeer.Request, testpeer.RequestFor(early))
	assert.Equal(t, first.String(), s.p.Post(s.b, testpeer.Delegate, early).String(), "a refusal is final for its id")
}

func delegateTakesTheLeastDeadline(t *testing.T, s *stand) {
	for _, c := range []struct {
		timeout, execution any
		want               time.Duration
	}{{100, 200, 100}, {200, 100, 100}, {900, 600, 300}, {900, nil, 300}} {
		msg := s.p.NewDelegate("b", "brief", emptyInput).
			With("timeout_seconds", c.timeout).
			With("max_execution_seconds", c.execution)
		before := time.Now().Add(-time.Second)
		s.submit(msg)
		deadline, err := time.Parse(time.RFC3339, s.task(msg.ID(), 1).Text("deadline"))
		require.NoError(t, err)
		assert.WithinRange(t, deadline.Add(-c.want*time.Second), before, time.Now(), "%+v", c)
	}
}

func delegateReportsItsTimeout(t *testing.T, s *stand) {
	msg := s.p.NewDelegate("b", "work", emptyInput).With("max_execution_seconds", 1)
	s.submit(msg)
	result := s.p.Await(testpeer.Result, msg.ID()).JSON()
	assert.Equal(
		t,
		[]string{"TIMEOUT", "DEADLINE_EXCEEDED"},
		[]string{result.Text("status"), result.Text("error.code")},
	)
	for _, call := range s.agent.calls(msg.ID()) {
		meshtest.Eventually(
			t,
			"the agent's call is aborted",
			func() bool { return call.request.Context().Err() != nil },
		)
	}
}

func TestAMalformedMessageIsRefusedByField(t *testing.T) {
	t.Parallel()
	s := startStand(t, standOptions{})
	sent := s.askPeer()
	const secret = "not for errors!"
	delegate := func() testpeer.Object { return s.p.NewDelegate("b", "echo", emptyInput) }
	request := func() testpeer.Object { return testpeer.RequestFor(delegate()) }

	for _, c := range []struct {
		kind     string
		to       *meshtest.Node
		good     func() testpeer.Object
		required []string
		wrong    testpeer.Object
	}{
		{testpeer.Delegate, s.b, delegate,
			[]string{"delegation_id", "originator", "delegate", "capability_id", "delegation_depth", "context", "callback_url", "timeout_seconds"},
			testpeer.Object{"delegation_id": strings.Repeat("x", 129), "originator": secret, "capability_id": secret, "timeout_seconds": 0,
				"max_execution_seconds": secret, "context": testpeer.Object{"payload": []string{secret}}}},
		{testpeer.Result, s.a, func() testpeer.Object { return testpeer.Success(sent, "1") },
			[]string{"delegation_id", "status"},
			testpeer.Object{"status": "RUNNING", "duration_ms": secret, "error": secret, "delegate": "b"}},
		{testpeer.Progress, s.a, func() testpeer.Object { return testpeer.Envelope(testpeer.Progress, sent.ID()).With("sequence", 1) },
			[]string{"delegation_id"}, testpeer.Object{"fraction": 1.5, "sequence": secret}},
		{testpeer.Cancel, s.b, func() testpeer.Object { return testpeer.Envelope(testpeer.Cancel, testpeer.NewID()) },
			[]string{"delegation_id"}, testpeer.Object{"delegation_id": secret}},
		{testpeer.Request, s.Governance, request,
			[]string{"delegation_id", "app_id", "delegate", "capability_id", "timeout_seconds"},
			testpeer.Object{"max_tokens": -1, "context_types": secret, "consent_tier": secret, "context_sha256": secret}},
		{testpeer.Record, s.Governance, func() testpeer.Object { return testpeer.Envelope(testpeer.Record, "").With("records", []any{}) },
			[]string{"records"}, testpeer.Object{"records": secret}},
	} {
		s.run(c.kind, func(t *testing.T, s *stand) {
			names := func(body any, culprit string) {
				t.Helper()
				answer := s.p.Post(c.to, c.kind, body)
				assert.Equal(t, http.StatusBadRequest, answer.Status, "%s: %s", culprit, answer)
				assert.Contains(t, answer.JSON().Text("detail")+answer.JSON().Text("error.message"), culprit)
				assert.NotContains(t, string(answer.Body), secret)
			}
			for _, field := range append(c.required, "protocol_version", "message_type") {
				names(c.good().Without(field), field)
				names(c.good().With(field, nil), field)
				names(c.good().With(field, true), field)
				msg := c.good()
				names(msg.Without(field).With(strings.ToUpper(field), msg[field]), field)
			}
			for field, value := range c.wrong.With("message_type", "CAPABILITY_QUERY").With("protocol_version", "2") {
				names(c.good().With(field, value), field)
			}
			text := string(testpeer.Encode(c.good()))
			names(`{"protocol_version":"1",`+text[1:], "protocol_version")
			for _, body := range []string{"", "[]", text[:len(text)-1], text + text} {
				names(body, "body")
			}
			assert.Contains(
				t,
				s.p.Post(c.to, c.kind, c.good().With("protocol_version", "2")).String(),
				"UNSUPPORTED_VERSION",
			)
		})
	}
	assert.Empty(t, s.agent.calls(""))

	// None of that has touched the delegation. Fields that are unknown, or optional and null, are no fault.
	s.report(
		testpeer.Success(sent, "1").
			With("novelty", []int{1}).
			With("error", nil).
			With("tokens", nil).
			With("sub_delegations", nil),
	)
	assert.Nil(t, s.ends(sent.ID(), "SUCCESS", "").Get("tokens"))
	s.submit(delegate().With("novelty", []int{1}).With("max_execution_seconds", nil))
}
