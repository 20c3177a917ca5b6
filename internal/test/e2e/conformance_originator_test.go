package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func TestASidecarAsOriginatorToAnotherImplementation(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := startConformanceMesh(t, conformanceSpec{Spec: meshtest.Spec{NewStore: newStore}})
		m.run("a DELEGATE of the RFC's shape takes a result of the RFC's shape", originatorSpeaksTheRFCsShapes)
		m.run("the short error form is taken", originatorTakesTheShortForm)

		for status, code := range map[string]string{
			"SUCCESS":  "",
			"PARTIAL":  "",
			"FAILED":   "OUT_OF_INK",
			"TIMEOUT":  "DEADLINE_EXCEEDED",
			"REJECTED": "OVERLOADED",
		} {
			m.run(status+" is kept and recorded", func(t *testing.T, m *conformanceMesh) {
				sent := m.askPeer()
				if code == "" {
					m.postResult(testpeer.Success(sent, `"some"`).With("status", status))
					assert.Equal(t, "some", m.awaitEnd(sent.ID(), status, "").Text("result.data"))
				} else {
					m.postResult(testpeer.Failure(sent.ID(), status, code))
					m.awaitEnd(sent.ID(), status, code)
				}
				record := m.awaitAudit(sent.ID(), "RECORD")[0]
				// An agent's own code does not reach the audit log.
				audited := string(protocol.Code(code).Public())
				assert.Equal(t, []string{status, audited}, []string{record.Text("outcome"), record.Text("error_code")})
			})
		}

		m.run("the first end wins", func(t *testing.T, m *conformanceMesh) {
			sent := m.askPeer()
			m.postResult(testpeer.Success(sent, `"first"`))
			m.postResult(testpeer.Success(sent, `"second"`))
			m.postResult(testpeer.Failure(sent.ID(), "FAILED", "AGENT_ERROR"))
			assert.Equal(t, "first", m.awaitEnd(sent.ID(), "SUCCESS", "").Text("result.data"))
		})

		m.run("a result is taken only from the delegate", func(t *testing.T, m *conformanceMesh) {
			others := m.ask(requestFor("work"))
			unknown := m.p.Post(m.a, testpeer.Result, testpeer.Failure(testpeer.NewID(), "FAILED", "AGENT_ERROR"))
			assert.Equal(t, http.StatusNotFound, unknown.Status)
			assert.Equal(t, unknown.String(),
				m.p.Post(m.a, testpeer.Result, testpeer.Failure(others, "FAILED", "AGENT_ERROR")).String())
			m.awaitField(others, "status", "RUNNING")
		})

		m.run("a result may come before the 202", func(t *testing.T, m *conformanceMesh) {
			answered := make(chan struct{})
			defer close(answered)
			m.p.On(testpeer.Delegate, func(testpeer.Message) testpeer.Reply {
				<-answered
				return testpeer.Reply{Status: http.StatusAccepted}
			})
			sent := m.askPeer()
			m.postResult(testpeer.Success(sent, "1"))
			m.awaitEnd(sent.ID(), "SUCCESS", "")
			answered <- struct{}{}
			m.awaitAudit(sent.ID(), "RECORD")
			// By the time that a later 202 shows, so would the one for the delegation that has ended.
			m.p.Always(testpeer.Delegate, testpeer.Reply{Status: http.StatusAccepted})
			m.awaitField(m.askPeer().ID(), "status", "RUNNING")
			m.awaitEnd(sent.ID(), "SUCCESS", "")
		})

		m.run("a refusal ends the delegation and frees its tokens", func(t *testing.T, m *conformanceMesh) {
			m.p.On(testpeer.Delegate, func(message testpeer.Message) testpeer.Reply {
				return testpeer.Reply{
					Status: http.StatusTooManyRequests,
					Body:   testpeer.Failure(message.RequestID, "REJECTED", "OVERLOADED"),
				}
			})
			id := m.ask(requestFor("lookup"))
			m.awaitEnd(id, "REJECTED", "OVERLOADED")
			assert.Zero(t, m.awaitAudit(id, "RECORD")[0].Int("tokens"))
			assert.Len(t, m.p.Received(testpeer.Delegate, id), 1)
		})

		m.run("a refusal that a cancel overtook still frees the tokens", func(t *testing.T, m *conformanceMesh) {
			verified, recorded := make(chan string, 1), make(chan struct{})
			refuse := sync.OnceFunc(func() { close(recorded) })
			defer refuse()
			m.p.On(testpeer.Delegate, func(message testpeer.Message) testpeer.Reply {
				m.p.Post(m.Governance, testpeer.Verify, testpeer.VerifyFor(message))
				verified <- message.RequestID
				<-recorded
				return testpeer.Reply{
					Status: http.StatusUnprocessableEntity,
					Body:   testpeer.Failure(message.RequestID, "REJECTED", "CANCELLED"),
				}
			})
			m.ask(requestFor("lookup"))
			id := meshtest.Receive(t, "the DELEGATE", verified)
			m.sendOK(m.a.Client, "POST /v1/delegations/"+id+"/cancel", nil)
			assert.Equal(t, "ASSUMED", m.awaitAudit(id, "RECORD")[0].Text("settlement"))
			refuse()
			correction := m.awaitAudit(id, "CORRECTION")[0]
			assert.Equal(t, "REPORTED", correction.Text("settlement"))
			assert.Zero(t, correction.Int("tokens"))
			m.awaitEnd(id, "FAILED", "CANCELLED")
		})

		m.run("a 503 is tried again after Retry-After, with the time left", func(t *testing.T, m *conformanceMesh) {
			m.p.Always(testpeer.Delegate,
				testpeer.Reply{Status: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"1"}}})
			tries := m.awaitRetry(m.p, testpeer.Delegate, m.ask(requestFor("lookup")))
			var at [2]time.Time
			for i := range at {
				require.NoError(t, at[i].UnmarshalText([]byte(tries[i].Timestamp)))
			}
			assert.Greater(t, at[1].Sub(at[0]), 990*time.Millisecond)
			assert.Less(t, tries[1].JSON().Int("timeout_seconds"), tries[0].JSON().Int("timeout_seconds"))
		})
	})
}

