package delegate

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/store"
)

const secret = "078051120"

func (w *world) lastReport(id protocol.ID) (last protocol.Report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, report := range w.reports {
		if report.DelegationID == id {
			last = report.Report
		}
	}
	return last
}

func TestAPostedErrorHidesTheAgentsSecrets(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.SetManifest(w.load(`capabilities: [{capability_id: work,
  run: {http: "http://127.0.0.1:1/?key=` + secret + `"},
  input_context_types: [{context_type: input}], output_context_type: {context_type: output}}]`))
		w.accept("t")
		_, err := w.call(1).detaches().posts(
			`{"status": "FAILED", "error": {"code": "BAD_KEY", "message": "` + secret + ` has expired"}}`)
		require.NoError(t, err)
		assert.Equal(t, "[hidden] has expired", w.ended("t", protocol.StatusFailed, "BAD_KEY").Error.Message)
	})
}

func TestAnswers(t *testing.T) {
	simulate(t, "", func(w *world) {
		seven := &protocol.Tokens{Total: 7}
		for i, row := range []struct {
			answer string
			status protocol.Status
			code   protocol.Code
			data   string
			tokens *protocol.Tokens
		}{
			{`{"data": null, "tokens": {"total_tokens": 7.0}}`, "SUCCESS", "", "null", seven},
			{`{"data": 1, "tokens": {}}`, "SUCCESS", "", "1", nil},
			{`{"data": 1, "tokens": {"total_tokens": -1}}`, "SUCCESS", "", "1", nil},
			{`{"data": 1, "tokens": {"input_tokens": 7}}`, "SUCCESS", "", "1", &protocol.Tokens{Input: 7, Total: 7}},
			{`{"status": "REJECTED"}`, "REJECTED", protocol.CodeAgentError, "", nil},
			{`{"status": "TIMEOUT", "tokens": 7}`, "FAILED", protocol.CodeResultInvalid, "", seven},
			{`{"text": "not wrapped"}`, "FAILED", protocol.CodeResultInvalid, "", nil},
			{`{"data": [[[[[[[[[]]]]]]]]], "tokens": 7}`, "FAILED", protocol.CodeResultInvalid, "", seven},
			{`{"data": "` + strings.Repeat("x", 1<<20) + `"}`, "FAILED", protocol.CodeResultInvalid, "", nil},
			{`{"status": "FAILED", "error": {"code": "N` + secret + `"}}`, "FAILED", protocol.CodeAgentError, "", nil},
			{
				`{"status": "FAILED", "error_author": "sidecar", "error": {"code": "OVERLOADED", "message": "` +
					secret + `"}}`,
				"FAILED", protocol.CodeOverloaded, "", nil,
			},
		} {
			id := protocol.ID(fmt.Sprint("t", i))
			w.accept(id)
			_, err := w.call(i + 1).posts(row.answer)
			require.NoError(w.t, err)
			result := w.ended(id, row.status, row.code)
			assert.Equal(w.t, row.tokens, result.Tokens, i)
			assert.Empty(w.t, result.ErrorAuthor, i)
			if row.data != "" {
				assert.Equal(w.t, row.data, string(protocol.Marshal(result.Result.Data)))
			}
		}
		assert.NotContains(w.t, w.log.String(), secret)
	})
}

func TestNoOutputIsASuccessOnlyIfTheSchemaAllowsNull(t *testing.T) {
	simulate(t, "", func(w *world) {
		for i, row := range []struct {
			schema string
			status protocol.Status
			code   protocol.Code
		}{
			{`{type: [object, "null"]}`, protocol.StatusSuccess, ""},
			{`{type: object}`, protocol.StatusFailed, protocol.CodeResultInvalid},
		} {
			w.SetManifest(w.load(`capabilities: [{capability_id: work, run: {http: "http://127.0.0.1:1"},
  input_context_types: [{context_type: input}], output_context_type: {context_type: o, schema: ` + row.schema + `}}]`))
			id := protocol.ID(fmt.Sprint("t", i))
			w.accept(id)
			w.call(i+1).returns(&agentapi.Answer{}, nil)
			w.ended(id, row.status, row.code)
		}
	})
}

