package chaos

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/governance/audit"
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
	{"governance/decision/record.go", "if d.RecordedAt == 0 {", "if true {", notSettled},
	{"governance/ledger/window.go", "tokens-d.Tokens", "tokens", unbalanced},
}

// This runs the SQLite test in a child process, whose `go build` applies the mutations. That run must fail.
func TestTheCheckerCatchesBrokenGuards(t *testing.T) {
	dir, replace := t.TempDir(), map[string]string{}
	for _, m := range mutations {
		original, err := filepath.Abs(project.Path("internal/" + m.file))
		require.NoError(t, err)
		source, err := os.ReadFile(original)
		require.NoError(t, err)
		matches := strings.Count(string(source), m.guard)
		require.Equal(t, 1, matches, "%s has changed: point this mutation at the guard again", m.file)
		replace[original] = filepath.Join(dir, filepath.Base(m.file))
		mutated := strings.Replace(string(source), m.guard, m.broken, 1)
		require.NoError(t, os.WriteFile(replace[original], []byte(mutated), 0o600))
	}
	overlay := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(overlay, protocol.Marshal(map[string]map[string]string{"Replace": replace}), 0o600))

	args := []string{"-test.run=^TestNothingIsLostOnSQLite$", "-delegations=150", "-kills=4", "-faults=0.3"}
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

// checkForgeries tests the checks that no mutation triggers. It alters the evidence of a run that passed.
func checkForgeries(t *testing.T, sound *evidence) {
	var victim protocol.ID
	for id, d := range sound.delegations {
		if d.Status == protocol.StatusSuccess && id.Root() == id {
			victim = id
		}
	}
	for noticed, forge := range map[breach]func(*evidence, *agentapi.Delegation){
		lost:       func(e *evidence, _ *agentapi.Delegation) { delete(e.delegations, victim) },
		endedTwice: func(_ *evidence, d *agentapi.Delegation) { d.EndedAt = d.Deadline },
		wrongEnd: func(_ *evidence, d *agentapi.Delegation) {
			d.Status, d.Error = protocol.StatusRejected, &protocol.Error{Code: protocol.CodeDelegationConflict}
		},
		wrongData: func(_ *evidence, d *agentapi.Delegation) { d.Result = &protocol.Result{Data: protocol.Raw(`{}`)} },
		ungoverned: func(e *evidence, _ *agentapi.Delegation) {
			e.audit = slices.DeleteFunc(e.audit, func(entry audit.Entry) bool {
				return entry.Event == audit.EventVerify
			})
		},
		chainBroken: func(e *evidence, _ *agentapi.Delegation) { e.audit = e.audit[:len(e.audit)-1] },
		leftOwed:    func(e *evidence, _ *agentapi.Delegation) { e.owed = []string{"a RECORD"} },
		vacuous: func(e *evidence, _ *agentapi.Delegation) {
			maps.DeleteFunc(e.delegations, func(_ protocol.ID, d *agentapi.Delegation) bool {
				return d.Status == protocol.StatusSuccess
			})
		},
	} {
		forged, d := *sound, *sound.delegations[victim]
		forged.delegations, forged.audit = maps.Clone(sound.delegations), slices.Clone(sound.audit)
		forged.delegations[victim] = &d
		forge(&forged, &d)
		assert.NotEmpty(t, check(&forged)[noticed], noticed)
	}
}
