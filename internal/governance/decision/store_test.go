package decision_test

import (
	"database/sql"
	"net/http"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// startWithSecondConnection starts a server on SQLite, and opens its file a second time.
func startWithSecondConnection(t *testing.T) (*server, *sql.DB) {
	s := newWorld(t, filepath.Join(t.TempDir(), "store.db"), testPolicy).start()
	db, err := sql.Open("sqlite", "file:"+s.source+"?_pragma=busy_timeout(10000)")
	require.NoError(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { db.Close() })
	return s, db
}

func firstReleaseIsShutOut(t *testing.T, db *sql.DB) bool {
	var heads int
	require.NoError(t, db.QueryRow(`SELECT count(*) FROM audit_head`).Scan(&heads))
	return heads == 0
}

func TestAFailedCommitAcknowledgesAndLeavesNothing(t *testing.T) {
	s, db := startWithSecondConnection(t)
	open, next := s.run(hop("a", "1", "b")), hop("a", "2", "b", forUser("u-1"))
	_, err := db.Exec(
		`CREATE TRIGGER full BEFORE UPDATE ON audit_head BEGIN SELECT raise(ABORT, 'the disk is full'); END`)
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
	s, db := startWithSecondConnection(t)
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

func TestAPanicFailsOnlyItsOwnItem(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		// Load never gives a window of no length. The rate check divides by it.
		broken := loadPolicy(t, testPolicy)
		broken.Originator("a").Rate = &policy.Rate{Delegations: 1}
		root := s.run(hop("a", "r", "b"))
		s.service.SetPolicy(broken)

		child := hop("a", "r~a~b~1", "c")
		rulings := s.batch("b", hop("b", "1", "c"), child, asVerify(root))
		assert.Equal(t, protocol.Allow, rulings[0].Decision.Decision)
		assert.Equal(t, protocol.CodeUnavailable, rulings[1].Error.Code)
		assert.Equal(t, protocol.Allow, rulings[2].Decision.Decision)
		assert.Equal(t, http.StatusServiceUnavailable,
			s.post("b", protocol.TypeRequest, protocol.Marshal(child)).Status)
		assert.Contains(t, s.log.text(), "divide by zero")
		assert.EqualValues(t, 3, s.wholeChain())
	})
}

func TestUsageWithManyGroupsIsPaged(t *testing.T) {
	s, db := startWithSecondConnection(t)
	s.allow(hop("a", "1", "b"))
	const more = 12_000
	_, err := db.Exec(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
		INSERT INTO usage (user_hash, hour, originator, delegate, capability_id, sender, first_seq, last_seq,
			delegations, allowed, denied, success, partial, failed, timeout, rejected, expired,
			reserved, reported, assumed)
		SELECT user_hash, hour, originator, delegate, 'c' || i, sender,
			1, 1, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0 FROM usage, n`, more)
	require.NoError(t, err)

	var keys []string
	var sizes []int
	for after := ""; len(sizes) == 0 || after != ""; {
		page := s.usage("by=capability&after=" + after)
		assert.EqualValues(t, more+1, page.Total.Delegations)
		for _, group := range page.Groups {
			keys = append(keys, group.Key)
		}
		sizes = append(sizes, len(page.Groups))
		after = page.Next
	}
	assert.Equal(t, []int{5000, 5000, 2001}, sizes)
	assert.True(t, slices.IsSorted(keys))
	assert.Len(t, slices.Compact(keys), more+1)
}
