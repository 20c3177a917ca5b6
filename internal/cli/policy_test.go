package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/test/kit/filetest"
)

func TestPolicyTestReportsToPeopleAndScripts(t *testing.T) {
	t.Chdir(t.TempDir())
	filetest.Write(t, ".", "policy.yaml", "originators: [{app_id: a, may_delegate: [{to: b, capabilities: [c]}]}]")
	filetest.Write(t, ".", "new.yaml", "")
	filetest.Write(t, ".", "t.yaml", `- {name: "one\e[2J", originator: a, to: b, capability: c, expect: allow}`)

	out, err := runAlone(newPolicyTestCommand(), "", "t.yaml", "--json")
	assert.NoError(t, err)
	assert.JSONEq(t, `{"ok": true, "passed": 1, "failed": 0, "cases": [{
		"file": "t.yaml", "line": 1, "name": "one\u001b[2J", "passed": true, "expected": {"decision": "allow"},
		"decided": {"decision": "allow", "rule_id": "#1",
			"reason": "rule #1 matches; no rule asks for approval"}}]}`, out)

	out, err = runAlone(newPolicyTestCommand(), "", "t.yaml", "--policy", "new.yaml")
	assert.Equal(t, exitFailed, err)
	assert.Regexp(t, `^t.yaml:1: FAIL: one\\\S+\n  expected +allow\n  decided +deny \(NO_RULE\)\n  because +the policy`,
		out)
	assert.Contains(t, out, "0 passed, 1 failed.")

	for want, args := range map[string][]string{
		"give a file":               {},
		"has no cases":              {"t.yaml", "new.yaml"},
		"--policy is empty":         {"t.yaml", "--policy", ""},
		"gone.yaml: cannot be read": {"t.yaml", "--policy", "gone.yaml"},
	} {
		out, err = runAlone(newPolicyTestCommand(), "", args...)
		assert.ErrorContains(t, err, want)
		assert.Empty(t, out)
	}
}