func TestAnswersShareOneMemoryBudget(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.accept("t1", "t2", "t3")
		for _, c := range w.calls[:2] {
			require.NoError(w.t, c.Memory.Take(c.ctx, 1<<20))
		}
		third := w.call(3)
		taken := make(chan error, 1)
		go func() { taken <- third.Memory.Take(third.ctx, 1<<20) }()
		synctest.Wait()
		require.Empty(w.t, taken)
		w.calls[0].answers(success)
		w.calls[1].answers(success)
		assert.NoError(w.t, <-taken)
	})
}

func TestDelivery(t *testing.T) {
	refuseOver := func(w *world, size int64) {
		w.intercept = func(r *http.Request) int {
			if r.ContentLength > size {
				return http.StatusRequestEntityTooLarge
			}
			return 0
		}
	}
	large := `{"data": "` + strings.Repeat("x", 50_000) + `", "tokens": 7}`
	runScenarios(t, []scenario{
		{"a result survives an outage of its sender and a crash", "", func(w *world) {
			w.accept("t")
			w.answerWith(protocol.PathResult, http.StatusBadGateway)
			w.call(1).answers(success)
			w.restart()
			assert.True(w.t, w.task("t").ResultOwed)
			w.answerWith(protocol.PathResult, 0)
			w.sleep(time.Second)
			w.ended("t", protocol.StatusSuccess, "")
		}},
		{"a result that is refused as too large becomes a failure", "", func(w *world) {
			w.accept("t")
			refuseOver(w, 2000)
			w.call(1).answers(large)
			w.sleep(100 * time.Millisecond)
			result := w.ended("t", protocol.StatusFailed, protocol.CodeLimitExceeded)
			assert.Regexp(w.t, `\ba\b.*413`, result.Error.Message)
			assert.Regexp(w.t, `49 KiB|50\d\d\d bytes`, result.Error.Message)
			assert.EqualValues(w.t, 7, result.Tokens.Total)
		}},
		{"an unsigned 413 does not replace a small result", "", func(w *world) {
			w.accept("t")
			refuseOver(w, 0)
			w.call(1).answers(`{"data": 1}`)
			w.answerWith(protocol.PathResult, 0)
			w.sleep(time.Second)
			w.ended("t", protocol.StatusSuccess, "")
		}},
	})
}

