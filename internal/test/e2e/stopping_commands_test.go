package e2e

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestTheCommandsThatStopWork(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work")}})
	run := func(args ...string) string {
		t.Helper()
		return meshtest.MustRunCommand(t, append(args, "--config", m.Governance.Config)...)
	}
	hold := func() string { return string(m.Hold(m.Client("a"), meshtest.RequestTo("b", "work")).DelegationID) }
	cancelled, suspended := hold(), hold()

	assert.Contains(t, run("cancel", cancelled, "--reason", "a mistake"), "and stopped 1 open delegation.")
	assert.Regexp(t, `(?s)FAILED.*stopped by  local: a mistake\n`, run("explain", cancelled))
	assert.Contains(t, run("usage", "correct", cancelled, "--tokens", "1200"), "now costs 1,200 tokens")
	assert.Contains(t, run("explain", cancelled), "charge by   local\n")

	out := run("suspend", "--app", "b", "--reason", "it loops \u202e", "--for", "1h")
	assert.Contains(t, out, "Suspended app b, and stopped 1 open delegation.")
	id := regexp.MustCompile(`sus-\w+`).FindString(out)
	assert.Contains(t, run("explain", suspended), "stopped by  local ("+id+"): it loops")
	refused := m.RequireRejected(m.Client("a"), meshtest.RequestTo("b", "work"), protocol.CodeGovernanceDenied)
	assert.Contains(t, run("explain", string(refused.DelegationID)), "`imdp resume` lifts that")

	assert.Contains(t, run("suspend", "--app", "bb", "--reason", "r"), "Warning: the directory has no app bb")
	out = run("suspensions")
	assert.Regexp(t, id+` +\S+ +\d{4}-\S+Z +local +app b +it loops`, out)
	assert.NotContains(t, out, "\u202e")
	assert.Contains(t, run("resume", id), "1 suspension is still in force")

	atGovernance, atSidecar := "--config="+m.Governance.Config, "--config="+m.Node("a").Config
	for want, args := range map[string][]string{
		"--reason is required":          {"suspend", "--all", atGovernance},
		"no suspension with this id":    {"resume", id, atGovernance},
		"is not a governance server":    {"suspensions", atSidecar},
		"give that server's config, no": {"cancel", cancelled, "--reason", "r", atSidecar},
	} {
		out, err := meshtest.RunCommand(t, args...)
		assert.Error(t, err, "%q", args)
		assert.Contains(t, out, want)
	}
}
