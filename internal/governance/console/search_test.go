package console_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// follow pages through a search to its end.
func follow[T any](t *testing.T, q ledger.Search, search func(ledger.Search) (ledger.Found[T], error)) (all []T) {
	for {
		found, err := search(q)
		require.NoError(t, err)
		require.LessOrEqual(t, len(found.Rows), q.Limit)
		all = append(all, found.Rows...)
		if found.Next == 0 {
			return all
		}
		q.Before = found.Next
	}
}

// The pages of a search must together hold exactly the rows that a plain filter finds.
func TestSearchesMissNothing(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		random := rand.New(rand.NewPCG(1, 2))
		var rows []*ledger.Delegation
		for i := range 120 {
			// The clock sometimes goes back, even across an hour. Skipped numbers stand in for a long log.
			s.advance(pick(random, 0, time.Second, -time.Second, 15*time.Minute))
			if i%25 == 24 {
				s.tamper(`UPDATE audit_head SET seq = seq + 9990`)
			}
			r := s.ask(request(pick(random, "y", "z"), protocol.ID(fmt.Sprint("d", i)), pick(random, "b", "c", "d"),
				pick(random, "work", "work", "secret"), pick(random, "", "u-1", "u-2")))
			status := pick(random, "", protocol.StatusSuccess, protocol.StatusFailed)
			if status != "" && r.CapabilityID == "work" {
				s.end(r, status, "", 1)
			}
			chain, err := s.store.Chain(t.Context(), r.AppID, r.DelegationID, 1)
			require.NoError(t, err)
			rows = slices.Insert(rows, 0, chain...)
		}
		for range 80 {
			q := ledger.Search{
				Limit: pick(random, 3, 50),
				Filter: ledger.Filter{
					Originator: pick(random, "", "", "y"),
					Delegate:   pick(random, "", "", "", "b", "none"),
					UserID:     pick(random, "", "", "u-1"),
					Until:      pick(random, time.Time{}, time.UnixMilli(pick(random, rows...).CreatedAt)),
				},
			}
			status := pick(random, "", protocol.StatusFailed, protocol.StatusRejected, protocol.StatusPending)
			var delegations, denials []int64
			for _, d := range rows {
				if q.Originator != "" && q.Originator != d.Originator || q.Delegate != "" && q.Delegate != d.Delegate ||
					q.UserID != "" && q.UserID != d.User.UserID ||
					!q.Until.IsZero() && d.CreatedAt >= q.Until.UnixMilli() {
					continue
				}
				if status == "" || status == d.Status {
					delegations = append(delegations, d.Seq)
				}
				if d.Decision == protocol.Deny {
					denials = append(denials, d.Seq)
				}
			}
			var gotDelegations, gotDenials []int64
			for _, d := range follow(t, q, func(q ledger.Search) (ledger.Found[*ledger.Delegation], error) {
				return s.store.Delegations(t.Context(), q, status, "")
			}) {
				gotDelegations = append(gotDelegations, d.Seq)
			}
			for _, e := range follow(t, q, func(q ledger.Search) (ledger.Found[audit.Entry], error) {
				return s.store.Denials(t.Context(), q, "")
			}) {
				gotDenials = append(gotDenials, e.Seq)
			}
			require.Equal(t, delegations, gotDelegations, "%+v %s", q, status)
			require.Equal(t, denials, gotDenials, "%+v", q)
		}
	})
}
