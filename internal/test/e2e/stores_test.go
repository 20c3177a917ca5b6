package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
)

func TestAStoreRefusesAnotherApp(t *testing.T) {
	onEachStoreWithPair(t, pairSpec{}, func(t *testing.T, m *pairMesh) {
		id := m.ask("echo")
		m.awaitSuccess(id)
		m.a.Kill()
		for _, n := range []*meshtest.Node{m.b.Replica(), m.Governance.Replica()} {
			n.Env = append(n.Env, "IMDP_STORE="+m.a.Store)
			n.Launch()
			assert.NotZero(t, n.Wait())
			assert.Contains(t, n.Log(), "belongs to a, not to "+n.ID)
		}
		m.a.Start()
		m.awaitSuccess(id)
	})
}

func TestASQLiteStoreRefusesASecondProcess(t *testing.T) {
	t.Parallel()
	m := startPair(t, pairSpec{})
	call := m.hold("work")
	for _, n := range []*meshtest.Node{m.b, m.Governance} {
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
	call.Succeed()
	m.awaitSuccess(call.DelegationID)
}

func TestStoresAreReadableByTheirOwnerAlone(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "made-by-imdp")
	names := []string{"1.db", "2.db", "3.db"}
	m := startPair(t, pairSpec{Spec: meshtest.Spec{NewStore: func() (path string) {
		path, names = filepath.Join(dir, names[0]), names[1:]
		return path
	}}})
	check := func() {
		m.awaitSuccess(m.ask("echo"))
		files, err := filepath.Glob(filepath.Join(dir, "*"))
		require.NoError(t, err)
		require.Contains(t, files, m.a.Store+"-wal")
		for _, file := range append(files, dir) {
			info, err := os.Stat(file)
			require.NoError(t, err)
			assert.Zero(t, info.Mode().Perm()&0o077, "%s is %s", file, info.Mode())
		}
	}
	check()

	// As when a crashed sidecar's volume is copied, or Kubernetes applies an fsGroup to it.
	m.a.Kill()
	for _, suffix := range []string{"", "-wal", "-shm"} {
		require.NoError(t, os.Chmod(m.a.Store+suffix, fs.FileMode(0o664)))
	}
	m.a.Start()
	check()
}
