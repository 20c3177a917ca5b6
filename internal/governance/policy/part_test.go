package policy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
)

const fleetPolicy = `originators:
  - app_id: a
    consent_tier: 2
    budget: {tokens: 100, per: 1d, default_max_tokens: 10}
    may_delegate:
      - {id: first, to: b, capabilities: [x]}
      - {to: c, via: [b, e], capabilities: [y]}
      - {to: d, via: [e], capabilities: [z]}
  - app_id: c
    may_delegate: [{to: d, capabilities: [w]}]
`

func mustLoad(t testing.TB, text string) *Policy {
	p, err := load(t, text)
	require.NoError(t, err)
	return p
}

func TestAPartHoldsOnlyWhatConcernsItsApp(t *testing.T) {
	p := mustLoad(t, fleetPolicy)
	assert.JSONEq(t, `{"digest":"`+p.PartDigest("b")+`","originators":[{"app_id":"a","consent_tier":2,"rules":[
		{"to":"b","capabilities":["x"]},{"to":"c","via":["*"],"capabilities":["y"]}]}]}`,
		string(protocol.Marshal(p.Part("b"))))
	assert.Empty(t, p.Part("e").Originators, "a cannot reach e, so e can pass on nothing for it")
}

func TestOnlyThePartsThatAnEditConcernsChange(t *testing.T) {
	before := mustLoad(t, fleetPolicy)
	for _, c := range []struct{ old, edited, changed string }{
		{"tokens: 100", "tokens: 5", ""},
		{"id: first", "id: renamed", ""},
		{"[z]", "[z, zz]", ""},
		{"[y]", "[y, yy]", "b"},
		{"consent_tier: 2", "consent_tier: 1", "ab"},
		{"[w]", "[ww]", "cd"},
		{"to: b", "to: e", "abe"},
	} {
		after := mustLoad(t, strings.Replace(fleetPolicy, c.old, c.edited, 1))
		changed := ""
		for app := range strings.SplitSeq("abcde", "") {
			if before.PartDigest(app) != after.PartDigest(app) {
				changed += app
			}
		}
		assert.Equal(t, c.changed, changed, c.edited)
	}
}

func TestAPartThatIsTooLargeHidesNothing(t *testing.T) {
	rule := Rule{To: "b", Capabilities: []string{strings.Repeat("x", protocol.MaxPolicyPart)}}
	o := &Originator{Set: rules.NewSet(protocol.Permissions{AppID: "a", Rules: []Rule{rule}})}
	p := &Policy{originators: []*Originator{o}, byAppID: map[string]*Originator{"a": o}}
	p.parts = func() *parts { return newParts(p) }
	part := p.Part("a")
	assert.Equal(t, &protocol.PolicyPart{Digest: p.PartDigest("a"), TooLarge: true}, part)
	assert.True(t, rules.NewPart(part).Filter(protocol.Chain{"a"}).Reaches("c"))
}

// BenchmarkPartsAfterAReload finds the digests of 1,000 apps under 10,000 rules. It reports the size of one part.
func BenchmarkPartsAfterAReload(b *testing.B) {
	const apps, rulesOfEach = 1000, 10
	for _, reach := range []string{"ten-apps", "every-app"} {
		b.Run(reach, func(b *testing.B) {
			var text strings.Builder
			for i := range apps {
				fmt.Fprintf(&text, "- app_id: app-%d\n  may_delegate:\n", i)
				for j := range rulesOfEach {
					to := fmt.Sprint("app-", (i+j+1)%apps)
					if j == 0 && reach == "every-app" {
						to = `"*"`
					}
					fmt.Fprintf(&text, "  - {to: %s, capabilities: [work-%d], context_types: [input]}\n", to, j)
				}
			}
			p := mustLoad(b, "originators:\n"+text.String())
			for b.Loop() {
				all := newParts(p)
				for _, e := range all.entries {
					all.summary(e.AppID)
				}
			}
			b.ReportMetric(float64(len(protocol.Marshal(p.Part("app-0")))), "bytes/part")
		})
	}
}
