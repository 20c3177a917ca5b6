package check_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/cli/check"
	"imdp/internal/test/kit/filetest"
)

const refundManifest = `capabilities:
  - capability_id: refund
    input_context_types:
      - {context_type: refund, schema_version: "1", schema: {type: object, properties: {amount: {type: number}}}}
    output_context_type: {context_type: receipt, schema_version: "1"}
    facts: {amount: /refund/amount}
    run: {command: [imdp, echo-agent]}
`

const refundPolicy = `deny:
  - {id: too-large, capabilities: [refund], when: facts.amount > 50000}
originators:
  - app_id: a
    may_delegate:
      - id: refunds
        to: b
        capabilities: ["*"]
        context_types: [refund]
        when: facts.amount <= 10000
        approval: {when: facts.amount > 500, by: [finance]}
`

const refundCases = `policy: policy.yaml
defaults: {originator: a, to: b, capability: refund}
cases:
  - {facts: {amount: 500}, user: {id: u, claims: {}}, expect: allow}
`

// newRefundMesh has no problem and no warning. In it, a offers echo, which has no facts.
func newRefundMesh(t *testing.T) string {
	dir := newMesh(t)
	filetest.Write(t, dir, "b.manifest.yaml", refundManifest)
	filetest.Write(t, dir, "policy.yaml", refundPolicy)
	filetest.Write(t, dir, "policy.test.yaml", refundCases)
	filetest.Write(t, dir, "keys/lead.token", filetest.Secret("lead"))
	filetest.Replace(t, filepath.Join(dir, "governance.yaml"), "store:",
		"operators: [{name: lead, token: file:keys/lead.token, roles: [viewer], groups: [finance]}]\nstore:")
	return dir
}

// withCapabilityTaking begins a manifest with a capability that has no facts.
func withCapabilityTaking(contextType string) string {
	return `capabilities:
  - capability_id: other
    input_context_types: [{context_type: ` + contextType + `}]
    output_context_type: {context_type: receipt}
    run: {command: [imdp, echo-agent]}
`
}

func TestConditionsAreComparedWithTheMesh(t *testing.T) {
	sound := check.Check(newRefundMesh(t))
	require.Empty(t, sound.Problems)
	require.Empty(t, sound.Warnings)

	const denied = "capabilities: [refund], when: facts.amount > 50000"
	for _, c := range []struct{ file, old, with, problem, warning string }{
		{file: "policy.yaml", old: "capabilities: [refund], ", problem: "policy.yaml:2: deny[0].when: " +
			"reads facts.amount, which is not among the `facts` of echo at a, so that work is denied"},
		{file: "policy.yaml", old: "amount <= ", with: "amuont <= ", problem: `refund at b (did you mean "amount"?)`},
		{file: "policy.yaml", old: "amount > 500,", with: "sum > 500,", problem: "approval.when: reads facts.sum"},
		{file: "policy.yaml", old: denied, with: "when: 'facts.?amount.orValue(0) > 50000'"},
		{file: "policy.yaml", old: denied, with: "when: 'facts.?sum.orValue(0) > 1'", warning: "always absent"},
		{
			file: "policy.yaml", old: denied, with: `when: 'capability.id == "refund" && facts.amount > 50000'`,
			warning: "may be denied",
		},
		{file: "policy.yaml", old: "[refund], when", with: "[refnud], when", warning: "no app offers refnud"},
		{file: "policy.yaml", old: "id: too-large", with: "to: bb", problem: "deny[0].to: bb is not under `apps`"},
		{file: "policy.yaml", old: "<= 10000", with: "<= 10000 && user.verified", problem: "add `users`"},
		{file: "policy.yaml", old: "<= 10000", with: "<= 10000 || has(user.claims.vip)", problem: "add `users`"},
		{
			file: "policy.yaml", old: "[finance]}",
			with:    "[finance]}\n      - {to: b, capabilities: ['*'], context_types: ['*']}",
			warning: "when this is false, rule #2 still allows",
		},
		{file: "policy.yaml", old: "[finance]", with: "[finance, legal]", problem: "the group legal has no member"},
		{file: "governance.yaml", old: "roles: [viewer], ", problem: "no member of the group finance has a role"},
		{file: "b.manifest.yaml", old: "capabilities:\n", with: withCapabilityTaking("note")},
		{
			file: "b.manifest.yaml", old: "capabilities:\n", with: withCapabilityTaking("refund"),
			problem: "not among the `facts` of other at b",
		},
		{
			file: "governance.yaml", old: ", groups: [finance]}]",
			with: "}]\nsign_in: {issuer: https://id.test, client_id: imdp, client_secret: file:keys/a.token, " +
				"roles: {staff: [viewer]}}",
		},
		{
			file: "b.manifest.yaml", old: "/refund/amount", with: "/refund/total",
			problem: "b.manifest.yaml:6: capabilities[0].facts.amount: " +
				"the schema of refund keeps nothing at /refund/total",
		},
		{file: "b.manifest.yaml", old: "/refund/amount", with: "/amount", problem: "must start with one of"},
		{file: "policy.test.yaml", old: "500", with: "501", problem: "policy.test.yaml:4: case 1: expected allow, and"},
		{file: "policy.test.yaml", old: ", expect: allow", problem: "expect: is missing"},
	} {
		dir := newRefundMesh(t)
		filetest.Replace(t, filepath.Join(dir, c.file), c.old, c.with)
		report := check.Check(dir)
		assert.Equal(t, c.problem == "", report.OK, "%s: %s", c.with, report.Problems)
		assert.Contains(t, report.Problems.Error(), c.problem)
		assert.Equal(t, c.warning == "", report.Warnings == nil, "%s: %s", c.with, report.Warnings)
		assert.Contains(t, report.Warnings.Error(), c.warning)
	}
}

func TestUsersMayComeFromVariables(t *testing.T) {
	t.Setenv("IMDP_USERS_ISSUER", "https://id.test")
	t.Setenv("IMDP_USERS_AUDIENCE", "imdp")
	dir := newRefundMesh(t)
	filetest.Replace(t, filepath.Join(dir, "policy.yaml"), "<= 10000", "<= 10000 && user.verified")
	assert.Empty(t, check.Check(dir).Problems)
}

func TestABrokenTestFileDoesNotKeepAMeshFromStarting(t *testing.T) {
	dir := newMesh(t)
	filetest.Write(t, dir, "a.test.yaml", "policy: policy.yaml\ncases: []")
	layout, err := check.Discover(dir)
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(dir, "governance.yaml"), layout.Governance)
}
