package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

func peersSeenBy(t *testing.T, n *meshtest.Node) *agentapi.Peers {
	peers, err := localclient.Get[agentapi.Peers](t.Context(), n.Client, "/v1/peers")
	require.NoError(t, err)
	return peers
}

// keysOf is n's keys for a party, which are none if it does not know the party.
func (r *rig) keysOf(n *meshtest.Node, party string) []agentapi.PeerKey {
	peers := peersSeenBy(r.t, n)
	for _, peer := range append(peers.Peers, peers.Governance) {
		if peer.AppID == party {
			return peer.Keys
		}
	}
	return nil
}

func (r *rig) awaitSigningKey(n *meshtest.Node, party, key string) {
	r.t.Helper()
	meshtest.Eventually(
		r.t,
		n.ID+" signs with the new key",
		func() bool { return r.keysOf(n, party)[0].Fingerprint == signing.Key(key).Fingerprint() },
	)
}

func (r *rig) allowed(capabilityID string) bool {
	answer, err := r.a.DryRun(r.t.Context(), meshtest.Request(capabilityID, `{}`))
	require.NoError(r.t, err)
	return answer.Allowed
}

// reloadWith edits a node's config, and returns once the node has reloaded.
func (r *rig) reloadWith(n *meshtest.Node, from, to string) {
	r.t.Helper()
	// A reload that is already reading the files may finish first, so it takes two.
	r.Edit(n.ID+".yaml", from, to)
	for range 2 {
		before := strings.Count(n.Log(), `"reloaded"`)
		n.Signal(syscall.SIGHUP)
		meshtest.Eventually(r.t, n.ID+" reloads", func() bool { return strings.Count(n.Log(), `"reloaded"`) > before })
	}
}

type fileEdit struct{ name, from, to string }

// overwrite edits a file where it is, as most editors do, and returns when it was last changed before.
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

// projectVolume lays out a mesh's files as Kubernetes mounts a ConfigMap: links through ..data to a folder of one version.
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
	for way, change := range map[string]func(*testing.T, *rig){
		"by a change of file": func(t *testing.T, r *rig) {
			for _, edit := range edits {
				edit.overwrite(t, r.Dir)
			}
		},
		"by SIGHUP": func(t *testing.T, r *rig) {
			for _, edit := range edits {
				// With its time put back, only the signal says that the file has changed.
				was := edit.overwrite(t, r.Dir)
				require.NoError(t, os.Chtimes(filepath.Join(r.Dir, edit.name), was, was))
			}
			for _, n := range []*meshtest.Node{r.a, r.b, r.Governance} {
				n.Signal(syscall.SIGHUP)
			}
		},
		"by a swapped symlink": func(t *testing.T, r *rig) {
			v1, v2, next := filepath.Join(r.Dir, "..v1"), filepath.Join(r.Dir, "..v2"), filepath.Join(r.Dir, "..data_tmp")
			require.NoError(t, os.CopyFS(v2, os.DirFS(v1)))
			for _, edit := range edits {
				edit.overwrite(t, v2)
			}
			require.NoError(t, os.Symlink("..v2", next))
			require.NoError(t, os.Rename(next, filepath.Join(r.Dir, "..data")))
			require.NoError(t, os.RemoveAll(v1))
		},
	} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, rigSpec{Spec: meshtest.Spec{
				Policy: strings.Replace(meshtest.AllowAll, `capabilities: ["*"]`, `capabilities: ["work"]`, 1),
				Apps:   []meshtest.App{{ID: "old", URL: "http://" + ports.Address(ports.Reserve(t, 1))}},
			}})
			if strings.Contains(way, "symlink") {
				projectVolume(t, r.Dir)
			}
			r.Start()
			underWay := r.hold("work")

			change(t, r)
			r.awaitSigningKey(r.a, "b", newKey)
			r.awaitSigningKey(r.b, "a", newKey)
			meshtest.Eventually(
				t,
				"the peer is renamed",
				func() bool { return r.keysOf(r.a, "new") != nil && r.keysOf(r.a, "old") == nil },
			)
			meshtest.Eventually(
				t,
				"the new capability is offered and allowed",
				func() bool { return r.allowed("toil") },
			)
			assert.False(t, r.allowed("work"))
			fresh := r.hold("toil")
			fresh.finish()
			// Its key, its capability and its rule have all gone since it began.
			underWay.finish()
			r.succeedsOnce(fresh.DelegationID, underWay.DelegationID)
		})
	}
}

