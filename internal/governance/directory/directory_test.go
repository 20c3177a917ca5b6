package directory

import (
	"database/sql"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

const (
	lease    = 2 * time.Second
	patience = silentLeases * lease
)

// replica is a Service, with what it has applied and reported.
type replica struct {
	*Service
	mu       sync.Mutex
	applied  []*protocol.Directory
	reported error
}

func openLedger(t *testing.T, source string) *ledger.Store {
	store, err := ledger.Open(t.Context(), sqldb.Options{Source: source, Owner: protocol.GovernanceID})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	return store
}

// startReplica starts a replica whose file lists the apps, which have spaces between them.
func startReplica(t *testing.T, store *ledger.Store, shared bool, apps string) *replica {
	r := &replica{}
	var err error
	r.Service, err = Open(t.Context(), Options{
		Ledger: store, Shared: shared, Lease: lease,
		Apply:  func(d *protocol.Directory) { r.locked(func() { r.applied = append(r.applied, d) }) },
		Report: func(err error) { r.locked(func() { r.reported = err }) },
	})
	require.NoError(t, err)
	t.Cleanup(r.Close)
	r.edit(apps)
	return r
}

func (r *replica) locked(fn func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fn()
}

func (r *replica) edit(ids string) {
	var apps []protocol.DirectoryApp
	for _, id := range strings.Fields(ids) {
		apps = append(apps, protocol.DirectoryApp{AppID: id, Labels: map[string]string{"x": "1", "y": "2", "z": "3"}})
	}
	r.SetFile(apps)
}

func (r *replica) current() (d *protocol.Directory) {
	r.locked(func() { d = r.applied[len(r.applied)-1] })
	return d
}

func (r *replica) apps() string {
	var ids []string
	for _, app := range r.current().Apps {
		ids = append(ids, app.AppID)
	}
	return strings.Join(ids, " ")
}

func (r *replica) problem() (err error) {
	r.locked(func() { err = r.reported })
	return err
}

// fixture is one SQLite ledger on a fake clock. Several replicas may share it, and find changes by polling.
type fixture struct {
	*testing.T
	path  string
	store *ledger.Store
}

func (f *fixture) alone(apps string) *replica { return startReplica(f.T, f.store, false, apps) }
func (f *fixture) among(apps string) *replica { return startReplica(f.T, f.store, true, apps) }

func (f *fixture) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// publications returns what the audit log says of each publication, without its version.
func (f *fixture) publications() (changes []string) {
	page, err := f.store.Audit(f.Context(), ledger.AuditQuery{Event: string(audit.EventDirectory), Limit: 100})
	require.NoError(f, err)
	for _, entry := range page.Entries {
		if text, ok := strings.CutPrefix(entry.Reason, "version "); ok {
			_, change, _ := strings.Cut(text, ": ")
			changes = append(changes, change)
		}
	}
	return changes
}

// exec changes the database behind the back of the replicas.
func (f *fixture) exec(statements string) {
	db, err := sql.Open("sqlite", "file:"+f.path+"?_pragma=busy_timeout(10000)")
	require.NoError(f, err)
	defer db.Close()
	_, err = db.Exec(statements)
	require.NoError(f, err)
}

func TestPublishing(t *testing.T) {
	for name, test := range map[string]func(*fixture){
		"each change is published once, with a higher version": func(f *fixture) {
			r := f.alone("a b")
			assert.Equal(f, time.Now().UnixMilli(), r.current().Version)
			r.edit("a b")
			r.edit("a c")
			assert.Equal(f, time.Now().UnixMilli()+1, r.current().Version)
			r.Close()
			assert.Equal(f, "a c", f.alone("a c").apps())
			assert.Equal(f, []string{"added a, b", "added c; removed b"}, f.publications())
		},
		"without replicas a rollback while governance was down applies at once": func(f *fixture) {
			r := f.alone("a")
			r.edit("a b")
			r.Close()
			assert.Equal(f, "a", f.alone("a").apps())
		},
		"a file with no list is never published": func(f *fixture) {
			r := f.alone("a b")
			r.edit("")
			f.pass(10 * patience)
			assert.Equal(f, "a b", r.apps())
			require.ErrorIs(f, r.problem(), errNoApps)
			r.edit("a")
			assert.Equal(f, "a", r.apps())
			assert.NoError(f, r.problem())
		},
		"an empty list removes every app at once": func(f *fixture) {
			r := f.alone("a b c d")
			r.SetFile(nil)
			r.SetFile([]protocol.DirectoryApp{})
			assert.Empty(f, r.apps())
			assert.NoError(f, r.problem())
		},
		"a first start needs no list": func(f *fixture) {
			r := f.alone("")
			require.NoError(f, r.problem())
			r.edit("a")
			assert.Equal(f, "a", r.apps())
		},
		"a removal outlives the replica that published it": func(f *fixture) {
			edited, forgotten := f.among("a b"), f.among("a b")
			edited.edit("a")
			edited.Close()
			f.pass(patience / 2)
			require.NoError(f, forgotten.problem())
			f.pass(3 * patience)
			require.ErrorIs(f, forgotten.problem(), errOvertaken)
			assert.Equal(f, "a", forgotten.apps())
		},
		"a file that removes most apps must last": func(f *fixture) {
			r := f.alone("a b c d e")
			r.edit("a")
			require.ErrorContains(f, r.problem(), "removes 4 of 5 apps")
			f.pass(lease / 2)
			r.edit("a b c d e")
			f.pass(patience)
			assert.Len(f, f.publications(), 1)
			r.edit("a")
			f.pass(lease + pollEvery)
			assert.Equal(f, "a", r.apps())
			assert.NoError(f, r.problem())
		},
		"a publication that fails is reported and tried again": func(f *fixture) {
			r := f.alone("a")
			f.exec(`ALTER TABLE directory_history RENAME TO hidden`)
			r.edit("a b")
			require.ErrorContains(f, r.problem(), "cannot be published")
			assert.Equal(f, "a", r.apps())
			f.exec(`ALTER TABLE hidden RENAME TO directory_history`)
			f.pass(2 * pollEvery)
			assert.Equal(f, "a b", r.apps())
			assert.NoError(f, r.problem())
		},
		"a replica that starts with a stale file follows the store": func(f *fixture) {
			fresh := f.among("a")
			fresh.edit("a b")
			stale := f.among("a")
			require.ErrorContains(f, stale.problem(), "is an earlier directory")
			f.pass(3 * patience)
			assert.Equal(f, "a b", stale.apps())
			stale.edit("a b")
			require.NoError(f, stale.problem())
			assert.Equal(f, []string{"added a", "added b"}, f.publications())
		},
		"a replica that sees two edits late does not undo the second": func(f *fixture) {
			quick, slow := f.among("a"), f.among("a")
			quick.edit("a b")
			quick.edit("a b c")
			f.pass(pollEvery)
			slow.edit("a b")
			f.pass(3 * patience)
			assert.Equal(f, []string{"added a", "added b", "added c"}, f.publications())
		},
		"a replica that starts with a new file publishes it at once": func(f *fixture) {
			old := f.among("a")
			assert.Equal(f, "a b", f.among("a b").apps())
			f.pass(3 * patience)
			assert.Equal(f, "a b", old.apps())
		},
		"a rollback by an edit applies at once": func(f *fixture) {
			one, other := f.among("a"), f.among("a")
			one.edit("a b")
			other.edit("a b")
			one.edit("a")
			assert.Equal(f, "a", one.apps())
			f.pass(3 * patience)
			assert.Equal(f, "a", other.apps())
		},
		"a rollback by a restart applies once the newer file has gone": func(f *fixture) {
			newer := f.among("a")
			newer.edit("a b")
			older := f.among("a")
			f.pass(patience)
			newer.Close()
			f.pass(patience - lease - pollEvery)
			assert.Equal(f, "a b", older.apps())
			f.pass(lease + 3*pollEvery)
			assert.Equal(f, "a", older.apps())
		},
		"an outage of the store does not count as silence": func(f *fixture) {
			f.among("a").edit("a b")
			stale := f.among("a")
			f.exec(`ALTER TABLE directory RENAME TO hidden`)
			f.pass(2 * patience)
			f.exec(`ALTER TABLE hidden RENAME TO directory`)
			f.pass(2 * patience)
			assert.Equal(f, "a b", stale.apps())
			assert.Len(f, f.publications(), 2)
		},
		"a store that is restored under a running replica gets the file again": func(f *fixture) {
			r := f.among("a")
			f.exec(`CREATE TABLE d AS SELECT * FROM directory; CREATE TABLE h AS SELECT * FROM directory_history`)
			r.edit("a b")
			handedOut := r.current().Version
			f.exec(`DELETE FROM directory; DELETE FROM directory_history;
				INSERT INTO directory SELECT * FROM d; INSERT INTO directory_history SELECT * FROM h`)
			f.pass(2 * pollEvery)
			assert.Greater(f, r.current().Version, handedOut)
			assert.Len(f, r.applied, 4, "the restored directory is never in force")
			assert.Equal(f, "a b", r.apps())
		},
		"a restore under a running replica does not bring back an app that was removed": func(f *fixture) {
			r := f.among("a")
			r.edit("a b")
			f.exec(`CREATE TABLE d AS SELECT * FROM directory`)
			r.edit("a")
			f.exec(`DELETE FROM directory; INSERT INTO directory SELECT * FROM d`)
			f.pass(2 * pollEvery)
			assert.Equal(f, "a", r.apps())
			assert.Equal(f, []string{"added a", "added b", "removed b", "removed b"}, f.publications())
		},
		"a sidecar that is ahead of a restored store causes one new version": func(f *fixture) {
			f.alone("a").Close()
			held := time.Now().UnixMilli() + 5
			f.pass(time.Minute)
			r := f.alone("a")
			for _, claimed := range []int64{held, held + 1, time.Now().UnixMilli() + 1, 1 << 62} {
				r.NoteHeld(claimed)
				f.pass(pollEvery)
			}
			assert.Greater(f, r.current().Version, held)
			assert.Equal(f, []string{"added a", "no app changed"}, f.publications())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "ledger.db")
				test(&fixture{T: t, path: path, store: openLedger(t, path)})
			})
		})
	}
}

func TestReplicasOnEachDatabaseAgree(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		source := newStore()
		first := openLedger(t, source)
		second := first
		if first.Shared() {
			second = openLedger(t, source)
		}
		one, other := startReplica(t, first, true, "a b"), startReplica(t, second, true, "a b")
		one.edit("a c")
		other.edit("a c")
		assert.Equal(t, "a c", other.apps())
		assert.Equal(t, one.current(), other.current())
		meshtest.Eventually(t, "the directory is confirmed", func() bool {
			head, err := second.DirectoryHead(t.Context())
			return err == nil && head.Confirmations > 0
		})
	})
}
