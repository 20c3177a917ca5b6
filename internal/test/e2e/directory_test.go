package e2e

import (
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
	"imdp/internal/test/kit/meshtest"
)

// awaitFleet waits until governance's list of apps meets the condition, and returns it.
func awaitFleet(t *testing.T, governance *meshtest.Node, what string, met func(*ledger.Fleet) bool) *ledger.Fleet {
	t.Helper()
	var fleet *ledger.Fleet
	meshtest.Eventually(t, what, func() bool {
		var err error
		fleet, err = localclient.Get[ledger.Fleet](t.Context(), governance.Client, govapi.PathApps)
		require.NoError(t, err)
		return met(fleet)
	})
	return fleet
}

func allCurrent(fleet *ledger.Fleet) bool {
	for _, app := range fleet.Apps {
		if app.State != ledger.AppWatching || *app.DirectoryVersion != fleet.DirectoryVersion {
			return false
		}
	}
	return true
}

// withoutApp returns governance's config without the entry of an app.
func withoutApp(config, appID string) string {
	var kept strings.Builder
	for line := range strings.Lines(config) {
		if !strings.Contains(line, "app_id: "+appID+",") {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

func TestTheDirectoryFollowsGovernancesFile(t *testing.T) {
	t.Parallel()
	apps := []meshtest.App{{ID: "a", Labels: "{team: payments}"}, meshtest.Offering("b", "work")}
	// While lag is locked, the answers to b's watch do not reach it.
	var lag sync.Mutex
	refused := async.NewSignal()
	intercept := func(_ string, next http.RoundTripper) http.RoundTripper {
		return meshtest.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if r.URL.Path == protocol.PathWatch && r.Header.Get(signing.HeaderAppID) == "b" {
				lag.Lock()
				defer lag.Unlock()
			} else if err == nil && r.URL.Path == protocol.PathCapabilities && response.StatusCode != http.StatusOK {
				refused.Raise()
			}
			return response, err
		})
	}
	m := meshtest.New(t, meshtest.Spec{Identities: true, Apps: apps, Intercept: intercept})
	a, b := m.Node("a"), m.Node("b")
	written, err := os.ReadFile(m.Governance.Config)
	require.NoError(t, err)
	whole := string(written)
	m.Write("governance.yaml", withoutApp(whole, "a"))
	m.Governance.Start()
	a.Start()
	b.Start()

	m.Run(t, "an app that is not listed yet is told to try again", func(t *testing.T, m *meshtest.Mesh) {
		m.AssertStatus(http.StatusServiceUnavailable, a.Client, "POST /v1/delegations",
			`{"delegate": "b", "capability_id": "work", "context": {"input": 1}}`)
		meshtest.Eventually(t, "a says why", func() bool { return strings.Contains(a.Peers().Watch.LastError, "401") })
	})
	m.Run(t, "one entry adds it, even if its peer hears of that late", func(t *testing.T, m *meshtest.Mesh) {
		lag.Lock()
		release := sync.OnceFunc(lag.Unlock)
		defer release()
		m.Write("governance.yaml", whole)
		m.Governance.Reload()
		a.AwaitDirectory()
		go func() {
			defer release()
			select {
			case <-refused:
			case <-t.Context().Done():
			}
		}()
		// On a loaded machine b may be too late for the first delegation, which must then be worth another try.
		meshtest.Eventually(t, "b answers", func() bool {
			answer, err := a.DryRun(t.Context(), meshtest.RequestTo("b", "work"))
			require.NoError(t, err)
			require.True(t, answer.Allowed || answer.Error.Retryable, "%v", answer.Error)
			return answer.Allowed
		})
		call := m.Hold(a.Client, meshtest.RequestTo("b", "work"))
		fleet := awaitFleet(t, m.Governance, "both have the directory", allCurrent)
		assert.Equal(t, map[string]string{"team": "payments"}, fleet.Apps[0].Labels)
		assert.EqualValues(t, 1, fleet.Apps[0].OpenOriginated)
		assert.EqualValues(t, 1, fleet.Apps[1].OpenReceived)
		assert.Equal(t, agentapi.FromDirectory, a.Peers().Peers[0].Source)
		call.Reply(`{"data": 1}`)
		m.AwaitEnd(a.Client, call.DelegationID, protocol.StatusSuccess, "")
	})
	m.Run(t, "a file without apps is not published", func(t *testing.T, m *meshtest.Mesh) {
		m.Write("governance.yaml", withoutApp(withoutApp(whole, "a"), "b"))
		m.Governance.Reload()
		m.Governance.AwaitLog("the last directory stays in force")
		assert.Len(t, awaitFleet(t, m.Governance, "both still watch", allCurrent).Apps, 2)
		m.Write("governance.yaml", whole)
	})
	m.Run(t, "a sidecar starts while governance is down", func(t *testing.T, m *meshtest.Mesh) {
		m.Governance.Stop()
		a.Restart()
		require.Len(t, a.Peers().Peers, 1)
		assert.NotEqual(t, agentapi.WatchUp, a.Peers().Watch.State)
		m.Governance.Start()
	})
	m.Run(t, "removing an app ends what its peers hold for it", func(t *testing.T, m *meshtest.Mesh) {
		call := m.Hold(a.Client, meshtest.RequestTo("b", "work"))
		m.Write("governance.yaml", withoutApp(whole, "b"))
		m.Governance.Reload()
		m.AwaitEnd(a.Client, call.DelegationID, protocol.StatusFailed, protocol.CodeCancelled)
		meshtest.Eventually(t, "a has no peer, and b no watch", func() bool {
			return len(a.Peers().Peers) == 0 && b.Peers().Watch.State == agentapi.WatchDown
		})
	})
	m.Run(t, "an empty list removes the last app", func(t *testing.T, m *meshtest.Mesh) {
		m.Write("governance.yaml", strings.Replace(withoutApp(withoutApp(whole, "a"), "b"), "apps:", "apps: []", 1))
		m.Governance.Reload()
		awaitFleet(t, m.Governance, "no app is listed", func(fleet *ledger.Fleet) bool { return len(fleet.Apps) == 0 })
	})
}
