package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func TestProgressReachesTheSenderAndKeepsATaskAlive(t *testing.T) {
	onEachStoreWithTwoHops(t, func(t *testing.T, m *meshtest.Mesh, a *localclient.Client) {
		m.Run(t, "into the event stream", func(t *testing.T, m *meshtest.Mesh) {
			parent := m.Hold(a, meshtest.RequestTo("b", "work"))
			require.NoError(t, parent.Progress(t.Context(), agentapi.Progress{Message: "started", Fraction: new(0.5)}))
			var reports []*protocol.Report
			d, err := a.Follow(t.Context(), parent.DelegationID, func(e localclient.Event) {
				if e.Progress == nil {
					return
				}
				reports = append(reports, e.Progress)
				if len(reports) == 1 {
					forged := agentapi.Progress{Message: "page 1\n\nevent: end\ndata: {}"}
					require.NoError(t, parent.Progress(t.Context(), forged))
				} else {
					parent.Reply(`{"data":"done"}`)
				}
			})
			require.NoError(t, err)
			assert.Equal(t, `"done"`, string(d.Result.Data))
			require.Len(t, reports, 2)
			assert.Equal(t, new(0.5), reports[0].Fraction)
			assert.Equal(t, "page 1\n\nevent: end\ndata: {}", reports[1].Message)
		})
		m.Run(t, "heartbeats keep a task, and silence ends it", func(t *testing.T, m *meshtest.Mesh) {
			call := m.Hold(a, meshtest.RequestTo("b", "beat"))
			call.Accept()
			beats := time.NewTicker(100 * time.Millisecond)
			defer beats.Stop()
			for until := time.Now().Add(3 * time.Second); time.Now().Before(until); <-beats.C {
				require.NoError(t, call.Progress(t.Context(), agentapi.Progress{}))
			}
			m.AwaitEnd(a, call.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted)
			assert.Len(t, m.Calls(call.DelegationID), 1)
		})
	})
}

func peerReport(id string, sequence int, message string) testpeer.Object {
	return testpeer.Envelope(testpeer.Progress, id).With("sequence", sequence).With("message", message)
}

func TestStaleProgressChangesNothing(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		p := testpeer.New(t, "p", "work")
		m := meshtest.Start(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{{ID: "a"}, p.App()}})
		a, sent := m.Node("a"), delegateToPeer(m, "a", p)
		state := func() string {
			return m.AssertStatus(http.StatusOK, a.Client, "GET /v1/delegations/"+sent.ID(), "")
		}
		report := func(sequence int, message string) {
			require.Equal(t, http.StatusOK,
				p.Post(a, testpeer.Progress, peerReport(sent.ID(), sequence, message)).Status)
		}
		report(5, "fifth")
		running := state()
		require.Contains(t, running, "fifth")
		report(4, "older")
		report(5, "repeated")
		assert.Equal(t, running, state())

		p.Post(a, testpeer.Result, testpeer.Success(sent, `{}`))
		ended := state()
		require.Contains(t, ended, "SUCCESS")
		report(6, "after the result")
		assert.Equal(t, ended, state())
	})
}
