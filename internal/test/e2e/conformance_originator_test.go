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
		s := startStand(t, standOptions{Spec: meshtest.Spec{NewStore: newStore}})
		s.run("a DELEGATE of the RFC's shape takes a result of the RFC's shape", originatorSpeaksTheRFCsShapes)
		s.run("the short error form is taken", originatorTakesTheShortForm)

		for status, code := range map[string]string{"SUCCESS": "", "PARTIAL": "", "FAILED": "OUT_OF_INK", "TIMEOUT": "DEADLINE_EXCEEDED", "REJECTED": "OVERLOADED"} {
			s.run(status+" is kept and recorded", func(t *testing.T, s *stand) {
				sent := s.askPeer()
				if code == "" {
					s.report(testpeer.Success(sent, `"some"`).With("status", status))
					assert.Equal(t, "some", s.ends(sent.ID(), status, "").Text("result.data"))
				} else {
					s.report(testpeer.Failure(sent.ID(), status, code))
					s.ends(sent.ID(), status, code)
				}
				record := s.audited(sent.ID(), "RECORD")[0]
				// An agent's own code does not reach the audit log.
				audited := string(protocol.Code(code).Public())
				assert.Equal(t, []string{status, audited}, []string{record.Text("outcome"), record.Text("error_code")})
			})
		}

		s.run("the first end wins", func(t *testing.T, s *stand) {
			sent := s.askPeer()
			s.report(testpeer.Success(sent, `"first"`))
			s.report(testpeer.Success(sent, `"second"`))
			s.report(testpeer.Failure(sent.ID(), "FAILED", "AGENT_ERROR"))
			assert.Equal(t, "first", s.ends(sent.ID(), "SUCCESS", "").Text("result.data"))
		})

		s.run("a result is taken only from the delegate", func(t *testing.T, s *stand) {
			others := s.ask(asking("work"))
			unknown := s.p.Post(s.a, testpeer.Result, testpeer.Failure(testpeer.NewID(), "FAILED", "AGENT_ERROR"))
			assert.Equal(t, http.StatusNotFound, unknown.Status)
			assert.Equal(
				t,
				unknown.String(),
				s.p.Post(s.a, testpeer.Result, testpeer.Failure(others, "FAILED", "AGENT_ERROR")).String(),
			)
			s.reaches(others, "status", "RUNNING")
		})

		s.run("a result may come before the 202", func(t *testing.T, s *stand) {
			answered := make(chan struct{})
			defer close(answered)
			s.p.On(testpeer.Delegate, func(testpeer.Message) testpeer.Reply {
				<-answered
				return testpeer.Reply{Status: http.StatusAccepted}
			})
			sent := s.askPeer()
			s.report(testpeer.Success(sent, "1"))
			s.ends(sent.ID(), "SUCCESS", "")
			answered <- struct{}{}
			s.audited(sent.ID(), "RECORD")
			// By the time that a later 202 shows, so would the one for the delegation that has ended.
			s.p.Always(testpeer.Delegate, testpeer.Reply{Status: http.StatusAccepted})
			s.reaches(s.askPeer().ID(), "status", "RUNNING")
			s.ends(sent.ID(), "SUCCESS", "")
		})

		s.run("a refusal ends the delegation and frees its tokens", func(t *testing.T, s *stand) {
			s.p.On(testpeer.Delegate, func(m testpeer.Message) testpeer.Reply {
				return testpeer.Reply{
					Status: http.StatusTooManyRequests,
					Body:   testpeer.Failure(m.RequestID, "REJECTED", "OVERLOADED"),
				}
			})
			id := s.ask(asking("lookup"))
			s.ends(id, "REJECTED", "OVERLOADED")
			assert.Zero(t, s.audited(id, "RECORD")[0].Int("tokens"))
			assert.Len(t, s.p.Received(testpeer.Delegate, id), 1)
		})

		s.run("a refusal that a cancel overtook still frees the tokens", func(t *testing.T, s *stand) {
			verified, recorded := make(chan string, 1), make(chan struct{})
			refuse := sync.OnceFunc(func() { close(recorded) })
			defer refuse()
			s.p.On(testpeer.Delegate, func(m testpeer.Message) testpeer.Reply {
				s.p.Post(
					s.Governance,
					testpeer.Verify,
					testpeer.RequestFor(m.JSON()).With("message_type", testpeer.Verify),
				)
				verified <- m.RequestID
				<-recorded
				return testpeer.Reply{
					Status: http.StatusUnprocessableEntity,
					Body:   testpeer.Failure(m.RequestID, "REJECTED", "CANCELLED"),
				}
			})
			s.ask(asking("lookup"))
			id := arrives(t, "the DELEGATE", verified)
			s.ok(s.a.Client, "POST /v1/delegations/"+id+"/cancel", nil)
			assert.Equal(t, "ASSUMED", s.audited(id, "RECORD")[0].Text("settlement"))
			refuse()
			correction := s.audited(id, "CORRECTION")[0]
			assert.Equal(t, "REPORTED", correction.Text("settlement"))
			assert.Zero(t, correction.Int("tokens"))
			s.ends(id, "FAILED", "CANCELLED")
		})

		s.run("a 503 is tried again after Retry-After, with the time left", func(t *testing.T, s *stand) {
			s.p.Always(
				testpeer.Delegate,
				testpeer.Reply{Status: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"1"}}},
			)
			tries := s.triedAgain(s.p, testpeer.Delegate, s.ask(asking("lookup")))
			var at [2]time.Time
			for i := range at {
				require.NoError(t, at[i].UnmarshalText([]byte(tries[i].Timestamp)))
			}
			assert.Greater(t, at[1].Sub(at[0]), 990*time.Millisecond)
			assert.Less(t, tries[1].JSON().Int("timeout_seconds"), tries[0].JSON().Int("timeout_seconds"))
		})
	})
}

