package decision_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
)

var fleet = []string{"a", "b", "c", "d"}

func someOf(t *rapid.T, least int, names ...string) []string {
	return rapid.SliceOfNDistinct(rapid.SampledFrom(names), least, 2, rapid.ID).Draw(t, "names")
}

func drawPolicy(t *rapid.T) string {
	list := func(least int, names ...string) []byte {
		return protocol.Marshal(someOf(t, least, append([]string{rules.Any}, names...)...))
	}
	anyApp := rapid.SampledFrom(append([]string{rules.Any}, fleet...))
	var text strings.Builder
	if rapid.Bool().Draw(t, "has deny") {
		fmt.Fprintf(&text, "deny: [{to: %q, capabilities: %s}]\n", anyApp.Draw(t, "to"), list(1, "x", "y"))
	}
	text.WriteString("originators:\n")
	for _, appID := range rapid.SliceOfNDistinct(anyApp, 1, 4, rapid.ID).Draw(t, "originators") {
		fmt.Fprintf(&text, "- app_id: %q\n  consent_tier: %d\n  models: %s\n  may_delegate:\n",
			appID, rapid.IntRange(0, 1).Draw(t, "tier"), list(0, "small", "large"))
		for range rapid.IntRange(1, 5).Draw(t, "rules") {
			fmt.Fprintf(&text, "  - to: %q\n    capabilities: %s\n    context_types: %s\n",
				anyApp.Draw(t, "to"), list(1, "x", "y"), list(0, "p", "q"))
			if rapid.Bool().Draw(t, "has via") {
				fmt.Fprintf(&text, "    via: %s\n", list(1, fleet...))
			}
		}
	}
	return text.String()
}

// A sidecar's filter, made from its part of the policy as that arrives, gives the reason that governance gives. The one
// exception is a task that the present policy would not have allowed: nothing may be hidden from it wrongly.
func TestTheFilterOfOffersAgreesWithDecisions(t *testing.T) {
	s := newWorld(t, t.TempDir()+"/ledger.db", `originators: [{app_id: "*", may_delegate: `+
		`[{to: "*", capabilities: ["*"], context_types: ["*"]}]}]`).start()
	// Each chain that can send a hop, with the id of such a hop.
	var chains []protocol.Chain
	var ids []protocol.ID
	for _, originator := range fleet {
		for _, sender := range fleet {
			chain, id := protocol.Chain{originator}, protocol.NewID(time.Now())
			if sender != originator {
				s.allow(hop(originator, id, sender))
				chain = append(chain, sender)
				id = id.Child(chain)
			}
			chains, ids = append(chains, chain), append(ids, id)
		}
	}
	seen := map[protocol.ReasonCode]bool{}
	rapid.Check(t, func(rt *rapid.T) {
		policy := loadPolicy(t, drawPolicy(rt))
		s.service.SetPolicy(policy)
		needs := rules.Hop{
			Capability:   rapid.SampledFrom([]string{"x", "y"}).Draw(rt, "capability"),
			ContextTypes: someOf(rt, 0, "p", "q"),
			ConsentTier:  rapid.IntRange(0, 1).Draw(rt, "tier"),
			Models:       someOf(rt, 0, "small", "large"),
		}
		for i, chain := range chains {
			var arrived protocol.PolicyPart
			require.Nil(rt, protocol.Unmarshal(protocol.Marshal(policy.Part(chain.Sender())), &arrived))
			filter := rules.NewPart(&arrived).Filter(chain)
			var requests []*protocol.Request
			for _, to := range fleet {
				requests = append(requests, hop(chain[0], ids[i], to, dryRun, capability(needs.Capability),
					types(needs.ContextTypes...), tier(needs.ConsentTier), models(needs.Models...)))
			}
			rulings, err := s.service.Decide(t.Context(), chain.Sender(), requests)
			require.NoError(rt, err)
			o := policy.Originator(chain[0])
			isCurrent := len(chain) == 1 || o != nil && o.Reaches("", chain.Sender())
			for j, to := range fleet {
				needs.To = to
				want := rulings[j].Decision.ReasonCode
				got, _ := filter.Check(needs)
				if !isCurrent && got == protocol.ReasonDenyRule {
					// The filter may lack the rules, which governance would name first.
					require.NotEmpty(rt, want, "%s -> %s", chain, to)
				} else if isCurrent || got != "" || slices.Contains(chain, to) {
					require.Equal(rt, want, got, "%s -> %s", chain, to)
					seen[want] = true
				}
				if want == "" {
					require.True(rt, filter.MayAsk(to, needs.Capability), "%s -> %s", chain, to)
				}
			}
		}
	})
	assert.Len(t, seen, 7, "an ALLOW and each of six reasons must come up")
}
