//go:build integration

package e2e

import (
	"net/http"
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

// agentManual holds the code blocks of docs/guides/agents.md that the test has not used yet.
type agentManual struct {
	t      *testing.T
	blocks []string
	env    []string
}

// take removes and returns the first block that has the given text.
func (manual *agentManual) take(text string) string {
	manual.t.Helper()
	for i, block := range manual.blocks {
		if strings.Contains(block, text) {
			manual.blocks = append(manual.blocks[:i], manual.blocks[i+1:]...)
			return block
		}
	}
	manual.t.Fatalf("no block has %s", text)
	return ""
}

func (manual *agentManual) run(script string) string {
	manual.t.Helper()
	cmd := exec.CommandContext(manual.t.Context(), "sh", "-euc", script)
	cmd.Env = append(append(os.Environ(), "no_proxy=*"), manual.env...)
	out, err := cmd.CombinedOutput()
	require.NoError(manual.t, err, "%s", out)
	return string(out)
}

// differsEachRun matches the members whose values an example cannot predict.
var differsEachRun = regexp.MustCompile(
	`"(delegation_id|conversation_id|created_at|deadline|ended_at|duration_ms|url|mcp_url|token)": ?("[^"]*"|\d+)`)

func (manual *agentManual) shows(text, got string) {
	manual.t.Helper()
	assert.JSONEq(manual.t, differsEachRun.ReplaceAllString(manual.take(text), `"$1":0`),
		differsEachRun.ReplaceAllString(got, `"$1":0`))
}

func TestTheExamplesOfTheAgentsGuide(t *testing.T) {
	t.Parallel()
	manual := &agentManual{t: t}
	page := filetest.Read(t, project.Path("docs/guides/agents.md"))
	for _, match := range regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(page, -1) {
		manual.blocks = append(manual.blocks, match[1])
	}
	manifest := strings.NewReplacer("capabilities:\n", "", "http://127.0.0.1:9000", "{{agent}}").
		Replace(manual.take("capabilities:"))
	require.Contains(t, manifest, "{{agent}}")
	m := meshtest.Start(t, meshtest.Spec{
		Apps: []meshtest.App{
			{ID: "planner"},
			{ID: "researcher", Capabilities: manifest},
			{ID: "translator", Capabilities: meshtest.Capability("translate"), Agent: meshtest.Agent(meshtest.Echo)},
		},
		Policy: `originators: [{app_id: planner, consent_tier: 1, models: [small],
  may_delegate: [{id: research, to: "*", capabilities: ["*"], context_types: ["*"]}]}]`,
	})
	planner := m.Client("planner")
	manual.env = []string{"IMDP_URL=" + planner.URL, "IMDP_TOKEN=" + planner.Token}
	create := manual.take("ticket-4711")
	// another starts the same work under a new key, and points the variables at it.
	another := func(key string) (answer string, call *meshtest.Call) {
		answer = manual.run(strings.Replace(create, "ticket-4711", key, 1))
		call = m.AwaitCall(protocol.ID(testpeer.Parse([]byte(answer)).ID()), 1)
		manual.env = append(manual.env, "ID="+string(call.DelegationID), "TASK_URL="+call.URL, "TASK_TOKEN="+call.Token)
		return answer, call
	}

	answer, call := another("ticket-4711")
	manual.shows(`"PENDING"`, answer)
	manual.shows(`"can_delegate"`, string(call.Body))
	call.Reply(manual.take(`"output_tokens": 100}}`))
	manual.shows(`"ended_at"`, manual.run(manual.take("$ID?wait=30")))
	assert.Contains(t, manual.run(create), string(call.DelegationID))
	assert.Len(t, testpeer.Parse([]byte(manual.run(manual.take("?status=SUCCESS")))).List("delegations"), 1)
	manual.shows(`"allowed"`, manual.run(manual.take("dry_run=true")))
	manual.shows(`"Bad Request"`, manual.run(manual.take(`"timeout_seconds": 0`)))

	_, call = another("fails")
	call.Reply(manual.take("SOURCE_DOWN"))
	assert.Equal(t, 60,
		m.AwaitEnd(planner, call.DelegationID, protocol.StatusFailed, "SOURCE_DOWN").Error.RetryAfterSeconds)

	_, call = another("is cancelled")
	assert.Contains(t, manual.run(manual.take("/cancel")), string(protocol.CodeCancelled))
	m.AwaitAbort(call)

	_, call = another("takes long")
	call.Accept()
	manual.run(manual.take("/v1/task/progress"))
	meshtest.Eventually(t, "the progress arrives", func() bool {
		return m.Delegation(planner, call.DelegationID).Progress != nil
	})
	assert.Equal(t, "SUCCESS", testpeer.Parse([]byte(manual.run(manual.take("translation")))).Text("status"))
	manual.shows(`"late"`, manual.run(manual.take("/v1/task/result")))
	m.AssertStatus(http.StatusGone, call.Client, "GET /v1/task", "")
	assert.Regexp(t, `(?s)event: progress\n.*3 of 6.*event: status\n.*event: end\n.*"translator"`,
		manual.run(manual.take("/events")))

	assert.Empty(t, manual.blocks, "examples that were not tried")
}
