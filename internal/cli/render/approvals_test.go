package render

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

func TestAnApproverSeesEveryCharacterOfAFact(t *testing.T) {
	const text = "a" + controls + "\u200b\nforged"
	long := strings.Repeat("x", 3000)
	facts, fault := protocol.ParseFacts(
		protocol.Marshal(map[string]string{"amount": "900", "long": long, "note": text}),
	)
	require.Nil(t, fault)
	approval := decision.Approval{
		ID: text, Chain: []string{text}, CapabilityID: text, RuleID: text, By: [][]string{{text}},
		UserID: text, Facts: facts, Operator: text, Reason: text, Lapse: text,
		MissingFacts: []string{"order"},
	}
	var one, list strings.Builder
	Approval(&one, &approval)
	Approvals(&list, []decision.Approval{approval})
	for _, shown := range []string{one.String(), list.String()} {
		assert.False(t, strings.ContainsAny(shown, controls))
		assert.NotContains(t, shown, "\nforged")
		assert.NotContains(t, shown, " forged")
		assert.Equal(t, 2, strings.Count(shown, `\u202e\u2028\u200b\nforged"`), "the user and the fact")
		assert.Contains(t, shown, `"900"`)
		assert.Contains(t, shown, "(missing: order)")
		assert.Contains(t, shown, `"`+long+`"`)
	}
}

func TestTheFirstLineSaysThatApprovedWorkWillNotRun(t *testing.T) {
	var out strings.Builder
	Approval(&out, &decision.Approval{
		Chain: []string{"a", "b"}, CapabilityID: "refund", State: ledger.ApprovalApproved, Lapse: "no budget is left",
	})
	assert.Regexp(t, `(?s)^a -> b: refund  APPROVED, but it will not run\n.*not run +no budget is left\n`, out.String())
}