func TestTheSenderLearnsWhyATaskWaits(t *testing.T) {
	down := &backend.NotStarted{Cause: fmt.Errorf("dial 10.1.2.3: %w", syscall.ECONNREFUSED)}
	runScenarios(t, []scenario{
		{"the agent is down", oneAtATime, func(w *world) {
			w.refuseWork = down
			w.accept("t1", "t2")
			w.sleep(time.Second)
			w.accept("t3")
			for _, id := range []protocol.ID{"t1", "t2", "t3"} {
				assert.Equal(w.t, "the agent of b is down (connection refused)", w.lastReport(id).Waiting)
			}
			w.sleep(timeout)
			result := w.ended("t1", protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
			assert.Contains(w.t, result.Error.Message, "connection refused")
			assert.NotContains(w.t, result.Error.Message, "10.1.2.3")
			assert.Contains(w.t, w.task("t1").Cause, "10.1.2.3")
		}},
		{"the reason is withdrawn when the agent is back", oneAtATime, func(w *world) {
			w.refuseWork = down
			w.accept("t1", "t2")
			w.sleep(time.Second)
			w.set(func() { w.refuseWork = nil })
			w.sleep(maxPause + takenAfter)
			for _, id := range []protocol.ID{"t1", "t2"} {
				assert.Positive(w.t, w.lastReport(id).Sequence)
				assert.Empty(w.t, w.lastReport(id).Waiting)
			}
		}},
		{"a panic in a batch of VERIFYs is not shown", "", func(w *world) {
			cause := &signedhttp.NoAnswer{Cause: async.Protect(func() error { panic("out of range") })}
			assert.NotContains(w.t, w.governanceUnavailable(cause).Message, "goroutine")
		}},
		{"governance does not accept this app's key", "", func(w *world) {
			w.answerWith(protocol.PathVerify, http.StatusUnauthorized)
			_, _, err := w.Accept(w.t.Context(), arrival("t"))
			assert.ErrorContains(w.t, err, "governance answered 401")
			w.answerWith(protocol.PathVerify, 0)
			w.accept("t")
		}},
	})
}

func TestRefusals(t *testing.T) {
	runScenarios(t, []scenario{
		{"each check refuses, and its answer is final", "", func(w *world) {
			for code, spoil := range map[protocol.Code]func(*Arrival){
				protocol.CodeInvalidMessage:     func(m *Arrival) { m.TimeoutSeconds = 0 },
				protocol.CodeMaxDepthExceeded:   func(m *Arrival) { m.DelegationDepth = 3 },
				protocol.CodeCallbackNotAllowed: func(m *Arrival) { m.CallbackURL = "http://c.test" },
				protocol.CodeContextInvalid:     func(m *Arrival) { m.Context.Sources = nil },
				protocol.CodeContextNotAllowed: func(m *Arrival) {
					m.Context.Payload = protocol.Raw(`{"input": 1, "login": 2}`)
				},
				protocol.CodeGovernanceDenied: func(*Arrival) { w.denying = true },
			} {
				m := arrival(protocol.ID(code))
				spoil(&m)
				assert.Equal(w.t, code, w.offer(m))
				w.denying = false
				assert.Equal(w.t, code, w.offer(m))
			}
			assert.Empty(w.t, w.calls)
		}},
		{"are stored at a bounded rate, which never delays good messages", "", func(w *world) {
			w.accept("open")
			for range refusalsPerSecond - 2 {
				require.True(w.t, w.refusals.Allow("a"))
			}
			for i := range 5 {
				bad := arrival(protocol.ID(fmt.Sprint("bad", i)))
				bad.CapabilityID = "unknown"
				_, _, acceptErr := w.Accept(w.t.Context(), bad)
				cancelErr := w.Cancel(w.t.Context(), "a", &protocol.Cancel{DelegationID: bad.DelegationID + "x"})
				if i > 0 {
					assert.ErrorContains(w.t, acceptErr, "OVERLOADED")
					assert.ErrorContains(w.t, cancelErr, "OVERLOADED")
				}
			}
			w.cancel("open")
			w.accept("good")
			require.NoError(w.t, w.Cancel(w.t.Context(), "other", &protocol.Cancel{DelegationID: "x"}))
			page, err := w.List(w.t.Context(), store.Filter{Peer: "a", Status: protocol.StatusRejected, Limit: 50})
			require.NoError(w.t, err)
			assert.Len(w.t, page.Tasks, 2)
			w.sleep(logInterval)
			assert.Equal(w.t, 1, strings.Count(w.log.String(), `"count":8`))
		}},
	})
}

func TestTheOperatorReadsAndCancelsTasks(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.accept("t")
		failure := backend.Failed(protocol.CodeAgentError, "exit status 2")
		failure.Cause = "Traceback\x00\xff " + secret
		w.call(1).returns(failure, nil)
		assert.Equal(w.t, "Traceback\x00\uFFFD "+secret, w.task("t").Cause)
		assert.NotContains(w.t, string(protocol.Marshal(w.results))+w.log.String(), secret)

		w.accept("t2")
		w.opts.Peers.Peers.Replace(party("a"), party("other"))
		require.NoError(w.t, w.Cancel(w.t.Context(), "other", &protocol.Cancel{DelegationID: "t2"}))
		_, err := w.CancelByOperator(w.t.Context(), "t2", "")
		assert.ErrorContains(w.t, err, "(a, other)")
		_, err = w.Get(w.t.Context(), "t", "other")
		assert.ErrorContains(w.t, err, "NOT_FOUND")
		detail, err := w.CancelByOperator(w.t.Context(), "t2", "a")
		require.NoError(w.t, err)
		assert.Equal(w.t, agentapi.TaskEnded, detail.State)
		synctest.Wait()
		assert.Error(w.t, w.call(2).ctx.Err())
		assert.Equal(w.t, protocol.CodeCancelled, w.results[1].ErrorCode())
	})
}