func TestAReloadIsAllOrNothing(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigSpec{})
	r.Write("keys/next", strings.ToUpper(meshtest.Key("a", "b")))
	// Each has a fault in one place, and in another a change that would stop the delegation.
	r.Edit("b.manifest.yaml", "idempotent:", "idempotnet:")
	r.Edit("b.yaml", "keys/a--b", "keys/next")
	r.Edit("governance.yaml", "keys/a--governance", "keys/missing")
	r.Edit("governance.yaml", "keys/b--governance", "keys/next")
	r.awaitLog(r.b, "idempotnet")
	r.awaitLog(r.Governance, "keys/missing")
	for _, n := range []*meshtest.Node{r.b, r.Governance} {
		n.Signal(syscall.SIGHUP)
		assert.True(t, n.Ready())
	}
	r.succeedsOnce(r.ask("echo"))

	// A fix to the faulty file alone brings in the rest.
	r.Edit("b.manifest.yaml", "idempotnet:", "idempotent:")
	r.awaitSigningKey(r.b, "a", strings.ToUpper(meshtest.Key("a", "b")))
}

func TestWorkUnderWayKeepsItsTerms(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigSpec{offers: singleFile})
	running, notIdempotent := r.hold("single"), r.hold("work")
	queued := r.awaitTask(r.ask("single"), agentapi.TaskQueued)
	r.Edit("b.manifest.yaml", "capability_id: work", "capability_id: work\n    idempotent: true")
	r.Edit(
		"b.manifest.yaml",
		`context_type: output, schema_version: "1.0"`,
		`context_type: report, schema_version: "2.0", schema: {type: array}`,
	)
	r.reloadWith(r.b, "app_id: b", "app_id: b")
	r.Write("policy.yaml", "originators: []\n")
	r.reloadWith(r.Governance, "policy:", "policy:")
	require.False(t, r.allowed("single"))

	notIdempotent.breakOff()
	r.ends(notIdempotent.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)
	running.finish()
	r.nextCall().finish()
	for _, id := range []protocol.ID{running.DelegationID, queued} {
		assert.Equal(t, "output", r.ends(id, protocol.StatusSuccess, "", 1).Result.ContextType)
	}
}

func TestKeysRotateUnderLoadWithoutAFailure(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigSpec{})
	r.askWithin(3600, "work")
	throughout := r.nextCall()
	awaitMore, stop := r.keepBusy(4)
	for _, other := range []*meshtest.Node{r.b, r.Governance} {
		file, pair := "keys/a--"+other.ID, []*meshtest.Node{r.a, other}
		r.Write(file+".next", strings.ToUpper(meshtest.Key("a", other.ID)))
		old, next := `"file:`+file+`"`, `"file:`+file+`.next"`
		step := func(from, to string) {
			for _, n := range pair {
				r.reloadWith(n, "["+from+"]", "["+to+"]")
				awaitMore()
			}
		}
		step(old, old+", "+next)
		keys := r.keysOf(r.a, other.ID)
		require.Len(t, keys, 2)
		assert.True(t, keys[0].Signs && !keys[0].LastSent.IsZero())
		assert.Zero(t, keys[1].LastSent)
		assert.Zero(t, keys[1].LastReceived)

		step(old+", "+next, next+", "+old)
		// The old key can go: its times stand still while the new one's move on.
		meshtest.Eventually(t, "the old key is out of use", func() bool {
			before := r.keysOf(r.a, other.ID)
			awaitMore()
			keys = r.keysOf(r.a, other.ID)
			return keys[1] == before[1] && keys[0].LastSent.After(before[0].LastSent)
		})
		assert.False(t, keys[1].Signs)
		assert.Equal(t, other == r.b, keys[0].LastReceived.After(keys[1].LastReceived), "only a peer sends requests")

		step(next+", "+old, next)
		assert.True(
			t,
			slices.EqualFunc(
				keys[:1],
				r.keysOf(r.a, other.ID),
				func(a, b agentapi.PeerKey) bool { return a.Fingerprint == b.Fingerprint },
			),
		)
	}
	stop()
	throughout.finish()
	r.succeedsOnce(throughout.DelegationID)
	for _, n := range []*meshtest.Node{r.a, r.b, r.Governance} {
		assert.NotContains(t, n.Log(), "authentication failed")
	}
}
