package e2e

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

// onEachStoreWithTwoHops runs a parallel test on the apps a, b and c, once for each database.
func onEachStoreWithTwoHops(t *testing.T, test func(t *testing.T, m *meshtest.Mesh, a *localclient.Client)) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := meshtest.Start(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			{ID: "a"},
			{
				ID:     "b",
				Config: "limits: {max_children: 4}",
				Capabilities: meshtest.Capability("work", "max_tokens: 500") +
					meshtest.Capability("again", "idempotent: true") +
					meshtest.Capability("beat", "heartbeat_seconds: 2"),
			},
			meshtest.Offering("c", "work", "echo"),
		}})
		test(t, m, m.Client("a"))
	})
}

func TestSubDelegationsAreTheSidecarsToDescribeAndLimit(t *testing.T) {
	onEachStoreWithTwoHops(t, func(t *testing.T, m *meshtest.Mesh, a *localclient.Client) {
		m.Run(t, "chain, depth, originator and deadline", func(t *testing.T, m *meshtest.Mesh) {
			root, greedy := meshtest.RequestTo("b", "work"), meshtest.RequestTo("c", "work")
			root.TimeoutSeconds, greedy.TimeoutSeconds = new(50), new(86_400)
			parent := m.Hold(a, root)
			child := m.Hold(parent.Client, greedy)
			assert.Regexp(t, `^del-\d{13}-\w+$`, parent.DelegationID)
			assert.Regexp(t, `^`+string(parent.DelegationID)+`~a~b~\w+$`, child.DelegationID)
			assert.Equal(t, protocol.Chain{"a"}, parent.Chain)
			assert.Equal(t, protocol.Chain{"a", "b"}, child.Chain)
			assert.Equal(t, []int{1, 2}, []int{parent.DelegationDepth, child.DelegationDepth})
			assert.Equal(t, "a", child.Originator)
			assert.True(t, parent.Deadline.Equal(m.Delegation(parent.Client, child.DelegationID).Deadline))
			// The time left is rounded up, and counted from its arrival.
			assert.WithinDuration(t, parent.Deadline, child.Deadline, 10*time.Second)
		})
		m.Run(t, "traceparent, when no exporter is configured", func(t *testing.T, m *meshtest.Mesh) {
			parent, child := beginTracedChain(t, m)
			assert.Equal(t, callerTraceparent, parent.Request.Header.Get("Traceparent"))
			assert.Equal(t, callerTraceparent, child.Request.Header.Get("Traceparent"))
		})
		m.Run(t, "sub_delegations and tokens", func(t *testing.T, m *meshtest.Mesh) {
			request := meshtest.RequestTo("b", "work")
			request.UserID = "chain"
			parent := m.Hold(a, request)
			good := m.RequireSucceeds(parent.Client, meshtest.RequestTo("c", "echo"))
			bad := m.RequireRejected(parent.Client, meshtest.RequestTo("c", "nothing"), protocol.CodeCapabilityNotFound)
			d := m.Finish(a, parent,
				`{"data":{},"tokens":{"total_tokens":100},"sub_delegations":[{"delegate":"invented"}]}`)
			require.Len(t, d.SubDelegations, 2)
			assert.Equal(t, protocol.SubDelegation{
				DelegationID: good.DelegationID,
				Delegate:     "c",
				CapabilityID: "echo",
				Status:       protocol.StatusSuccess,
				DurationMS:   good.DurationMS,
				Tokens:       good.Tokens,
			}, d.SubDelegations[0])
			assert.Equal(t, protocol.StatusRejected, d.SubDelegations[1].Status)
			assert.EqualValues(t, 100, d.Tokens.Total, "a result counts the delegate's own tokens alone")

			for _, id := range []protocol.ID{d.DelegationID, good.DelegationID, bad.DelegationID} {
				m.AwaitRecord(id)
			}
			chain := usage(m, "by=originator&user_id=chain")
			require.Len(t, chain.Groups, 1)
			assert.Equal(t, "a", chain.Groups[0].Key)
			assert.Equal(t, []int64{107, 0, 0},
				[]int64{chain.Total.Reported, chain.Total.Reserved, chain.Total.Assumed})
			assert.Empty(t, usage(m, "originator=b").Groups)
		})
		m.Run(t, "the same failing work over and over", func(t *testing.T, m *meshtest.Mesh) {
			parent := m.Hold(a, meshtest.RequestTo("b", "work"))
			for range 3 {
				child := m.Hold(parent.Client, meshtest.RequestTo("c", "work"))
				child.Reply(`{"status":"FAILED","error":{"code":"NO_LUCK","message":"try again","retryable":true}}`)
				m.AwaitEnd(parent.Client, child.DelegationID, protocol.StatusFailed, "NO_LUCK")
			}
			m.RequireRejected(parent.Client, meshtest.RequestTo("c", "nothing"), protocol.CodeCapabilityNotFound)
			_, err := parent.Delegate(t.Context(), meshtest.RequestTo("c", "work"), localclient.Options{})
			require.ErrorContains(t, err, "limits.max_children")
			assert.Equal(t, protocol.CodeChildLimit, protocol.AsError(err).Code)
			assert.False(t, protocol.AsError(err).Retryable)
			assert.Len(t, m.Finish(a, parent, `{"data":{}}`).SubDelegations, 4)
		})
		m.Run(t, "many children at once", func(t *testing.T, m *meshtest.Mesh) {
			parent := m.Hold(a, meshtest.RequestTo("b", "work"))
			var all sync.WaitGroup
			for range 20 {
				all.Go(func() {
					_, _ = parent.Delegate(t.Context(), meshtest.RequestTo("c", "echo"), localclient.Options{})
				})
			}
			all.Wait()
			assert.Len(t, m.Finish(a, parent, `{"data":{}}`).SubDelegations, 4)
		})
		m.Run(t, "an Idempotency-Key spans the attempts of one task", func(t *testing.T, m *meshtest.Mesh) {
			keyed := func(from *localclient.Client) protocol.ID {
				d, err := from.Delegate(t.Context(), meshtest.RequestTo("c", "work"),
					localclient.Options{IdempotencyKey: "step-1"})
				require.NoError(t, err)
				return d.DelegationID
			}
			first := m.Hold(a, meshtest.RequestTo("b", "again"))
			child := m.AwaitCall(keyed(first.Client), 1)
			first.Disconnect()
			second := m.AwaitCall(first.DelegationID, 2)
			require.Equal(t, child.DelegationID, keyed(second.Client))
			_, err := second.Delegate(t.Context(), meshtest.RequestTo("c", "echo"),
				localclient.Options{IdempotencyKey: "step-1"})
			require.ErrorContains(t, err, string(protocol.CodeDelegationConflict))
			m.Finish(second.Client, child, `{"data":{}}`)
			assert.Len(t, m.Calls(child.DelegationID), 1)
			assert.NotEqual(t, child.DelegationID, keyed(m.Hold(a, meshtest.RequestTo("b", "work")).Client))
			assert.NotEqual(t, child.DelegationID, keyed(m.Client("b")))
			assert.Len(t, m.Finish(a, second, `{"data":{}}`).SubDelegations, 1)
		})
	})
}

