package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/money"
	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
	"imdp/internal/test/kit/filetest"
)

func load(t testing.TB, text string) (*Policy, error) {
	return Load(filetest.Write(t, t.TempDir(), "policy.yaml", text))
}

func TestPolicy(t *testing.T) {
	p, err := load(t, `originators:
  - app_id: a
    budget: {tokens: 100, per: 1d, default_max_tokens: 10}
    rate: {delegations: 5, per: 1m}
    may_delegate:
      - {id: one, to: b, capabilities: [x], context_types: [p]}
      - {id: two, to: b, capabilities: [x], context_types: [q, r]}
      - {to: c, via: ["*"], capabilities: ["*"], context_types: ["*"]}
  - app_id: "*"
`)
	require.NoError(t, err)
	assert.Len(t, p.SHA256, 64)
	assert.Equal(t, Any, p.Originator("A").AppID)
	assert.Equal(t, protocol.ReasonNoRule, p.Originator("A").Match("", "b", "x", nil).Reason)
	o := p.Originator("a")
	assert.Equal(t, &Budget{
		Each: EachOriginator, Unit: money.Tokens, Limit: 100, Per: 24 * time.Hour, DefaultMaxTokens: 10,
		Place: o.Budget.Place,
	}, o.Budget)
	assert.Equal(t, &Rate{5, time.Minute}, o.Rate)
	assert.Equal(t, rules.Match{RuleID: "two"}, o.Match("", "b", "x", []string{"q"}))
	assert.Equal(t, rules.Match{RuleID: "two", Reason: protocol.ReasonContextType, Missing: []string{"p"}},
		o.Match("", "b", "x", []string{"p", "q", "r"}), "rules do not add up")
	assert.Equal(t, rules.Match{RuleID: "#3"}, o.Match("b", "c", "y", []string{"z"}))
	assert.Equal(t, protocol.ReasonNoRule, o.Match("", "c", "y", nil).Reason, "via never covers depth 1")
}

func TestAnEmptyPolicyDeniesAll(t *testing.T) {
	for _, text := range []string{"", "# nothing\n", "originators:", "originators: []"} {
		p, err := load(t, text)
		require.NoError(t, err)
		assert.Nil(t, p.Originator("a"))
	}
}

func TestMistakesNeverWidenAPolicy(t *testing.T) {
	for entry, want := range map[string]string{
		"may_delegate: [{to: b, via: []}]":               "via: is empty",
		"may_delegate: [{to: b, via: }]":                 "via: is empty",
		"may_delegate: [{to: b, vai: [c]}]":              `did you mean "via"`,
		"may_delegate: [{to: b*}]":                       "only for a whole name",
		"may_delegate: [{id: r, to: b}, {id: r, to: c}]": "already on line",
		"budget: {tokens: 5, per: 1h}":                   "default_max_tokens: is missing",
		"rate: {delegations: 5, per: 60}":                "with its unit",
		"rate: {delegations: -1, per: 1m}":               "whole number",
		"rate:":                                          "rate.delegations: is missing",
		"models: [gpt-*]":                                "only for a whole name",
	} {
		_, err := load(t, "originators:\n- app_id: a\n  "+entry)
		assert.ErrorContains(t, err, want)
	}
}

// BenchmarkMatch tries the last of n rules that differ in just one field.
func BenchmarkMatch(b *testing.B) {
	for field, label := range []string{"via", "to", "capability", "type"} {
		for _, n := range []int{10, 10_000} {
			b.Run(fmt.Sprintf("%s/%d", label, n), func(b *testing.B) {
				var text strings.Builder
				f := []string{"v", "d", "c", "t"}
				for i := range n {
					f[field] = fmt.Sprint("n", i)
					const rule = "  - {via: [%s], to: %s, capabilities: [%s], context_types: [%s]}\n"
					fmt.Fprintf(&text, rule, f[0], f[1], f[2], f[3])
				}
				p, err := load(b, "originators:\n- app_id: a\n  may_delegate:\n"+text.String())
				require.NoError(b, err)
				for b.Loop() {
					if p.Originator("a").Match(f[0], f[1], f[2], f[3:]).Reason != "" {
						b.Fatal("denied")
					}
				}
			})
		}
	}
}