func originatorSpeaksTheRFCsShapes(t *testing.T, m *conformanceMesh) {
	id := m.ask(requestFor("lookup").With("context", testpeer.Raw(`{"input":{"city":"Tartu"},"diary":"private"}`)))
	assert.Regexp(t, `^del-\d{13}-[A-Za-z0-9]+$`, id)
	query := m.p.Await(testpeer.Query, "")
	assert.Equal(t, []string{"GET", "a"}, []string{query.Method, query.Sender})
	assert.NotEmpty(t, query.RequestID)

	message := m.p.Await(testpeer.Delegate, id)
	assert.Equal(t, []string{"POST", "a", "1", "application/json"},
		[]string{message.Method, message.Sender, message.Depth, message.Header.Get("Content-Type")})
	for _, field := range []string{"timeout_seconds", "max_execution_seconds"} {
		assert.InDelta(t, 90, message.JSON().Int(field), 30, field)
	}
	assert.JSONEq(t, `{
		"protocol_version": "1", "message_type": "DELEGATE", "delegation_id": "`+id+`",
		"originator": "a", "delegate": "p", "capability_id": "lookup", "delegation_depth": 1,
		"context": {
			"assembled_by": "a",
			"acp_sources": [{"provider": "a", "context_type": "input", "schema_version": "1.0"}],
			"payload": {"input": {"city": "Tartu"}}
		},
		"callback_url": "`+m.a.URL+`/imdp/v1/result", "takes_result": true
	}`, string(testpeer.Encode(message.JSON().Without("timeout_seconds").Without("max_execution_seconds"))))

	result := `{
  "protocol_version": "1",
  "message_type": "DELEGATE_RESULT",
  "delegation_id": "` + id + `",
  "delegate": "p",
  "originator": "a",
  "capability_id": "lookup",
  "status": "SUCCESS",
  "duration_ms": 1830,
  "result": {"context_type": "output", "schema_version": "1.0", "data": {"stations": 3, "rain": 0.25}},
  "sub_delegations": [],
  "tokens": {"input_tokens": 900, "output_tokens": 50, "total_tokens": 950}
}`
	m.postResult(result)
	d := m.awaitEnd(id, "SUCCESS", "")
	assert.Subset(t, d, testpeer.Parse([]byte(result)).Without("protocol_version").Without("message_type"))
	assert.Equal(t, []any{"/diary"}, d.Get("withheld"))
	assert.Equal(t, 950, m.awaitAudit(id, "RECORD")[0].Int("tokens"))
}

