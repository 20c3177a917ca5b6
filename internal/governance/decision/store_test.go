package decision_test

import (
	"database/sql"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

// beside starts a server on SQLite, and opens its file a second time.
func beside(t *testing.T) (*server, *sql.DB) {
	s := newWorld(t, filepath.Join(t.TempDir(), "store.db"), testPolicy).start()
	db, err := sql.Open("sqlite", "file:"+s.source+"?_pragma=busy_timeout(10000)")
	require.NoError(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { db.Close() })
	return s, db
}

func TestAFailedCommitAcknowledgesAndLeavesNothing(t *testing.T) {
	s, db := beside(t)
	open, next := s.run(hop("a", "1", "b")), hop("a", "2", "b", forUser("u-1"))
	_, err := db.Exec(
		`CREATE TRIGGER full BEFORE UPDATE ON audit_head BEGIN SELECT raise(ABORT, 'the disk is full'); END`,
	)
	require.NoError(t, err)
	assert.Equal(t, http.StatusServiceUnavailable, s.post("a", protocol.TypeRequest, protocol.Marshal(next)).Status)
	_, err = s.service.Record(t.Context(), "a", []*protocol.Record{new(ended(open, 1))})
	assert.Error(t, err)

	_, err = db.Exec(`DROP TRIGGER full`)
	require.NoError(t, err)
	s.hasLeft(200)
	s.end(open, 5)
	s.allow(next)
	s.hasLeft(195)
	assert.Len(t, s.events("user_id=u-1"), 1)
	assert.EqualValues(t, 4, s.wholeChain())
}

func TestSweepsRepeatsAndDryRunsWriteNothing(t *testing.T) {
	s, db := beside(t)
	done, open := s.run(hop("a", "1", "b")), s.run(hop("a", "2", "b"))
	s.end(done, 1)
	version := func() (n int) {
		require.NoError(t, db.QueryRow(`PRAGMA data_version`).Scan(&n))
		return n
	}
	before := version()
	s.pass(time.Minute)
	s.service.Sweep(t.Context())
	s.run(open)
	s.end(done, 1)
	s.allow(hop("a", "3", "b", forUser("new"), dryRun))
	assert.Equal(t, before, version())
	s.end(open, 1)
	assert.NotEqual(t, before, version())
}
