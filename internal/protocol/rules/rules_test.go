package rules

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/protocol"
)

func TestAllowedModels(t *testing.T) {
	for _, c := range []struct {
		allowed, wanted, want string
		ok                    bool
	}{
		{"s l", "", "s l", true}, {"", "", "", true}, {"s", "l s", "s", true}, {"s", "l", "", false},
		{"", "s", "", false}, {"*", "l s", "l s", true}, {"s", "*", "s", true}, {"", "*", "", false},
	} {
		got, ok := AllowedModels(strings.Fields(c.allowed), strings.Fields(c.wanted))
		assert.Equal(t, strings.Fields(c.want), got, c)
		assert.Equal(t, c.ok, ok, c)
	}
}

func TestTheFirstRuleThatCoversAHopAllowsIt(t *testing.T) {
	o := NewSet(protocol.Permissions{Rules: []protocol.Rule{
		{ID: "via-b", To: "c", Via: []string{"b"}, Capabilities: []string{"x"}, ContextTypes: []string{Any}},
		{ID: "to-any", To: Any, Capabilities: []string{"x"}, ContextTypes: []string{"p"}},
		{ID: "to-c", To: "c", Capabilities: []string{Any}, ContextTypes: []string{"p", "q"}},
	}})
	for _, c := range []struct{ via, to, capability, types, want string }{
		{"b", "c", "x", "p q r", "via-b"},
		{"a", "c", "x", "p", "to-any"},
		{"", "c", "x", "p", "to-any"},
		{"", "d", "x", "", "to-any"},
		{"", "c", "x", "q", "to-c"},
		{"b", "c", "y", "p", "to-c"},
	} {
		assert.Equal(t, Match{RuleID: c.want}, o.Match(c.via, c.to, c.capability, strings.Fields(c.types)), c)
	}
	assert.Equal(t, Match{Reason: protocol.ReasonNoRule}, o.Match("b", "d", "y", nil))
}
