package mcp_test

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// In offersPolicy, a may ask b to hold, and b may pass on leaf for a. In its own name, b may only ask for mine.
const offersPolicy = `originators:
  - app_id: a
    may_delegate:
      - {to: b, capabilities: [hold], context_types: [input]}
      - {to: c, via: [b], capabilities: [leaf], context_types: [input]}
  - app_id: b
    may_delegate: [{to: c, capabilities: [mine], context_types: [input]}]
`

func offered(m *meshtest.Mesh, to *localclient.Client) (ids []string) {
	for _, offer := range meshtest.Read[agentapi.Capabilities](m, to, "/v1/capabilities").Capabilities {
		ids = append(ids, offer.ID)
	}
	return ids
}

func awaitOffers(t *testing.T, m *meshtest.Mesh, to *localclient.Client, ids ...string) {
	t.Helper()
	meshtest.Eventually(t, "the list follows the policy", func() bool { return slices.Equal(offered(m, to), ids) })
}

func TestEachCallerIsOfferedWhatARuleCouldAllow(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Identities: true, Policy: offersPolicy, Apps: []meshtest.App{
		{ID: "a"}, meshtest.Offering("b", "hold"), meshtest.Offering("c", "leaf", "mine", "old.v1"),
	}})
	a, b := m.Node("a"), m.Node("b")
	task := m.Hold(a.Client, meshtest.RequestTo("b", "hold")).Client
	awaitOffers(t, m, a.Client, "hold")
	awaitOffers(t, m, b.Client, "mine")
	awaitOffers(t, m, task, "leaf")

	ofApp, ofTask := connect(t, overHTTP(b.Client), ""), connect(t, overHTTP(task), "")
	overLines := connect(t, overStdio(t, []string{"IMDP_URL=" + task.URL, "IMDP_TOKEN=" + task.Token}, "mcp"), "")
	assert.Equal(t, []string{"mine"}, ofApp.toolNames(t)[3:])
	for _, c := range []*client{ofTask, overLines} {
		assert.Equal(t, []string{"leaf"}, c.toolNames(t)[3:])
		for _, tool := range []string{"mine", "old_v1__" + protocol.Raw("old.v1/").SHA256()[:8]} {
			o := c.call(t, tool, `{"input":1}`)
			require.Equal(t, protocol.CodeGovernanceDenied, o.Error.Code, o.text)
			entries := m.AuditEntries(o.DelegationID, audit.EventRequest)
			require.Len(t, entries, 1)
			assert.Equal(t, protocol.ReasonNoRule, entries[0].ReasonCode)
		}
	}

	shown, err := exec.Command(meshtest.Binary(t), "capabilities", "--all", "--config", a.Config).CombinedOutput()
	require.NoError(t, err, "%s", shown)
	assert.Regexp(t, `(?s)hold +b .*Left out:.*leaf +c +NO_RULE +no rule of a allows it`, string(shown))

	m.Edit("policy.yaml", "[leaf]", "[leaf, mine]")
	m.Governance.Reload()
	for _, c := range []*client{ofTask, overLines} {
		meshtest.Receive(t, "the notice of change", c.changed)
		assert.Equal(t, []string{"leaf", "mine"}, c.toolNames(t)[3:])
	}
	assert.Empty(t, ofApp.changed, "the app's own list is as it was")

	m.Governance.Kill()
	a.Restart()
	assert.Equal(t, []string{"hold"}, offered(m, a.Client), "the rules are stored")
}
