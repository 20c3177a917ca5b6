package delegate

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

const (
	idempotent = "idempotent: true"
	oneAtATime = "max_concurrency: 1"
	heartbeats = "heartbeat_seconds: 2"
	success    = `{"data": 42, "tokens": {"total_tokens": 7}}`
)

var (
	errBroken = errors.New("connection reset")
	errBusy   = &backend.NotStarted{Cause: errors.New("busy")}
)

// Each row takes the task "t" to a state, lets one event happen, and says where the task is afterwards.
func TestTransitions(t *testing.T) {
	type step func(*world)
	var (
		started  step = func(w *world) { w.accept("t") }
		detached step = func(w *world) {
			w.accept("t")
			w.call(1).detaches()
		}
		queued step = func(w *world) {
			w.set(func() { w.refuseWork = errBusy })
			w.accept("t")
		}

		answer     step = func(w *world) { w.call(1).answers(success) }
		accept202  step = func(w *world) { w.call(1).detaches() }
		breakOff   step = func(w *world) { w.call(1).returns(nil, errBroken) }
		notStarted step = func(w *world) { w.call(1).returns(nil, errBusy) }
		cancel     step = func(w *world) { w.cancel("t") }
		deadline   step = func(w *world) { w.sleep(timeout) }
		silence    step = func(w *world) { w.sleep(2500 * time.Millisecond) }
		crash      step = (*world).restart
		post       step = func(w *world) {
			_, err := w.call(1).posts(success)
			require.NoError(w.t, err)
		}
		agentReturns step = func(w *world) {
			w.set(func() { w.refuseWork = nil })
			w.sleep(maxPause)
		}
		panics step = func(w *world) {
			w.call(1).finish <- func() (*agentapi.Answer, error) { panic("a bug") }
			synctest.Wait()
		}
	)
	const (
		ended       = agentapi.TaskEnded
		interrupted = protocol.CodeExecutionInterrupted
	)
	for _, row := range []struct {
		name, keys  string
		from, event step
		state       agentapi.TaskState
		code        protocol.Code
		attempt     int
	}{
		{"started: the agent answers", "", started, answer, ended, "", 1},
		{"started: the agent posts its result", "", started, post, ended, "", 1},
		{"started: 202", "", started, accept202, agentapi.TaskDetached, "", 1},
		{"started: not started after all", "", started, notStarted, agentapi.TaskQueued, "", 0},
		{"started: the call breaks", "", started, breakOff, ended, interrupted, 1},
		{"started: an idempotent call breaks", idempotent, started, breakOff, agentapi.TaskStarted, "", 2},
		{"started: the back end panics", "", started, panics, ended, interrupted, 1},
		{"started: crash", "", started, crash, ended, interrupted, 1},
		{"started: crash, idempotent", idempotent, started, crash, agentapi.TaskStarted, "", 2},
		{"started: cancel", idempotent, started, cancel, ended, protocol.CodeCancelled, 1},
		{"started: deadline", idempotent, started, deadline, ended, protocol.CodeDeadlineExceeded, 1},
		{"detached: the agent posts its result", "", detached, post, ended, "", 1},
		{"detached: crash", "", detached, crash, agentapi.TaskDetached, "", 1},
		{"detached: cancel", "", detached, cancel, ended, protocol.CodeCancelled, 1},
		{"detached: deadline", "", detached, deadline, ended, protocol.CodeDeadlineExceeded, 1},
		{"detached: silence", heartbeats, detached, silence, ended, interrupted, 1},
		{"detached: silence, retried", idempotent + "," + heartbeats, detached, silence, agentapi.TaskStarted, "", 2},
		{"queued: the agent returns", "", queued, agentReturns, agentapi.TaskStarted, "", 1},
		{"queued: cancel", "", queued, cancel, ended, protocol.CodeCancelled, 0},
		{"queued: deadline", "", queued, deadline, ended, protocol.CodeDeadlineExceeded, 0},
	} {
		t.Run(row.name, func(t *testing.T) {
			simulate(t, row.keys, func(w *world) {
				row.from(w)
				row.event(w)
				task := w.task("t")
				require.Equal(w.t, row.state, task.State)
				assert.Equal(w.t, row.attempt, task.Attempt)
				if row.state != ended {
					assert.Empty(w.t, w.results)
					return
				}
				assert.Len(w.t, w.calls, row.attempt)
				assert.Empty(w.t, w.runs, "the task's slot is free, so its call has returned")
				require.Len(w.t, w.results, 1)
				assert.Equal(w.t, row.code, w.results[0].ErrorCode())
				if row.code != "" {
					assert.Equal(w.t, row.attempt == 0, w.results[0].Tokens != nil, "only unstarted work is free")
				}
			})
		})
	}
}

// scenario is a named test that runs in its own world.
type scenario struct {
	name, keys string
	test       func(*world)
}

