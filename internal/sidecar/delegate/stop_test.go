package delegate

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

const reason = "governance stopped it"

var recheck = protocol.Stop{Recheck: true}

func order(id protocol.ID) protocol.Stop {
	return protocol.Stop{Originator: "a", DelegationID: id, Reason: reason}
}

func (w *world) apply(orders ...protocol.Stop) {
	w.t.Helper()
	require.NoError(w.t, w.ApplyStops(w.t.Context(), orders))
	synctest.Wait()
}

func (w *world) stopped(id protocol.ID) protocol.DelegateResult {
	w.t.Helper()
	result := w.ended(id, protocol.StatusFailed, protocol.CodeCancelled)
	assert.Equal(w.t, reason, result.Error.Message)
	return result
}

func TestAnOrderToStop(t *testing.T) {
	runScenarios(t, []scenario{
		{"ends a task in any state, once", "max_concurrency: 2", func(w *world) {
			w.accept("detached")
			detached := w.call(1).detaches()
			w.accept("started", "queued")
			all := []protocol.Stop{order("detached"), order("started"), order("queued")}
			w.suspended = []protocol.ID{"queued"}
			w.apply(all...)
			assert.Error(w.t, w.call(2).ctx.Err())
			assert.Nil(w.t, w.stopped("started").Tokens)
			assert.Equal(w.t, &protocol.Tokens{}, w.stopped("queued").Tokens)
			w.stopped("detached")
			w.restart()
			w.apply(all...)
			assert.Len(w.t, w.results, 3)
			receipt, err := detached.posts(success)
			require.NoError(w.t, err)
			assert.True(w.t, receipt.Late)
		}},
		{"does not reach the work of another originator, or this app's own delegations", "", func(w *world) {
			w.accept("t")
			w.apply(
				protocol.Stop{Originator: "c", DelegationID: "t"},
				protocol.Stop{Originator: "b", DelegationID: "own"},
				protocol.Stop{Originator: "c", DelegationID: "t~a~c~x"},
				protocol.Stop{Originator: "a", DelegationID: "not an id"},
			)
			assert.NoError(w.t, w.call(1).ctx.Err())
			_, err := w.Get(w.t.Context(), "own", "b")
			assert.Error(w.t, err)
		}},
		{"wins between the VERIFY and the commit", "", func(w *world) {
			w.afterVerify = func() { assert.NoError(w.t, w.ApplyStops(w.t.Context(), []protocol.Stop{order("t")})) }
			assert.Equal(w.t, protocol.CodeCancelled, w.offer(arrival("t")))
			assert.Empty(w.t, w.calls)
		}},
		{"is not throttled when it comes before its DELEGATE", "", func(w *world) {
			var orders []protocol.Stop
			for n := range refusalsPerSecond + 1 {
				orders = append(orders, order(protocol.ID(fmt.Sprint("t", n))))
			}
			w.apply(orders...)
		}},
		{"gives its slot to no task whose own order is still to come", oneAtATime, func(w *world) {
			w.accept("first", "second", "other")
			w.suspended = []protocol.ID{"first", "second"}
			w.apply(order("first"))
			w.stopped("second")
			assert.EqualValues(w.t, "other", w.call(2).Task.DelegationID)
		}},
		{"that the watch may have missed is found before a queued task starts", oneAtATime, func(w *world) {
			w.accept("first", "second")
			w.set(func() { w.suspended, w.watchBroken = []protocol.ID{"second"}, true })
			w.call(1).answers(success)
			w.stopped("second")
			w.call(1)
		}},
	})
}

func TestARecheck(t *testing.T) {
	runScenarios(t, []scenario{
		{"stops only what is suspended", "", func(w *world) {
			w.accept("suspended", "recorded")
			w.suspended, w.denying = []protocol.ID{"suspended"}, true
			w.apply(recheck)
			w.stopped("suspended")
			assert.Equal(w.t, agentapi.TaskStarted, w.task("recorded").State)
			assert.True(w.t, w.verifies[3].DryRun)
		}},
		{"is repeated until governance answers, and delays no other order", "", func(w *world) {
			w.accept("suspended", "healthy", "ordered")
			w.suspended = []protocol.ID{"suspended"}
			for _, status := range []int{http.StatusBadGateway, http.StatusTooManyRequests} {
				w.answerWith(protocol.PathVerify, status)
				w.apply(recheck, order("ordered"))
				w.stopped("ordered")
				w.sleep(3 * time.Second)
				assert.Equal(w.t, agentapi.TaskStarted, w.task("suspended").State)
			}
			w.answerWith(protocol.PathVerify, 0)
			w.sleep(2 * time.Second)
			w.stopped("suspended")
			assert.Equal(w.t, agentapi.TaskStarted, w.task("healthy").State)
		}},
		{"covers a task that is verified and not yet stored", "", func(w *world) {
			w.afterVerify = func() {
				w.set(func() { w.suspended = []protocol.ID{"t"} })
				assert.NoError(w.t, w.ApplyStops(w.t.Context(), []protocol.Stop{recheck}))
			}
			w.accept("t")
			w.stopped("t")
		}},
	})
}

func TestAnAppThatLeavesTheDirectory(t *testing.T) {
	simulate(t, "", func(w *world) {
		child := arrival("root~x~a~child")
		child.Originator, child.DelegationDepth, child.HeaderDepth = "x", 2, "2"
		require.Empty(t, w.offer(child))
		w.accept("t")
		require.NoError(t, w.DropApps(w.t.Context(), []string{"x", "y"}))
		synctest.Wait()
		result := w.ended(child.DelegationID, protocol.StatusFailed, protocol.CodeCancelled)
		assert.Equal(t, "x was removed from the directory", result.Error.Message)
		assert.NoError(t, w.call(2).ctx.Err())

		// The result is given up while a try is in flight.
		w.set(func() {
			w.intercept = func(*http.Request) int {
				time.Sleep(time.Second)
				return http.StatusBadGateway
			}
		})
		require.NoError(t, w.DropApps(w.t.Context(), []string{"a"}))
		_, results, err := w.store.GiveUp("a")
		require.NoError(t, err)
		assert.Equal(t, 1, results)
		w.sleep(2 * time.Second)
		owed, err := w.store.Owed(w.t.Context(), []string{"a"})
		require.NoError(t, err)
		assert.Empty(t, owed)
		assert.Error(t, w.call(2).ctx.Err())
	})
}
