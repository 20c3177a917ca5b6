package delegate

import (
	"context"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/filetest"
)

func TestQueuedWorkIsVerifiedAgain(t *testing.T) {
	runScenarios(t, []scenario{
		{"not if this process accepted it", oneAtATime, func(w *world) {
			w.accept("first", "second")
			w.call(1).answers(success)
			w.call(2)
			assert.Len(w.t, w.verifies, 2)
		}},
		{"a restored backup runs nothing that has ended", oneAtATime + "," + idempotent, func(w *world) {
			w.accept("running", "queued")
			w.stopProcess()
			backup := filetest.Read(w.t, w.storePath())
			w.start()
			w.call(2).answers(success)
			w.call(3).answers(success)
			w.stopProcess()
			require.NoError(w.t, os.WriteFile(w.storePath(), []byte(backup), 0o600))
			w.denying = true
			w.start()
			w.call(3)
			assert.Nil(w.t, w.ended("queued", protocol.StatusRejected, protocol.CodeGovernanceDenied).Tokens)
			assert.Nil(w.t, w.ended("running", protocol.StatusFailed, protocol.CodeExecutionInterrupted).Tokens)
		}},
		{"before each retry", idempotent, func(w *world) {
			w.accept("t")
			w.denying = true
			w.call(1).returns(nil, errBroken)
			w.call(1)
			w.ended("t", protocol.StatusFailed, protocol.CodeExecutionInterrupted)
		}},
		{"on the same terms, once governance answers", idempotent, func(w *world) {
			w.accept("t")
			w.answerWith(protocol.PathVerify, http.StatusUnauthorized)
			w.restart()
			w.sleep(time.Second)
			w.call(1)
			assert.Contains(w.t, w.lastReport("t").Waiting, "governance answered 401")
			w.answerWith(protocol.PathVerify, 0)
			w.sleep(maxPause)
			w.call(2)
			require.Len(w.t, w.verifies, 2)
			assert.Equal(w.t, w.verifies[0], w.verifies[1])
		}},
	})
}

func TestWorkWithAHandle(t *testing.T) {
	follow := func(w *world) {
		w.accept("t")
		w.call(1).SaveHandle("job-1")
	}
	runScenarios(t, []scenario{
		{"is resumed after a crash", "", func(w *world) {
			follow(w)
			w.restart()
			resumed := w.call(2)
			assert.Equal(w.t, "job-1", resumed.handle)
			assert.Equal(w.t, w.calls[0].Task.Sidecar.Token, resumed.Task.Sidecar.Token)
			resumed.answers(success)
			w.ended("t", protocol.StatusSuccess, "")
			w.restart()
			assert.Empty(w.t, w.cancelled)
		}},
		{"is handed over by a graceful stop", "", func(w *world) {
			follow(w)
			w.Flush(w.t.Context())
			assert.ErrorIs(w.t, context.Cause(w.call(1).ctx), backend.ErrHandOver)
			w.restart()
			assert.Equal(w.t, "job-1", w.call(2).handle)
		}},
		{"is cancelled once, if its deadline passed while the sidecar was down", "", func(w *world) {
			follow(w)
			w.stopProcess()
			w.sleep(timeout)
			w.refuseWork = errBusy
			w.start()
			w.ended("t", protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
			w.restart()
			w.set(func() { w.refuseWork = nil })
			w.sleep(time.Second)
			w.restart()
			assert.Equal(w.t, []string{"job-1"}, w.cancelled)
			w.call(1)
		}},
		{"is cancelled again if the first cancel did not reach the agent", "", func(w *world) {
			follow(w)
			w.call(1).CancelLater()
			w.cancel("t")
			w.sleep(pollInterval)
			assert.Equal(w.t, []string{"job-1"}, w.cancelled)
			w.restart()
			assert.Len(w.t, w.cancelled, 1)
		}},
		{"is cancelled at a hand-over if the handle could not be stored", "", func(w *world) {
			w.accept("t")
			task, err := w.store.Task(w.t.Context(), store.NewTaskRef("a", "t"))
			require.NoError(w.t, err)
			// This is what another replica does to an idempotent task that it has taken over.
			w.draining.Store(true)
			_, err = w.store.Requeue(task, store.AsOwner(task), true, "")
			require.NoError(w.t, err)
			w.call(1).SaveHandle("job-1")
			w.Flush(w.t.Context())
			assert.Equal(w.t, []string{"job-1"}, w.cancelled)
		}},
		{"does not pass its handle to the next attempt", idempotent, func(w *world) {
			follow(w)
			w.call(1).returns(nil, errBroken)
			assert.Empty(w.t, w.call(2).handle)
		}},
	})
}

func TestACapabilityThatLeavesTheManifest(t *testing.T) {
	runScenarios(t, []scenario{
		{"serves its queue, and then its back end is closed", oneAtATime, func(w *world) {
			w.accept("first", "second")
			w.SetManifest(w.load("capabilities: []"))
			assert.Equal(w.t, protocol.CodeCapabilityNotFound, w.offer(arrival("third")))
			w.call(1).answers(success)
			w.sleep(2 * pollInterval)
			assert.Zero(w.t, w.closedBackends)
			w.call(2).answers(success)
			w.sleep(pollInterval)
			assert.Equal(w.t, 1, w.closedBackends)

			w.SetManifest(w.manifest)
			w.accept("fourth")
			assert.Equal(w.t, agentapi.TaskStarted, w.task("fourth").State)
		}},
		{"fails its queue if the sidecar was down", oneAtATime, func(w *world) {
			w.accept("first", "second")
			w.manifest = w.load("capabilities: []")
			w.restart()
			w.ended("second", protocol.StatusFailed, protocol.CodeCapabilityUnavailable)
		}},
	})
}
