package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestAStoreRefusesAnotherApp(t *testing.T) {
	onEachStore(t, rigSpec{}, func(t *testing.T, r *rig) {
		id := r.ask("echo")
		r.succeedsOnce(id)
		r.a.Kill()
		for _, n := range []*meshtest.Node{r.b.Replica(), r.Governance.Replica()} {
			n.Env = append(n.Env, "IMDP_STORE="+r.a.Store)
			n.Launch()
			assert.NotZero(t, n.Wait())
			assert.Contains(t, n.Log(), "belongs to a, not to "+n.ID)
		}
		r.a.Start()
		r.succeedsOnce(id)
	})
}

func TestASQLiteStoreRefusesASecondProcess(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigSpec{})
	call := r.hold("work")
	for _, n := range []*meshtest.Node{r.b, r.Governance} {
		link := filepath.Join(t.TempDir(), "another-name.db")
		require.NoError(t, os.Symlink(n.Store, link))
		for _, name := range []string{n.Store, link} {
			second := n.Replica()
			second.Env = append(second.Env, "IMDP_STORE="+name)
			second.Launch()
			assert.NotZero(t, second.Wait())
			assert.Contains(t, second.Log(), "another process is using it")
		}
	}
	call.finish()
	r.succeedsOnce(call.DelegationID)
}

func TestStoresAreReadableByTheirOwnerAlone(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "made-by-imdp")
	names := []string{"1.db", "2.db", "3.db"}
	r := startRig(t, rigSpec{Spec: meshtest.Spec{NewStore: func() (path string) {
		path, names = filepath.Join(dir, names[0]), names[1:]
		return path
	}}})
	check := func() {
		r.succeedsOnce(r.ask("echo"))
		files, err := filepath.Glob(filepath.Join(dir, "*"))
		require.NoError(t, err)
		require.Contains(t, files, r.a.Store+"-wal")
		for _, file := range append(files, dir) {
			info, err := os.Stat(file)
			require.NoError(t, err)
			assert.Zero(t, info.Mode().Perm()&0o077, "%s is %s", file, info.Mode())
		}
	}
	check()

	// As when a crashed sidecar's volume is copied, or Kubernetes applies an fsGroup to it.
	r.a.Kill()
	for _, suffix := range []string{"", "-wal", "-shm"} {
		require.NoError(t, os.Chmod(r.a.Store+suffix, fs.FileMode(0o664)))
	}
	r.a.Start()
	check()
}

func TestRetentionStopsTheFileGrowing(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigSpec{aConfig: "retention: 1s", bConfig: "retention: 1s"})
	const size, total, window = 32 << 10, 96, 24
	r.askWithin(3600, "work")
	open := r.detach(r.nextCall())
	input, first := textOfSize(size), protocol.ID("")
	for i := range total {
		// The load is held to what a second of retention keeps, so that the bound holds on any machine.
		meshtest.Eventually(t, "old delegations are deleted", func() bool {
			page, err := localclient.Get[agentapi.DelegationPage](t.Context(), r.a.Client, "/v1/delegations?limit=100")
			require.NoError(t, err)
			return len(page.Delegations) < window
		})
		d, err := r.a.Delegate(
			t.Context(),
			meshtest.Request("echo", input),
			localclient.Options{Wait: meshtest.Patience},
		)
		require.NoError(t, err)
		if require.Equal(t, protocol.StatusSuccess, d.Status); i == 0 {
			first = d.DelegationID
		}
	}
	_, err := r.a.Get(t.Context(), first, 0)
	refusedWith(t, err, protocol.CodeNotFound, "retention")
	meshtest.Eventually(t, "only the open task is left", func() bool { return len(r.b.Tasks()) == 1 })
	r.post(open, r.b)

	for _, n := range []*meshtest.Node{r.b, r.a} {
		// A stop moves the journal into the file, which never shrinks, so its size is the most that it has held.
		n.Signal(syscall.SIGTERM)
		require.Zero(t, n.Wait())
		info, err := os.Stat(n.Store)
		require.NoError(t, err)
		assert.Less(t, info.Size(), int64(2*window*size), "%s took in %d bytes", n.ID, total*size)
		assert.NoFileExists(t, n.Store+"-wal")
	}
}

func TestAMessageOwedPastRetentionIsGivenUpAloud(t *testing.T) {
	onEachStore(t, rigSpec{aConfig: "retention: 1s", bConfig: "retention: 1s"}, func(t *testing.T, r *rig) {
		r.block("a", protocol.PathResult)
		r.block("b", protocol.PathCancel)
		r.block(protocol.GovernanceID, protocol.PathRecord)
		id := r.askWithin(5, "echo")
		for kind, n := range map[protocol.MessageType]*meshtest.Node{protocol.TypeDelegateResult: r.b, protocol.TypeCancel: r.a, protocol.TypeRecord: r.a} {
			meshtest.Eventually(t, string(kind)+" is given up", func() bool {
				return strings.Contains(n.Scrape(), `imdp_abandoned_total{kind="`+string(kind)+`"} 1`)
			})
			r.awaitLog(n, `"delegation_id":"`+string(id)+`","kind":"`+string(kind)+`"`)
		}
		r.awaitRest()
		assert.Equal(t, 1, r.started(id))
	})
}
