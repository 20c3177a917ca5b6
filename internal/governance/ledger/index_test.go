package ledger

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

var logStart = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// fillLog appends entries with common and rare values, in batches that are a second apart. The clock sometimes goes
// back. No entry of the originator a has the delegate a.
func fillLog(t testing.TB, s *Store, count int) {
	random := rand.New(rand.NewPCG(1, 2))
	const batch = 500
	for first := 0; first < count; first += batch {
		now := logStart.Add(time.Duration(first/batch-pick(random, 0, 0, 0, 9)) * time.Second)
		require.NoError(t, s.Update(func() time.Time { return now }, func(b *Batch) {
			for n := first; n < min(first+batch, count); n++ {
				e := audit.Entry{
					Event:        pick(random, audit.EventRequest, audit.EventRecord),
					Signer:       fmt.Sprint("app-", random.IntN(50)),
					DelegationID: protocol.ID(fmt.Sprint("d", n/3)),
					Originator:   pick(random, "a", "b"),
					CapabilityID: fmt.Sprint("work-", random.IntN(1+random.IntN(300))),
					Outcome:      pick(random, "ALLOW", "SUCCESS"),
					User:         audit.User{UserHash: b.User(pick(random, "", "u-1", "u-2")).UserHash},
				}
				e.Delegate = map[string]string{"a": "b", "b": "a"}[e.Originator]
				if random.IntN(10) == 0 {
					e.ParentID = e.DelegationID
					e.DelegationID += "~a~b"
				}
				if random.IntN(400) == 0 {
					e.ReasonCode = pick(random, protocol.ReasonCodes[:2]...)
				}
				b.Append(e)
			}
		}))
	}
}

// openIndexed opens a ledger of count entries, and waits until it has indexed them by itself.
func openIndexed(t testing.TB, source string, count int) *Store {
	s, err := Open(t.Context(), sqldb.Options{Source: source, Owner: protocol.GovernanceID})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	fillLog(t, s, count)
	require.Eventually(t, func() bool {
		blocks, _ := s.indexedBlocks(t.Context())
		return blocks == int64(count/blockSize)
	}, time.Minute, 5*time.Millisecond)
	return s
}

// matches is the meaning of a query, without SQL or the index.
func (q AuditQuery) matches(e audit.Entry) bool {
	is := func(wanted, value string) bool { return wanted == "" || wanted == value }
	at, _ := time.Parse(time.RFC3339, e.Time)
	id, wantedID := string(e.DelegationID), string(q.DelegationID)
	return is(q.Originator, e.Originator) && is(q.Delegate, e.Delegate) && is(q.CapabilityID, e.CapabilityID) &&
		is(q.UserID, e.UserID) && is(q.Signer, e.Signer) && is(q.Event, string(e.Event)) && is(q.Outcome, e.Outcome) &&
		(is(wantedID, id) || strings.HasPrefix(id, wantedID+"~")) &&
		!at.Before(q.Since) && (q.Until.IsZero() || at.Before(q.Until))
}