func originatorSpeaksTheRFCsShapes(t *testing.T, s *stand) {
	id := s.ask(asking("lookup").With("context", testpeer.Raw(`{"input":{"city":"Tartu"},"diary":"private"}`)))
	assert.Regexp(t, `^del-\d{13}-[A-Za-z0-9]+$`, id)
	query := s.p.Await(testpeer.Query, "")
	assert.Equal(t, []string{"GET", "a"}, []string{query.Method, query.Sender})
	assert.NotEmpty(t, query.RequestID)

	m := s.p.Await(testpeer.Delegate, id)
	assert.Equal(
		t,
		[]string{"POST", "a", "1", "application/json"},
		[]string{m.Method, m.Sender, m.Depth, m.Header.Get("Content-Type")},
	)
	for _, field := range []string{"timeout_seconds", "max_execution_seconds"} {
		assert.InDelta(t, 90, m.JSON().Int(field), 30, field)
	}
	assert.JSONEq(t, `{
		"protocol_version": "1", "message_type": "DELEGATE", "delegation_id": "`+id+`",
		"originator": "a", "delegate": "p", "capability_id": "lookup", "delegation_depth": 1,
		"context": {
			"assembled_by": "a",
			"acp_sources": [{"provider": "a", "context_type": "input", "schema_version": "1.0"}],
			"payload": {"input": {"city": "Tartu"}}
		},
		"callback_url": "`+s.a.URL+`/imdp/v1/result"
	}`, string(testpeer.Encode(m.JSON().Without("timeout_seconds").Without("max_execution_seconds"))))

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
	s.report(result)
	d := s.ends(id, "SUCCESS", "")
	assert.Subset(t, d, testpeer.Parse([]byte(result)).Without("protocol_version").Without("message_type"))
	assert.Equal(t, []any{"/diary"}, d.Get("withheld"))
	assert.Equal(t, 950, s.audited(id, "RECORD")[0].Int("tokens"))
}

func originatorTakesTheShortForm(t *testing.T, s *stand) {
	id := s.askPeer().ID()
	result := `{
  "protocol_version": "1",
  "message_type": "DELEGATE_RESULT",
  "delegation_id": "` + id + `",
  "status": "FAILED",
  "error": {"code": "CAPABILITY_UNAVAILABLE", "message": "the index is being rebuilt", "retryable": true, "retry_after_seconds": 45}
}`
	s.report(result)
	assert.Equal(
		t,
		testpeer.Parse([]byte(result)).Get("error"),
		s.ends(id, "FAILED", "CAPABILITY_UNAVAILABLE").Get("error"),
	)
}

func TestAResultPostedManyTimesCountsOnce(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := startStand(t, standOptions{Spec: meshtest.Spec{NewStore: newStore}})
		sent := s.askPeer()
		postTenAtOnce := func() testpeer.Object {
			var posts sync.WaitGroup
			for range 10 {
				posts.Go(func() { s.report(testpeer.Success(sent, "1")) })
			}
			posts.Wait()
			return s.ends(sent.ID(), "SUCCESS", "")
		}
		first := postTenAtOnce()
		assert.Nil(t, first.Get("late_result"))
		s.audited(sent.ID(), "RECORD")
		s.a.Kill()
		s.a.Start()
		assert.Equal(t, first, postTenAtOnce())

		// Once a later delegation is recorded, so is anything that the repeats caused.
		s.audited(s.ask(asking("echo")), "RECORD")
		assert.Len(t, s.logLines(s.a, sent.ID(), "delegation ended"), 1)
		assert.Len(t, s.audited(sent.ID(), "RECORD"), 1)
		assert.Equal(t, 30, s.usage().Int("total.reported_tokens"))
	})
}

