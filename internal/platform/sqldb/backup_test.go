package sqldb

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fileNames(t *testing.T, folder string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestABackupOfABusyStoreIsConsistent(t *testing.T) {
	source := filepath.Join(t.TempDir(), "a?b#c%.db")
	db := open(t, source, version1)
	defer db.Close()
	insertPair := func(n int) error {
		return db.Tx(func(tx Tx) error {
			tx.Queue(`INSERT INTO items (n, data) VALUES (?, zeroblob(20000))`, n)
			tx.Queue(`INSERT INTO items (n) VALUES (?)`, -n)
			return nil
		})
	}
	require.NoError(t, insertPair(1))
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for n := 2; n < 1000 && ctx.Err() == nil; n++ {
			assert.NoError(t, insertPair(n))
		}
	})

	committed := len(numbers(t, db))
	folder := t.TempDir()
	file, streamed := filepath.Join(folder, "it's a copy?"), filepath.Join(t.TempDir(), "streamed")
	require.NoError(t, Backup(t.Context(), source, file))
	assert.Equal(t, []string{"it's a copy?"}, fileNames(t, folder))
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(ownerOnly), info.Mode())

	var stream bytes.Buffer
	require.NoError(t, BackupTo(t.Context(), source, &stream))
	require.NoError(t, os.WriteFile(streamed, stream.Bytes(), ownerOnly))
	assert.Len(t, fileNames(t, filepath.Dir(source)), 4, "the store, its two journals and its lock")

	for _, path := range []string{file, streamed} {
		restored := open(t, path, version1)
		defer restored.Close()
		assert.Equal(t, db.Secret(), restored.Secret())
		stored := numbers(t, restored)
		require.GreaterOrEqual(t, len(stored), committed)
		assert.Equal(t, -stored[0], stored[len(stored)-1], "no transaction is half there")
	}
}

func TestABackupThatFailsChangesNoFile(t *testing.T) {
	folder := t.TempDir()
	t.Chdir(folder)
	open(t, "store.db", version1).Close()
	require.NoError(t, os.WriteFile("notes", []byte("not a store"), ownerOnly))
	require.NoError(t, os.Symlink("absent", "dangling"))
	require.NoError(t, os.Symlink(folder, "alias"))
	before := fileNames(t, folder)

	for _, c := range []struct{ source, target, want string }{
		{"store.db", "notes", "exists already"},
		{"store.db", "dangling", "exists already"},
		{"store.db", folder, "exists already"},
		{"store.db", "store.db", "the store's own files"},
		{"store.db", "alias/store.db-wal", "the store's own files"},
		{"store.db", "absent/copy", "cannot use the folder"},
		{"absent.db", "copy", "cannot find the store"},
		{"notes", "copy", "as an imdp store"},
		{"postgres://user:hunter2@127.0.0.1:1/db", "copy", "use pg_dump"},
	} {
		err := Backup(t.Context(), c.source, c.target)
		require.ErrorContains(t, err, c.want, "%+v", c)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, Backup(cancelled, "store.db", "copy"), context.Canceled)

	assert.Equal(t, before, fileNames(t, folder))
	notes, err := os.ReadFile("notes")
	require.NoError(t, err)
	assert.Equal(t, "not a store", string(notes))
}