func TestTheIndexMissesNothing(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		const count = 2*blockSize + 700
		s := openIndexed(t, newStore(), count)
		all, err := s.Audit(t.Context(), AuditQuery{Limit: count})
		require.NoError(t, err)
		require.Len(t, all.Entries, count)

		random := rand.New(rand.NewPCG(3, 4))
		for range 150 {
			// A query is made from an entry, often one at the edge of a block, and so it usually has a match.
			e := all.Entries[pick(random, random.IntN(count), random.IntN(count), blockSize-2+random.IntN(3), count-1)]
			some := func(value string) string { return pick(random, "", "", value) }
			moment := func() time.Time {
				return pick(random, time.Time{}, time.Time{}, logStart.Add(time.Duration(random.IntN(18))*time.Second))
			}
			q := AuditQuery{
				Filter: Filter{
					Originator: some(e.Originator), Delegate: some("a"), UserID: some(pick(random, e.UserID, "nobody")),
					Since: moment(), Until: moment(),
				},
				Event: some(string(e.Event)), Outcome: some(e.Outcome), Limit: pick[int64](random, 7, 1000),
			}
			switch random.IntN(3) {
			case 0:
				q.Signer = e.Signer
			case 1:
				q.CapabilityID = e.CapabilityID
			default:
				q.DelegationID = pick(random, e.DelegationID, e.DelegationID.Root())
			}
			var want, got, wantDenials []int64
			for _, e := range all.Entries {
				if q.matches(e) {
					want = append(want, e.Seq)
				}
				if e.ReasonCode != "" && (AuditQuery{Filter: q.Filter}).matches(e) {
					wantDenials = slices.Insert(wantDenials, 0, e.Seq)
				}
			}
			for more := true; more; more = q.After != 0 {
				page, err := s.Audit(t.Context(), q)
				require.NoError(t, err)
				require.True(t, page.Next == 0 || len(page.Entries) == int(q.Limit), "only the last page is short")
				got = append(got, seqsOf(page.Entries)...)
				q.After = page.Next
			}
			require.Equal(t, want, got, "%+v", q)
			denials, err := s.Denials(t.Context(), Search{Filter: q.Filter, Limit: count}, "")
			require.NoError(t, err)
			require.Equal(t, wantDenials, seqsOf(denials.Rows), "%+v", q)
		}

		// Both values are in every block, but never in one entry.
		var read []span
		never := lookup{Filter: Filter{Originator: "a", Delegate: "a"}, seqs: span{1, count}, order: oldestFirst}
		require.NoError(t, s.eachSpan(t.Context(), never, func(within span) (bool, error) {
			read = append(read, within)
			return true, nil
		}))
		assert.Equal(t, []span{{2 * blockSize, count}}, read, "only the entries after the last block are read")
	})
}

func seqsOf(entries []audit.Entry) (seqs []int64) {
	for _, e := range entries {
		seqs = append(seqs, e.Seq)
	}
	return seqs
}

func FuzzBucket(f *testing.F) {
	f.Add(appendPostings(nil, 7, []uint16{1, 4095}), uint16(9))
	f.Fuzz(func(t *testing.T, rest []byte, position uint16) {
		position %= blockSize
		set := wholeBlock()
		set.keep(append(appendPostings(nil, 7, []uint16{position}), rest...), 7)
		require.NotZero(t, set[position/64]&(1<<(position%64)), "nothing later in a bucket hides an entry")
	})
}

// BenchmarkIndex measures searches that match nothing, with the longest tail, and what it costs to index one entry.
func BenchmarkIndex(b *testing.B) {
	b.Run("sqlite", func(b *testing.B) { benchmarkIndex(b, filepath.Join(b.TempDir(), "store.db")) })
	b.Run("postgres", func(b *testing.B) { benchmarkIndex(b, dbtest.StartPostgres(b).NewDatabase(b)) })
}

func benchmarkIndex(b *testing.B, source string) {
	s := openIndexed(b, source, 245*blockSize-1)
	for name, q := range map[string]AuditQuery{
		"id":   {DelegationID: "none"},
		"time": {Filter: Filter{Since: logStart.Add(999_500 * time.Millisecond), Until: logStart.Add(1000 * time.Second)}},
		"pair": {Filter: Filter{Originator: "a", Delegate: "a"}},
		"everything": {
			Filter: Filter{Originator: "a", Delegate: "a", CapabilityID: "work-0", UserID: "u-1"},
			Signer: "app-1", Event: "RECORD", Outcome: "ALLOW", DelegationID: "d9",
		},
	} {
		b.Run(name, func(b *testing.B) {
			q.Limit = 100
			for b.Loop() {
				page, err := s.Audit(b.Context(), q)
				require.NoError(b, err)
				require.Empty(b, page.Entries)
			}
		})
	}
	b.Run("indexing", func(b *testing.B) {
		for b.Loop() {
			_, err := s.summarise(b.Context(), 100)
			require.NoError(b, err)
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N*blockSize), "ns/entry")
	})
}
