package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
)

const identitiesGuide = "docs/guides/identities.md"

// keyChange follows the steps of the guide on a busy mesh.
type keyChange struct {
	*pairMesh
	awaitMore func()
}

// keygen makes the file keys/NAME.key, and returns how `identity` names it and its public key.
func (m keyChange) keygen(name string) (file, public string) {
	path := "keys/" + name + ".key"
	printed := runBlock(m.t, identitiesGuide, "Make an identity", 0, m.Dir, "KEY_FILE="+path)
	return "file:" + path, strings.TrimSpace(printed)
}

// step edits the config of each node, waits until the change has arrived everywhere, and lets more work go by.
func (m keyChange) step(from, to string, nodes ...*meshtest.Node) {
	m.t.Helper()
	for _, n := range nodes {
		m.editAndReload(n, from, to)
		if n == m.Governance {
			m.awaitCurrentDirectory()
		}
		m.awaitMore()
	}
}

func (m keyChange) awaitCurrentDirectory() {
	meshtest.Eventually(m.t, "each sidecar with an identity holds the current directory", func() bool {
		fleet := meshtest.Read[ledger.Fleet](m.Mesh, m.Governance.Client, "/v1/apps")
		return !slices.ContainsFunc(fleet.Apps, func(app ledger.FleetApp) bool {
			current := app.DirectoryVersion != nil && *app.DirectoryVersion == fleet.DirectoryVersion
			return !current && strings.Contains(filetest.Read(m.t, m.Node(app.AppID).Config), "identity:")
		})
	})
}

// moveToIdentity does steps 1 to 4 of the move from shared secrets, but leaves `peers` as it is.
func (m keyChange) moveToIdentity(n *meshtest.Node, governanceKey string) (file, public string) {
	file, public = m.keygen(n.ID)
	secret := fmt.Sprintf(`, keys: ["file:keys/%s--governance"]`, n.ID)
	m.step(secret+"}\n", fmt.Sprintf("%s, public_keys: [%s]}\nidentity: [%s]\n", secret, governanceKey, file), n)
	m.step(secret, fmt.Sprintf("%s, url: %q, public_keys: [%s]", secret, n.PublicURL, public), m.Governance)
	m.step(secret, "", n, m.Governance)
	return file, public
}

func (m keyChange) dropPeer(n, peer *meshtest.Node) {
	peers := fmt.Sprintf("peers:\n  - {app_id: %s, url: %q, keys: [\"file:keys/a--b\"]}\n", peer.ID, peer.PublicURL)
	m.step(peers, "", n)
}

// rotate replaces the identity of owner, whose public key is in the configs of listers. It returns the new public key.
func (m keyChange) rotate(owner *meshtest.Node, oldFile, oldPublic string, listers ...*meshtest.Node) string {
	newFile, newPublic := m.keygen(owner.ID + ".next")
	m.step(oldFile, oldFile+", "+newFile, owner)
	m.step(oldPublic, newPublic+", "+oldPublic, listers...)
	m.step(oldFile+", ", "", owner)
	m.step(", "+oldPublic, "", listers...)
	return newPublic
}

func TestAMeshMovesToIdentitiesAndRotatesThemUnderLoad(t *testing.T) {
	t.Parallel()
	m := keyChange{pairMesh: startPair(t, pairSpec{})}
	m.askWithin(3600, "work")
	throughout := m.NextCall()
	var stop func()
	m.awaitMore, stop = m.keepBusy(2)
	refusals := func() int {
		return strings.Count(m.a.Log()+m.b.Log()+m.Governance.Log(), "authentication failed")
	}

	governanceFile, governanceKey := m.keygen(protocol.GovernanceID)
	m.step("\napps:\n", "\nidentity: ["+governanceFile+"]\napps:\n", m.Governance)
	m.moveToIdentity(m.a, governanceKey)
	bFile, bKey := m.moveToIdentity(m.b, governanceKey)
	assert.Zero(t, refusals())
	m.dropPeer(m.b, m.a)
	signing := keysOf(m.a, "b")
	assert.True(t, signing[1].Signs && signing[1].PublicKey != nil, "a has found that b takes only the derived key")
	m.dropPeer(m.a, m.b)
	for _, n := range []*meshtest.Node{m.a, m.b, m.Governance} {
		require.NotContains(t, filetest.Read(t, n.Config), "--", "no shared secret is left")
	}

	beforeRotation := refusals()
	newBKey := m.rotate(m.b, bFile, bKey, m.Governance)
	newGovernanceKey := m.rotate(m.Governance, governanceFile, governanceKey, m.a, m.b)
	stop()
	throughout.Succeed()
	m.awaitSuccess(throughout.DelegationID)
	assert.Equal(t, beforeRotation, refusals())

	env := []string{
		"SIDECAR_CONFIG=" + m.b.Config,
		"GOVERNANCE_CONFIG=" + m.Governance.Config,
		"KEY_FILE=keys/b.next.key",
	}
	assert.Equal(t, newBKey+"\n", runBlock(t, identitiesGuide, "Make an identity", 1, m.Dir, env...))
	assert.Regexp(t, "(?m)^governance .* signs .* "+newBKey[:20]+" +"+newGovernanceKey[:20],
		runBlock(t, identitiesGuide, "See that a step has arrived", 0, m.Dir, env...))
	assert.Contains(t, runBlock(t, identitiesGuide, "See that a step has arrived", 1, m.Dir, env...), "current")

	// The old identity no longer works, and each party says which key is at fault.
	m.editAndReload(m.b, "b.next.key", "b.key")
	m.b.AwaitLog("peers sign for the public key " + newBKey)
	m.b.AwaitLog("does not list b with the public key " + bKey)
	m.Governance.AwaitLog("is listed with the public key " + newBKey)
	m.ask("echo")
	m.a.AwaitLog("its own identity is not " + newBKey)
}
