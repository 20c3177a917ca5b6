package ledger

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
)

func TestFleetSumsUpTheProcessesOfEachApp(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s, err := Open(t.Context(), sqldb.Options{Source: newStore(), Owner: protocol.GovernanceID})
		require.NoError(t, err)
		defer s.Close()
		apps := []protocol.DirectoryApp{{AppID: "away"}, {AppID: "new"}, {AppID: "old"}, {AppID: "up"}}
		require.NoError(t, s.Update(s.Now, func(b *Batch) { b.PutDirectory(9, apps) }))
		past, future := s.Now().Add(-time.Hour).UnixMilli(), s.Now().Add(time.Hour).UnixMilli()
		require.NoError(t, s.NotePresence([]Presence{
			{AppID: "away", Process: "1", Version: "v1", DirectoryVersion: 1, HeardAt: past - 9, LiveUntil: past},
			{AppID: "away", Process: "2", Version: "v2", DirectoryVersion: NoDirectory, HeardAt: past, LiveUntil: past},
			{AppID: "old", HeardAt: past},
			{AppID: "up", Process: "gone", Version: "v0", DirectoryVersion: 1, HeardAt: past - 9, LiveUntil: past},
			{AppID: "up", Process: "1", Version: "v1", DirectoryVersion: 8, HeardAt: past, LiveUntil: future},
			{AppID: "up", Process: "2", Version: "v2", DirectoryVersion: 9, HeardAt: past + 1, LiveUntil: future},
		}))
		// Another replica stores an older sign of life later.
		require.NoError(t, s.NotePresence([]Presence{{AppID: "up", Process: "2", HeardAt: past - 1}}))

		heard, shared := time.UnixMilli(past).UTC(), []KeyPair{{}}
		want := &Fleet{DirectoryVersion: 9, Apps: []FleetApp{
			{DirectoryApp: apps[0], State: AppAway, Versions: []string{"v2"}, LastHeard: heard, SignsWith: shared},
			{DirectoryApp: apps[1], State: AppNeverSeen},
			{DirectoryApp: apps[2], State: AppNoWatch, LastHeard: heard},
			{
				DirectoryApp: apps[3], State: AppWatching, Processes: 2, Versions: []string{"v1", "v2"},
				LastHeard: heard.Add(time.Millisecond), DirectoryVersion: new(int64(8)), SignsWith: shared,
			},
		}}
		for _, rows := range []int{6, 4} {
			fleet, err := s.Fleet(t.Context())
			require.NoError(t, err)
			assert.Equal(t, want, fleet)
			ids, err := sqldb.Select(s.db.Read(t.Context()), sqldb.Column[string], `SELECT app_id FROM presence`)
			require.NoError(t, err)
			assert.Len(t, ids, rows)
			require.NoError(t, s.PrunePresence(s.Now()))
		}

		if !s.Shared() {
			plan, err := sqldb.Select(s.db.Read(t.Context()), func(row sqldb.Row) (step string, err error) {
				err = row.Scan(new(int), new(int), new(int), &step)
				return step, err
			}, `EXPLAIN QUERY PLAN `+countOpenWork)
			require.NoError(t, err)
			assert.Contains(t, plan[0], "delegations_open", "closed delegations must not be read")
		}
	})
}
