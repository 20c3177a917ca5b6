//go:build integration

package chaos

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/project"
)

// mutations each break one guard, in a copy of its file.
var mutations = []struct {
	file, guard, broken string
	noticed             breach
}{
	{
		"sidecar/delegate/attempt.go",
		"case !capability.Idempotent:",
		"case !capability.Idempotent && false:",
		startedTwice,
	},
	// Work cannot run again without its context, so the guard above has this one behind it.
	{"sidecar/delegate/accept.go", "t.ContextNotStored = !capability.Idempotent", "", startedTwice},
	{"governance/decision/record.go", "case d.RecordedAt == 0:", "case true:", notSettled},
	{"governance/ledger/account.go", "tokens-d.Tokens", "tokens", unbalanced},
	{
		"governance/decision/suspend.go",
		"j.suspensions(); len(list) > 0 {",
		"j.suspensions(); false {",
		allowedInSuspension,
	},
	{
		"governance/decision/approvals.go",
		"id, ledger.ApprovalDenied, reason)",
		"id, ledger.ApprovalApproved, reason)",
		unapproved,
	},
	{
		"governance/decision/request.go",
		"case d.Decision == protocol.Wait:",
		"case d.Decision != protocol.Deny && d.Terms.Approval != nil:",
		approvalReused,
	},
	{"sidecar/stops.go", "s.delegate.ApplyStops(ctx, stops), s.originator.ApplyStops(ctx, stops)", "", leftRunning},
	{"protocol/signing/grant.go", "!k.signGrant(body, work).Equal(claimed)", "!claimed.Equal(claimed)", forgedGrant},
	{"sidecar/delegate/grant.go", "age >= life ||", "age >= life && false ||", staleGrant},
}

// This runs the SQLite test in a child process, whose `go build` applies the mutations. That run must fail.
func TestTheCheckerCatchesBrokenGuards(t *testing.T) {
	dir, replace := t.TempDir(), map[string]string{}
	for _, m := range mutations {
		original := project.Path("internal/" + m.file)
		source, err := os.ReadFile(original)
		require.NoError(t, err)
		matches := strings.Count(string(source), m.guard)
		require.Equal(t, 1, matches, "%s has changed: point this mutation at the guard again", m.file)
		replace[original] = filepath.Join(dir, strings.ReplaceAll(m.file, "/", "-"))
		mutated := strings.Replace(string(source), m.guard, m.broken, 1)
		require.NoError(t, os.WriteFile(replace[original], []byte(mutated), 0o600))
	}
	overlay := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(overlay, protocol.Marshal(map[string]map[string]string{"Replace": replace}), 0o600))

	args := []string{"-test.run=^TestNothingIsLostOnSQLite$", "-delegations=150", "-kills=4", "-faults=0.3", "-hold=5"}
	run := exec.CommandContext(t.Context(), os.Args[0], args...)
	run.Env = append(os.Environ(), "MESHTEST_BINARY=", "GOFLAGS="+os.Getenv("GOFLAGS")+" -overlay="+overlay)
	out, err := run.CombinedOutput()
	require.Error(t, err, "the broken binary passed")
	for _, m := range mutations {
		noticed := strings.Contains(string(out), string(m.noticed))
		assert.True(t, noticed, "breaking %s did not give %q", m.file, m.noticed)
	}
	if t.Failed() {
		t.Log(string(out))
	}
}
