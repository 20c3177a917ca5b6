package check_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/cli/check"
	"imdp/internal/test/kit/filetest"
)

func TestBudgetsThatCannotWork(t *testing.T) {
	const priced = "prices: {small: {input: 1, output: 2}}\n"
	for _, c := range []struct{ prices, budget, problem, warning string }{
		{priced, "each: user, usd: 2", "", ""},
		{priced, "each: user, usd: 1.99", "echo reserves $2.00, more than the whole budget b; raise its usd", ""},
		{priced, "each: user, tokens: 5, when: depth == 2", "", "echo reserves 1,000,000 tokens"},
		{"", "each: user, usd: 2", "budget b denies echo, because there is no price for small", ""},
		{"prices: {smal: {input: 1, output: 2}}\n", "each: user, tokens: 1000000", "", "has no price for small"},
		{priced, "each: label:team, usd: 2", "", "has the label team, so all work shares one allowance"},
		{priced, "each: user, usd: 2, when: facts.size > 1", "reads facts.size", ""},
	} {
		dir := filetest.SharedSecretMesh(t)
		filetest.Replace(t, filepath.Join(dir, "b.manifest.yaml"), "max_tokens: 0", "max_tokens: 1000000")
		filetest.Write(t, dir, "policy.yaml", c.prices+
			"budgets: [{id: b, per: 1h, default_max_tokens: 1, "+c.budget+"}]\n"+
			"originators: [{app_id: a, models: [small], "+
			"may_delegate: [{to: b, capabilities: [echo], context_types: [message]}]}]")
		report := check.Check(dir)
		assert.Equal(t, c.problem == "", report.OK, "%s: %v", c.budget, report.Problems)
		assert.Contains(t, report.Problems.Error(), c.problem)
		assert.Contains(t, report.Warnings.Error(), c.warning)
	}
}