func TestCancelAndTimeoutTravelDownTwoHops(t *testing.T) {
	onEachStoreWithTwoHops(t, func(t *testing.T, m *meshtest.Mesh, a *localclient.Client) {
		m.Run(t, "cancel", func(t *testing.T, m *meshtest.Mesh) {
			parent := m.Hold(a, meshtest.RequestTo("b", "work"))
			calling := m.Hold(parent.Client, meshtest.RequestTo("c", "work"))
			detached := m.Hold(parent.Client, meshtest.RequestTo("c", "work"))
			m.Detach(detached)
			_, err := a.Cancel(t.Context(), parent.DelegationID)
			require.NoError(t, err)
			m.AwaitAbort(parent)
			m.AwaitAbort(calling)
			m.Node("c").AwaitTask(detached.DelegationID, agentapi.TaskEnded)
			for _, call := range []*meshtest.Call{parent, calling, detached} {
				assert.Equal(t, protocol.CodeCancelled, m.AwaitRecord(call.DelegationID).ErrorCode)
				m.AssertStatus(http.StatusGone, call.Client, "POST /v1/task/progress", `{}`)
			}
		})
		m.Run(t, "timeout", func(t *testing.T, m *meshtest.Mesh) {
			request := meshtest.RequestTo("b", "work")
			request.TimeoutSeconds = new(4)
			parent := m.Hold(a, request)
			child := m.Hold(parent.Client, meshtest.RequestTo("c", "work"))
			m.AwaitEnd(a, parent.DelegationID, protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
			m.AwaitAbort(parent)
			m.AwaitAbort(child)
			assert.Equal(t, string(protocol.StatusTimeout), m.AwaitRecord(parent.DelegationID).Outcome)
			// The child's deadline passes at the same time as its parent ends, so either may be the cause.
			assert.Contains(t, []protocol.Code{protocol.CodeCancelled, protocol.CodeDeadlineExceeded},
				m.AwaitRecord(child.DelegationID).ErrorCode)
		})
	})
}
