package e2e

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/pagetest"
	"imdp/internal/test/kit/project"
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
	m := meshtest.New(t, meshtest.Spec{Identities: true, Apps: apps})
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
		assert.Contains(t, a.Peers().Watch.LastError, "401")
	})
	m.Run(t, "one entry adds it", func(t *testing.T, m *meshtest.Mesh) {
		m.Write("governance.yaml", whole)
		m.Governance.Reload()
		a.AwaitDirectory()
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
}

func TestTheDirectoryPageHolds(t *testing.T) {
	t.Parallel()
	pagetest.Follow(t, meshtest.Binary(t), filetest.Read(t, project.Path("docs/guides/directory.md")))
}
