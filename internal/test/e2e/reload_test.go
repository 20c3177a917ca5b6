package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

// keysOf returns the keys that n has for a party. It returns nil if n does not know the party.
func keysOf(n *meshtest.Node, party string) []agentapi.PeerKey {
	peers := n.Peers()
	for _, peer := range append(peers.Peers, peers.Governance) {
		if peer.AppID == party {
			return peer.Keys
		}
	}
	return nil
}

func (m *pairMesh) awaitSigningKey(n *meshtest.Node, party, key string) {
	m.t.Helper()
	meshtest.Eventually(m.t, n.ID+" signs with the new key", func() bool {
		return keysOf(n, party)[0].Fingerprint == signing.Key(key).Fingerprint()
	})
}

func (m *pairMesh) allowed(capabilityID string) bool {
	answer, err := m.a.DryRun(m.t.Context(), meshtest.Request(capabilityID, `{}`))
	require.NoError(m.t, err)
	return answer.Allowed
}

type fileEdit struct{ name, from, to string }

// overwrite edits a file in place, as most editors do. It returns the previous modification time.
func (e fileEdit) overwrite(t *testing.T, dir string) time.Time {
	path := filepath.Join(dir, e.name)
	info, err := os.Stat(path)
	require.NoError(t, err)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Contains(t, string(content), e.from)
	require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(content), e.from, e.to)), 0o600))
	return info.ModTime()
}

// projectVolume lays out a mesh's files as Kubernetes mounts a ConfigMap. Each file is a link through ..data, which
// is a link to the folder of the current version.
func projectVolume(t *testing.T, dir string) {
	require.NoError(t, os.Mkdir(filepath.Join(dir, "..v1"), 0o700))
	require.NoError(t, os.Symlink("..v1", filepath.Join(dir, "..data")))
	files, err := filepath.Glob(filepath.Join(dir, "*.yaml"))
	require.NoError(t, err)
	for _, file := range append(files, filepath.Join(dir, "keys")) {
		require.NoError(t, os.Rename(file, filepath.Join(dir, "..v1", filepath.Base(file))))
		require.NoError(t, os.Symlink(filepath.Join("..data", filepath.Base(file)), file))
	}
}

func TestPeersKeysManifestAndPolicyReload(t *testing.T) {
	t.Parallel()
	oldKey := meshtest.Key("a", "b")
	newKey := strings.ToUpper(oldKey)
	// No edit changes the length of its file.
	edits := []fileEdit{
		{"a.yaml", "app_id: old,", "app_id: new,"}, {"keys/a--b", oldKey, newKey},
		{"b.manifest.yaml", "capability_id: work", "capability_id: toil"}, {"policy.yaml", `["work"]`, `["toil"]`},
	}
	for way, change := range map[string]func(*testing.T, *pairMesh){
		"by a change of file": func(t *testing.T, m *pairMesh) {
			for _, edit := range edits {
				edit.overwrite(t, m.Dir)
			}
		},
		"by SIGHUP": func(t *testing.T, m *pairMesh) {
			for _, edit := range edits {
				// The modification time is restored, so only the signal can cause the reload.
				was := edit.overwrite(t, m.Dir)
				require.NoError(t, os.Chtimes(filepath.Join(m.Dir, edit.name), was, was))
			}
			for _, n := range []*meshtest.Node{m.a, m.b, m.Governance} {
				n.Signal(syscall.SIGHUP)
			}
		},
		"by a swapped symlink": func(t *testing.T, m *pairMesh) {
			v1, v2 := filepath.Join(m.Dir, "..v1"), filepath.Join(m.Dir, "..v2")
			next := filepath.Join(m.Dir, "..data_tmp")
			require.NoError(t, os.CopyFS(v2, os.DirFS(v1)))
			for _, edit := range edits {
				edit.overwrite(t, v2)
			}
			require.NoError(t, os.Symlink("..v2", next))
			require.NoError(t, os.Rename(next, filepath.Join(m.Dir, "..data")))
			require.NoError(t, os.RemoveAll(v1))
		},
	} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			m := newPair(t, pairSpec{Spec: meshtest.Spec{
				Policy: strings.Replace(meshtest.AllowAll, `capabilities: ["*"]`, `capabilities: ["work"]`, 1),
				Apps:   []meshtest.App{{ID: "old", URL: "http://" + ports.Address(ports.Reserve(t, 1))}},
			}})
			if strings.Contains(way, "symlink") {
				projectVolume(t, m.Dir)
			}
			m.Start()
			inFlight := m.hold("work")

			change(t, m)
			m.awaitSigningKey(m.a, "b", newKey)
			m.awaitSigningKey(m.b, "a", newKey)
			meshtest.Eventually(t, "the peer is renamed", func() bool {
				return keysOf(m.a, "new") != nil && keysOf(m.a, "old") == nil
			})
			meshtest.Eventually(t, "the new capability is offered and allowed", func() bool {
				return m.allowed("toil")
			})
			assert.False(t, m.allowed("work"))
			fresh := m.hold("toil")
			fresh.Succeed()
			// The key, the capability and the rule of this delegation have all been removed since it began.
			inFlight.Succeed()
			m.awaitSuccess(fresh.DelegationID, inFlight.DelegationID)
		})
	}
}

func TestAReloadIsAllOrNothing(t *testing.T) {
	t.Parallel()
	m := startPair(t, pairSpec{})
	m.Write("keys/next", strings.ToUpper(meshtest.Key("a", "b")))
	// Each daemon gets one invalid edit, and one valid edit that would stop the delegation if it were applied.
	m.Edit("b.manifest.yaml", "idempotent:", "idempotnet:")
	m.Edit("b.yaml", "keys/a--b", "keys/next")
	m.Edit("governance.yaml", "keys/a--governance", "keys/missing")
	m.Edit("governance.yaml", "keys/b--governance", "keys/next")
	m.b.AwaitLog("idempotnet")
	m.Governance.AwaitLog("keys/missing")
	for _, n := range []*meshtest.Node{m.b, m.Governance} {
		n.Signal(syscall.SIGHUP)
		assert.True(t, n.Ready())
	}
	m.awaitSuccess(m.ask("echo"))

	// When only the invalid file is fixed, the other edit is applied too.
	m.Edit("b.manifest.yaml", "idempotnet:", "idempotent:")
	m.awaitSigningKey(m.b, "a", strings.ToUpper(meshtest.Key("a", "b")))
}

func TestWorkUnderWayKeepsItsTerms(t *testing.T) {
	t.Parallel()
	m := startPair(t, pairSpec{offers: oneAtATime})
	running, notIdempotent := m.hold("single"), m.hold("work")
	queued := m.b.AwaitTask(m.ask("single"), agentapi.TaskQueued)
	m.Edit("b.manifest.yaml", "capability_id: work", "capability_id: work\n    idempotent: true")
	m.Edit("b.manifest.yaml", `context_type: output, schema_version: "1.0"`,
		`context_type: report, schema_version: "2.0", schema: {type: array}`)
	m.b.Reload()
	m.Write("policy.yaml", "originators: []\n")
	m.Governance.Reload()
	require.False(t, m.allowed("single"))

	notIdempotent.Disconnect()
	m.awaitEnd(notIdempotent.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)
	running.Succeed()
	m.NextCall().Succeed()
	for _, id := range []protocol.ID{running.DelegationID, queued} {
		assert.Equal(t, "output", m.awaitEnd(id, protocol.StatusSuccess, "", 1).Result.ContextType)
	}
}
