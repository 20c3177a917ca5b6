package cli

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/sqldb"
)

func TestBackupFindsTheStoreOfEitherConfig(t *testing.T) {
	dir := t.TempDir()
	backup := func(config string, args ...string) (string, error) {
		path := filepath.Join(dir, "imdp.yaml")
		require.NoError(t, os.WriteFile(path, []byte(config), 0o600))
		return runAlone(newBackupCommand(), "", append([]string{"--config", path}, args...)...)
	}
	open := func(path, owner string) *sqldb.DB {
		migrations := fstest.MapFS{"001_items.sql": {Data: []byte(`CREATE TABLE items (n BIGINT)`)}}
		db, err := sqldb.Open(t.Context(), sqldb.Options{Source: path, Owner: owner, Migrations: migrations})
		require.NoError(t, err)
		t.Cleanup(db.Close)
		return db
	}

	// The key files do not exist, since a backup does not need them.
	const sidecar = "app_id: planner\ngovernance: {keys: [file:absent]}\n"
	const governance = "policy: absent.yaml\napps: [{app_id: planner, keys: [file:absent]}]\n"
	for owner, config := range map[string]string{"planner": sidecar, "governance": governance} {
		running := open(filepath.Join(dir, owner+".db"), owner)
		target := filepath.Join(dir, owner+".backup")
		out, err := backup(config, target)
		require.NoError(t, err)
		assert.Contains(t, out, target)
		assert.Equal(t, running.Secret(), open(target, owner).Secret())

		out, err = backup(config, "-")
		require.NoError(t, err)
		assert.Regexp(t, "^SQLite format 3", out)
	}

	_, err := backup(sidecar)
	assert.ErrorContains(t, err, "give one new file")
	_, err = backup("capabilities: []\n", "-")
	assert.ErrorContains(t, err, "is not the config of a sidecar")
	t.Setenv("IMDP_STORE", "postgres://127.0.0.1:1/planner")
	_, err = backup(sidecar, "-")
	assert.ErrorContains(t, err, "use pg_dump")
}
