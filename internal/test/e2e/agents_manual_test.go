//go:build integration

package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
	"imdp/internal/test/kit/testpeer"
)

// agentManual is the code blocks of docs/guides/agents.md that the test has yet to use.
type agentManual struct {
	t      *testing.T
	blocks []string
	env    []string
}

// take removes and returns the first block that has the given text.
func (m *agentManual) take(text string) string {
	m.t.Helper()
	for i, block := range m.blocks {
		if strings.Contains(block, text) {
			m.blocks = append(m.blocks[:i], m.blocks[i+1:]...)
			return block
		}
	}
	m.t.Fatalf("no block has %s", text)
	return ""
}

func (m *agentManual) run(script string) string {
	m.t.Helper()
	cmd := exec.CommandContext(m.t.Context(), "sh", "-euc", script)
	cmd.Env = append(append(os.Environ(), "no_proxy=*"), m.env...)
	out, err := cmd.CombinedOutput()
	require.NoError(m.t, err, "%s", out)
	return string(out)
}

// differsEachRun matches the members whose values an example cannot foretell.
var differsEachRun = regexp.MustCompile(
	`"(delegation_id|created_at|deadline|ended_at|duration_ms|url|mcp_url|token)": ?("[^"]*"|\d+)`,
)

func (m *agentManual) shows(text, got string) {
	m.t.Helper()
	assert.JSONEq(
		m.t,
		differsEachRun.ReplaceAllString(m.take(text), `"$1":0`),
		differsEachRun.ReplaceAllString(got, `"$1":0`),
	)
}

func TestTheAgentManualsExamples(t *testing.T) {
	t.Parallel()
	m := &agentManual{t: t}
	for _, match := range regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(filetest.Read(t, project.Path("docs/guides/agents.md")), -1) {
		m.blocks = append(m.blocks, match[1])
	}
	manifest := strings.NewReplacer("capabilities:\n", "", "http://127.0.0.1:9000", "{{agent}}").
		Replace(m.take("capabilities:"))
	require.Contains(t, manifest, "{{agent}}")
	s := startStage(t, meshtest.Spec{
		Apps: []meshtest.App{
			stageApp("planner"),
			{ID: "researcher", Capabilities: manifest},
			{ID: "translator", Capabilities: selfServed(t, "translate")},
		},
		Policy: `originators: [{app_id: planner, consent_tier: 1, models: [small], may_delegate: [{id: research, to: "*", capabilities: ["*"], context_types: ["*"]}]}]`,
	})
	planner := s.app("planner")
	m.env = []string{"IMDP_URL=" + planner.URL, "IMDP_TOKEN=" + planner.Token}
	create := m.take("ticket-4711")
	// another starts the same work under a new key, and points the variables at it.
	another := func(key string) (answer string, call *stageCall) {
		answer = m.run(strings.Replace(create, "ticket-4711", key, 1))
		call = s.call(protocol.ID(testpeer.Parse([]byte(answer)).ID()), 1)
		m.env = append(m.env, "ID="+string(call.DelegationID), "TASK_URL="+call.URL, "TASK_TOKEN="+call.Token)
		return answer, call
	}

	answer, call := another("ticket-4711")
	m.shows(`"PENDING"`, answer)
	m.shows(`"can_delegate"`, string(call.body))
	call.reply(m.take(`"output_tokens": 100}}`))
	m.shows(`"ended_at"`, m.run(m.take("$ID?wait=30")))
	assert.Contains(t, m.run(create), string(call.DelegationID))
	assert.Len(t, testpeer.Parse([]byte(m.run(m.take("?status=SUCCESS")))).List("delegations"), 1)
	m.shows(`"allowed"`, m.run(m.take("dry_run=true")))
	m.shows(`"Bad Request"`, m.run(m.take(`"timeout_seconds": 0`)))

	_, call = another("fails")
	call.reply(m.take("SOURCE_DOWN"))
	assert.Equal(
		t,
		60,
		s.ends(planner, call.DelegationID, protocol.StatusFailed, "SOURCE_DOWN").Error.RetryAfterSeconds,
	)

	_, call = another("is cancelled")
	assert.Contains(t, m.run(m.take("/cancel")), string(protocol.CodeCancelled))
	s.awaitAbort(call)

	_, call = another("takes long")
	call.detach()
	m.run(m.take("/v1/task/progress"))
	meshtest.Eventually(
		t,
		"the progress arrives",
		func() bool { return s.get(planner, call.DelegationID).Progress != nil },
	)
	assert.Equal(t, "SUCCESS", testpeer.Parse([]byte(m.run(m.take("translation")))).Text("status"))
	m.shows(`"late"`, m.run(m.take("/v1/task/result")))
	s.answers(http.StatusGone, call.Client, http.MethodGet, "/v1/task", "")
	assert.Regexp(
		t,
		`(?s)event: progress\n.*3 of 6.*event: status\n.*event: end\n.*"translator"`,
		m.run(m.take("/events")),
	)

	assert.Empty(t, m.blocks, "examples that were not tried")
}

// selfServed is a capability whose agent answers by itself.
func selfServed(t *testing.T, id string) string {
	agent := httptest.NewServer(meshtest.Agent(meshtest.Echo))
	t.Cleanup(agent.Close)
	return strings.Replace(meshtest.Capability(id), "{{agent}}", agent.URL, 1)
}