func originatorTakesTheShortForm(t *testing.T, m *conformanceMesh) {
	id := m.askPeer().ID()
	result := `{
  "protocol_version": "1",
  "message_type": "DELEGATE_RESULT",
  "delegation_id": "` + id + `",
  "status": "FAILED",
  "error": {
    "code": "CAPABILITY_UNAVAILABLE",
    "message": "the index is being rebuilt",
    "retryable": true,
    "retry_after_seconds": 45
  }
}`
	m.postResult(result)
	assert.Equal(t, testpeer.Parse([]byte(result)).Get("error"),
		m.awaitEnd(id, "FAILED", "CAPABILITY_UNAVAILABLE").Get("error"))
}

func TestAResultPostedManyTimesCountsOnce(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := startConformanceMesh(t, conformanceSpec{Spec: meshtest.Spec{NewStore: newStore}})
		sent := m.askPeer()
		postTenAtOnce := func() testpeer.Object {
			var posts sync.WaitGroup
			for range 10 {
				posts.Go(func() { m.postResult(testpeer.Success(sent, "1")) })
			}
			posts.Wait()
			return m.awaitEnd(sent.ID(), "SUCCESS", "")
		}
		first := postTenAtOnce()
		assert.Nil(t, first.Get("late_result"))
		m.awaitAudit(sent.ID(), "RECORD")
		m.a.Restart()
		assert.Equal(t, first, postTenAtOnce())

		// Once a later delegation is recorded, so is anything that the repeats caused.
		m.awaitAudit(m.ask(requestFor("echo")), "RECORD")
		assert.Len(t, logLines(m.a, sent.ID(), "delegation ended"), 1)
		assert.Len(t, m.awaitAudit(sent.ID(), "RECORD"), 1)
		assert.Equal(t, 30+7, m.usage().Int("total.reported_tokens"), "the tokens of the result, and of the echo")
	})
}

func TestALateResultSettlesTheBudgetOfATimeout(t *testing.T) {
	t.Parallel()
	policy := strings.Replace(meshtest.AllowAll, "consent_tier",
		"budget: {tokens: 1500, per: 365d, default_max_tokens: 1000}\n    consent_tier", 1)
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := startConformanceMesh(t, conformanceSpec{Spec: meshtest.Spec{NewStore: newStore, Policy: policy}})
		m.p.On(testpeer.Delegate, func(message testpeer.Message) testpeer.Reply {
			m.p.Post(m.Governance, testpeer.Verify, testpeer.VerifyFor(message))
			return testpeer.Reply{Status: http.StatusAccepted}
		})
		// Only a verified ALLOW is charged, and on a busy machine a short timeout may pass before the VERIFY.
		var id string
		for seconds := 1; id == "" || m.awaitAudit(id, "RECORD")[0].Text("settlement") != "ASSUMED"; seconds *= 2 {
			require.Less(t, seconds, 60, "no TIMEOUT was charged")
			id = m.ask(requestFor("lookup").With("timeout_seconds", seconds))
			m.awaitEnd(id, "TIMEOUT", "DEADLINE_EXCEEDED")
		}
		sent := m.p.Await(testpeer.Delegate, id).JSON()
		assert.Equal(t, testpeer.Envelope(testpeer.Cancel, id), m.p.Await(testpeer.Cancel, id).JSON())
		assert.Equal(t, "TIMEOUT", m.awaitAudit(id, "RECORD")[0].Text("outcome"))
		assert.Equal(t, 1000, m.usage().Int("total.assumed_tokens"))
		assert.Equal(t, "BUDGET",
			m.awaitEnd(m.ask(requestFor("echo")), "REJECTED", "GOVERNANCE_DENIED").Text("error.reason_code"))

		for range 2 {
			m.postResult(testpeer.Success(sent, `"at last"`))
		}
		d := m.awaitEnd(id, "TIMEOUT", "DEADLINE_EXCEEDED")
		assert.Nil(t, d.Get("result"))
		assert.Equal(t, []string{"SUCCESS", "at last"},
			[]string{d.Text("late_result.status"), d.Text("late_result.result.data")})
		assert.Len(t, m.awaitAudit(id, "CORRECTION"), 1)
		usage := m.usage()
		assert.Equal(t, []int{0, 30, 0},
			[]int{usage.Int("total.assumed_tokens"), usage.Int("total.reported_tokens"), usage.Int("total.success")})
		m.awaitEnd(m.ask(requestFor("echo")), "SUCCESS", "")
	})
}