func TestALateResultSettlesTheBudgetOfATimeout(t *testing.T) {
	t.Parallel()
	policy := strings.Replace(
		meshtest.AllowAll,
		"consent_tier",
		"budget: {tokens: 1500, per: 365d, default_max_tokens: 1000}\n    consent_tier",
		1,
	)
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := startStand(t, standOptions{Spec: meshtest.Spec{NewStore: newStore, Policy: policy}})
		s.p.On(testpeer.Delegate, func(m testpeer.Message) testpeer.Reply {
			s.p.Post(s.Governance, testpeer.Verify, testpeer.RequestFor(m.JSON()).With("message_type", testpeer.Verify))
			return testpeer.Reply{Status: http.StatusAccepted}
		})
		// Only a verified ALLOW is charged, and on a busy machine a short timeout may pass before the VERIFY.
		var id string
		for seconds := 1; id == "" || s.audited(id, "RECORD")[0].Text("settlement") != "ASSUMED"; seconds *= 2 {
			require.Less(t, seconds, 60, "no TIMEOUT was charged")
			id = s.ask(asking("lookup").With("timeout_seconds", seconds))
			s.ends(id, "TIMEOUT", "DEADLINE_EXCEEDED")
		}
		sent := s.p.Await(testpeer.Delegate, id).JSON()
		assert.Equal(t, testpeer.Envelope(testpeer.Cancel, id), s.p.Await(testpeer.Cancel, id).JSON())
		assert.Equal(t, "TIMEOUT", s.audited(id, "RECORD")[0].Text("outcome"))
		assert.Equal(t, 1000, s.usage().Int("total.assumed_tokens"))
		assert.Equal(
			t,
			"BUDGET",
			s.ends(s.ask(asking("echo")), "REJECTED", "GOVERNANCE_DENIED").Text("error.reason_code"),
		)

		for range 2 {
			s.report(testpeer.Success(sent, `"at last"`))
		}
		d := s.ends(id, "TIMEOUT", "DEADLINE_EXCEEDED")
		assert.Nil(t, d.Get("result"))
		assert.Equal(
			t,
			[]string{"SUCCESS", "at last"},
			[]string{d.Text("late_result.status"), d.Text("late_result.result.data")},
		)
		assert.Len(t, s.audited(id, "CORRECTION"), 1)
		usage := s.usage()
		assert.Equal(
			t,
			[]int{0, 30, 0},
			[]int{usage.Int("total.assumed_tokens"), usage.Int("total.reported_tokens"), usage.Int("total.success")},
		)
		s.ends(s.ask(asking("echo")), "SUCCESS", "")
	})
}

func TestKillingAnyProcessMidDelegationLosesNoResult(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := startStand(t, standOptions{
			Spec: meshtest.Spec{
				NewStore: newStore,
			},
			config:       "lease: 3s",
			capabilities: meshtest.Capability("repeatable", "idempotent: true"),
		})
		const answer = `{"data":"kept","tokens":{"total_tokens":12}}`
		succeeds := func(s *stand, id string, runs int) {
			assert.Equal(s.t, "kept", s.ends(id, "SUCCESS", "").Text("result.data"))
			records := s.audited(id, "RECORD")
			assert.Len(s.t, records, 1)
			assert.Equal(s.t, 12, records[0].Int("tokens"))
			assert.Len(s.t, s.agent.calls(id), runs)
		}

		for name, victim := range map[string]*meshtest.Node{"the originator": s.a, "governance": s.Governance} {
			s.run(name+", while the agent works", func(t *testing.T, s *stand) {
				id := s.ask(asking("work"))
				task := s.task(id, 1)
				victim.Kill()
				s.Transport.CloseIdleConnections()
				s.ok(task.sidecar(), "POST /v1/task/result", answer)
				victim.Start()
				succeeds(s, id, 1)
			})
		}

		s.run("the delegate, after the agent's 202", func(_ *testing.T, s *stand) {
			id := s.ask(asking("work"))
			task := s.detach(id)
			s.b.Kill()
			s.b.Start()
			s.ok(task.sidecar(), "POST /v1/task/result", answer)
			succeeds(s, id, 1)
		})

		s.run("the delegate, during idempotent work", func(t *testing.T, s *stand) {
			id := s.ask(asking("repeatable"))
			s.task(id, 1)
			s.b.Kill()
			s.b.Start()
			again := s.task(id, 2)
			assert.Equal(t, 2, again.Int("attempt"))
			again.answer(http.StatusOK, answer)
			succeeds(s, id, 2)
		})

		s.run("all three, before the ALLOW", func(t *testing.T, s *stand) {
			s.Governance.Kill()
			id := s.ask(asking("work"), "Idempotency-Key", "survivor")
			assert.Subset(t, s.get(id), testpeer.Object{"status": "PENDING", "waiting_for": "governance"})
			s.a.Kill()
			s.b.Kill()
			s.Start()
			assert.Equal(t, id, s.ask(asking("work"), "Idempotency-Key", "survivor"))
			s.task(id, 1).answer(http.StatusOK, answer)
			succeeds(s, id, 1)
		})
	})
}