func runScenarios(t *testing.T, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) { simulate(t, s.keys, s.test) })
	}
}

func TestRaces(t *testing.T) {
	runScenarios(t, []scenario{
		{"copies of a DELEGATE start the work once", "", func(w *world) {
			var copies sync.WaitGroup
			for range 8 {
				copies.Go(func() {
					_, refusal, err := w.Accept(w.t.Context(), arrival("t"))
					assert.Nil(w.t, refusal)
					assert.NoError(w.t, err)
				})
			}
			copies.Wait()
			w.sleep(pollInterval)
			w.call(1).answers(success)
			w.accept("t")
			w.call(1)
			other := arrival("t")
			other.Context.Payload = protocol.Raw(`{"input": "other"}`)
			assert.Equal(w.t, protocol.CodeDelegationConflict, w.offer(other))
		}},
		{"a CANCEL overtakes its DELEGATE, or arrives during the VERIFY", "", func(w *world) {
			w.cancel("early")
			assert.Equal(w.t, protocol.CodeCancelled, w.offer(arrival("early")))
			w.intercept = func(*http.Request) int {
				assert.NoError(w.t, w.Cancel(w.t.Context(), "a", &protocol.Cancel{DelegationID: "t"}))
				return 0
			}
			assert.Equal(w.t, protocol.CodeCancelled, w.offer(arrival("t")))
			assert.Empty(w.t, w.calls)
			assert.Empty(w.t, w.runs)
		}},
		{"an answer and a cancel end a task once", "", func(w *world) {
			w.accept("t")
			w.call(1).finish <- func() (*agentapi.Answer, error) { return &agentapi.Answer{Data: []byte("1")}, nil }
			w.cancel("t")
			require.Len(w.t, w.results, 1)
			assert.Equal(w.t, w.task("t").Status, w.results[0].Status)
		}},
		{"one late answer is taken for its tokens", "", func(w *world) {
			w.accept("t")
			c := w.call(1).detaches()
			w.cancel("t")
			receipt, err := c.posts(success)
			require.NoError(w.t, err)
			assert.True(w.t, receipt.Late)
			result := w.ended("t", protocol.StatusFailed, protocol.CodeCancelled)
			assert.EqualValues(w.t, 7, result.Tokens.Total)
			_, err = c.posts(success)
			assert.ErrorContains(w.t, err, "TASK_ENDED")
		}},
		{"the token of an earlier attempt is void, and the third attempt is the last", idempotent, func(w *world) {
			w.accept("t")
			_, err := w.call(1).returns(nil, errBroken).posts(success)
			assert.ErrorContains(w.t, err, "TASK_ENDED")
			_, err = w.Authenticate(w.t.Context(), w.call(2).Task.Sidecar.Token+"x")
			assert.ErrorContains(w.t, err, "AUTHENTICATION_FAILED")
			w.call(2).returns(nil, errBroken)
			w.call(3).returns(nil, errBroken)
			w.ended("t", protocol.StatusFailed, protocol.CodeExecutionInterrupted)
		}},
		{"a detached task keeps its slot, and the queue is ordered and bounded", oneAtATime + ", max_queue: 2",
			func(w *world) {
				w.accept("first", "second", "third")
				assert.Equal(w.t, protocol.CodeOverloaded, w.offer(arrival("fourth")))
				first := w.call(1).detaches()
				w.restart()
				w.call(1)
				_, err := first.posts(success)
				require.NoError(w.t, err)
				assert.EqualValues(w.t, "second", w.call(2).Task.DelegationID)
			}},
		{"heartbeats keep a task, and time without a sidecar does not count", heartbeats, func(w *world) {
			w.accept("t")
			c := w.call(1).detaches()
			for range 3 {
				w.sleep(time.Second)
				require.NoError(w.t, c.reports(agentapi.Progress{Message: "working"}))
			}
			assert.Error(w.t, c.reports(agentapi.Progress{Fraction: new(2.0)}))
			assert.Len(w.t, w.reports, 3)
			w.stopProcess()
			w.sleep(3 * time.Second)
			w.start()
			w.sleep(time.Second)
			assert.Equal(w.t, agentapi.TaskDetached, w.task("t").State)
		}},
		{"a drain lets a call finish and starts no other", oneAtATime, func(w *world) {
			w.accept("running", "queued")
			var draining sync.WaitGroup
			draining.Go(func() { w.Drain(w.t.Context()) })
			synctest.Wait()
			_, _, err := w.Accept(w.t.Context(), arrival("new"))
			assert.ErrorContains(w.t, err, "shutting down")
			w.call(1).answers(success)
			draining.Wait()
			w.Flush(w.t.Context())
			w.ended("running", protocol.StatusSuccess, "")
			assert.Equal(w.t, agentapi.TaskQueued, w.task("queued").State)
		}},
	})
}
