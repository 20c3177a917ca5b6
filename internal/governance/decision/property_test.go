package decision_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/seeded"
)

func init() { seeded.Checks(25) }

// check runs a property on one store. On PostgreSQL,
// two replicas share the store. Each run gets a number, from which to make names of its own.
func check(t *testing.T, rules string, property func(t *rapid.T, replicas []*server, run int)) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		w := newWorld(t, newStore(), rules)
		replicas, run := []*server{w.start()}, 0
		if strings.HasPrefix(w.source, "postgres") {
			replicas = append(replicas, w.start())
		}
		rapid.Check(t, func(t *rapid.T) {
			run++
			property(t, replicas, run)
		})
	})
}

func decide(t *rapid.T, s *server, signer string, r *protocol.Request) bool {
	require.Nil(t, r.Validate(r.MessageType))
	rulings, err := s.service.Decide(t.Context(), signer, []*protocol.Request{r})
	require.NoError(t, err)
	return rulings[0].Decision != nil && rulings[0].Decision.Decision == protocol.Allow
}

const anyone = `
originators:
  - app_id: "*"
    budget: {tokens: 400, per: 1h, default_max_tokens: 1}
    may_delegate: [{to: "*", capabilities: ["*"], context_types: ["*"]}]
`

// modelled is a simple model of a delegation, against which the ledger is checked.
type modelled struct {
	request                                     *protocol.Request
	known, allowed, verified, recorded, reports bool
	parent                                      *modelled
	at                                          time.Time
	reported                                    int64
}

func (m *modelled) open(now time.Time) bool {
	expired := now.Sub(m.at) >= 180*time.Second || m.parent != nil && now.Sub(m.parent.at) >= 180*time.Second
	return m.allowed && !m.recorded && !expired
}

func (m *modelled) tokens(now time.Time) (c ledger.Counts) {
	switch {
	case m.reports:
		c.Reported = m.reported
	case m.open(now):
		c.Reserved = *m.request.MaxTokens
	case m.verified:
		c.Assumed = *m.request.MaxTokens
	}
	return c
}

func TestTheLedgerAlwaysBalances(t *testing.T) {
	check(t, anyone, func(t *rapid.T, replicas []*server, run int) {
		originator, w := fmt.Sprint("app", run), replicas[0].world
		var all []*modelled
		for i := range 8 {
			id, delegate := numbered(i), "b"
			if i >= 4 {
				id, delegate = numbered(i-4)+protocol.ID("~"+originator+"~b~1"), "c"
			}
			tokens := rapid.Int64Range(0, 200).Draw(t, "reserved")
			all = append(all, &modelled{request: hop(originator, id, delegate, reserving(tokens))})
			if i >= 4 {
				all[i].parent = all[i-4]
			}
		}
		pick := func(t *rapid.T) (s *server, m, parent *modelled) {
			i := rapid.IntRange(0, len(all)-1).Draw(t, "delegation")
			return replicas[rapid.IntRange(0, len(replicas)-1).Draw(t, "replica")], all[i], all[i].parent
		}
		left := func() int64 {
			left := int64(400)
			for _, m := range all {
				if c := m.tokens(w.now()); m.at.Truncate(time.Hour).Equal(w.now().Truncate(time.Hour)) {
					left -= c.Reserved + c.Reported + c.Assumed
				}
			}
			return left
		}
		request := func(t *rapid.T) {
			s, m, parent := pick(t)
			if !m.known && (parent == nil || parent.allowed) {
				m.allowed = *m.request.MaxTokens <= left() && (parent == nil || parent.open(w.now()))
				m.known, m.at = true, w.now()
			}
			require.Equal(t, m.allowed, decide(t, s, senderOf(m.request), m.request))
		}
		t.Repeat(map[string]func(*rapid.T){
			"request": request, "request again": request,
			"verify": func(t *rapid.T) {
				s, m, parent := pick(t)
				allowed := m.open(w.now()) && (parent == nil || parent.open(w.now()))
				m.verified = m.verified || allowed
				require.Equal(t, allowed, decide(t, s, m.request.Delegate, asVerify(m.request)))
			},
			"record": func(t *rapid.T) {
				s, m, parent := pick(t)
				tokens := max(rapid.Int64Range(-100, 250).Draw(t, "tokens"), unreported)
				refusals, err := s.service.Record(t.Context(), senderOf(m.request),
					[]*protocol.Record{new(ended(m.request, tokens))})
				require.NoError(t, err)
				require.Equal(t, parent == nil || parent.allowed, refusals[0] == nil)
				if refusals[0] == nil {
					m.known, m.recorded = true, true
				}
				if m.allowed && !m.reports && tokens != unreported {
					m.reports, m.reported = true, tokens
				}
			},
			"wait": func(t *rapid.T) {
				waits := []time.Duration{time.Second, time.Minute, 90 * time.Second, 40 * time.Minute}
				w.pass(rapid.SampledFrom(waits).Draw(t, "time"))
				replicas[0].service.Sweep(t.Context())
			},
			"": func(t *rapid.T) {
				var want [4]int64
				for _, m := range all {
					c := m.tokens(w.now())
					want[0] += c.Reserved
					want[1] += c.Reported
					want[2] += c.Assumed
					if m.known {
						want[3]++
					}
				}
				for _, s := range replicas {
					usage, err := s.service.Usage(t.Context(), ledger.ByDelegate, ledger.Filter{Originator: originator},
						"")
					require.NoError(t, err)
					total := usage.Total
					require.Equal(t, want, [4]int64{total.Reserved, total.Reported, total.Assumed, total.Delegations})
					for _, n := range []int64{max(left(), 0), max(left(), 0) + 1} {
						require.Equal(t, n <= left(),
							decide(t, s, originator, hop(originator, "probe", "b", reserving(n), dryRun)))
					}
				}
			},
		})
	})
}

func TestNoRequestIsAllowedACycleOrAThirdHop(t *testing.T) {
	children := 0
	check(t, anyone, func(t *rapid.T, replicas []*server, run int) {
		s, root := replicas[run%len(replicas)], numbered(run)
		app := rapid.SampledFrom([]string{"a", "b", "c", "d"})
		// reached holds each path of apps along which a delegation was allowed.
		var reached [][]string
		for i := range 40 {
			// Many requests extend a path that exists, because only those can reach a second hop.
			chain := rapid.SliceOfN(app, 1, 3).Draw(t, "chain")
			if len(reached) > 0 && rapid.Bool().Draw(t, "extend") {
				chain = rapid.SampledFrom(reached).Draw(t, "path")
			}
			id, signer, delegate := root, protocol.Chain(chain).Sender(), app.Draw(t, "delegate")
			if len(chain) > 1 {
				id = protocol.ID(fmt.Sprintf("%s~%s~%d", root, strings.Join(chain, "~"), i))
			}
			if rapid.IntRange(0, 4).Draw(t, "honesty") == 4 {
				signer = app.Draw(t, "signer")
			}
			if !decide(t, s, signer, hop(chain[0], id, delegate, reserving(0))) {
				continue
			}
			path := append(slices.Clone(chain), delegate)
			require.Equal(t, protocol.Chain(chain).Sender(), signer)
			require.LessOrEqual(t, len(chain), protocol.MaxDepth)
			require.Len(t, slices.Compact(slices.Sorted(slices.Values(path))), len(path), "an app comes twice")
			if len(chain) > 1 {
				require.Contains(t, reached, chain)
				children++
			}
			reached = append(reached, path)
		}
	})
	require.Positive(t, children)
}
