package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/modeltest"
	"imdp/internal/test/kit/ports"
)

func chatBody(prompt string) string {
	return fmt.Sprintf(`{"model":"small","messages":[{"role":"user","content":%q}]}`, prompt)
}

// chargedMesh is a mesh in which b's agent calls a provider. The provider never answers the prompt "hang".
type chargedMesh struct {
	*meshtest.Mesh
	provider *modeltest.Provider
	hanging  chan struct{}
	calls    sync.WaitGroup
}

func newChargedMesh(t *testing.T) *chargedMesh {
	m := &chargedMesh{hanging: make(chan struct{}, 1)}
	m.provider = modeltest.Start(t, func(call modeltest.Call) modeltest.Reply {
		if !strings.Contains(string(call.Body), "hang") {
			return modeltest.Reply{Input: 100, Cached: 30}
		}
		return modeltest.Reply{Chunks: []string{"never sent"}, BeforeChunk: func(ctx context.Context, _ int) {
			m.hanging <- struct{}{}
			<-ctx.Done()
		}}
	})
	t.Cleanup(m.calls.Wait)
	m.Mesh = meshtest.New(t, meshtest.Spec{
		Env: []string{"PROVIDER_KEY=" + modeltest.Key},
		Apps: []meshtest.App{{ID: "a"}, {
			ID: "b", Capabilities: meshtest.Capability("work", "max_tokens: 50000"),
			Config: m.provider.Gateways("{small: provider-model-a}", "env:PROVIDER_KEY"),
		}},
	})
	return m
}

// begin starts a task, and has it make one call that costs 120 tokens.
func (m *chargedMesh) begin() *meshtest.Call {
	task := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	m.AssertStatus(http.StatusOK, task.Client, "POST /openai"+modeltest.Chat, chatBody("hello"))
	return task
}

// hang has a task make a call with 500 tokens of output, and returns once the provider holds it.
func (m *chargedMesh) hang(t *testing.T, task *meshtest.Call) {
	m.calls.Go(func() {
		// The call is cut off, so it has no answer to check.
		_, _ = meshtest.Send(t.Context(), task.Client, "POST /openai"+modeltest.Chat,
			`{"max_tokens":500,`+chatBody("hang")[1:])
	})
	meshtest.Receive(t, "the call to reach the provider", m.hanging)
}

// awaitCharge waits until a delegation has the given settlement, and returns its charge.
func (m *chargedMesh) awaitCharge(t *testing.T, id protocol.ID, settlement audit.Settlement) int64 {
	var last audit.Entry
	meshtest.Eventually(t, "the charge is "+string(settlement), func() bool {
		path := "/v1/audit?delegation_id=" + string(id)
		page := meshtest.Read[audit.Page[audit.Entry]](m.Mesh, m.Governance.Client, path)
		last = page.Entries[len(page.Entries)-1]
		return last.Settlement == settlement
	})
	return last.Tokens
}

func TestModelCallsAreChargedThroughAnAnswerACancelAndACrash(t *testing.T) {
	t.Parallel()
	m := newChargedMesh(t)
	m.Start()
	a, b := m.Node("a"), m.Node("b")

	modest := m.Finish(a.Client, m.begin(), `{"data":1,"tokens":{"total_tokens":0}}`)
	assert.Equal(t, &protocol.Tokens{Input: 100, Output: 20, Total: 120}, modest.Tokens)
	assert.EqualValues(t, 120, m.awaitCharge(t, modest.DelegationID, audit.Metered))
	shown := meshtest.MustRunCommand(t, "get", string(modest.DelegationID), "--config", b.Config)
	assert.Regexp(t, `120 tokens in 1 call.*\n +small: 70 input, 30 cached, 0 written to the cache, 20 output`, shown)

	greater := m.Finish(a.Client, m.begin(), `{"data":1,"tokens":{"total_tokens":999}}`)
	assert.EqualValues(t, 999, m.awaitCharge(t, greater.DelegationID, audit.Metered))

	cancelled := m.begin()
	m.hang(t, cancelled)
	_, err := a.Cancel(t.Context(), cancelled.DelegationID)
	require.NoError(t, err)
	m.calls.Wait()
	cutOff := m.awaitCharge(t, cancelled.DelegationID, audit.Metered)
	assert.InDelta(t, 120+500+25, cutOff, 25, "the first call, and the second's output and estimated input")

	crashed := m.begin()
	m.hang(t, crashed)
	meshtest.Eventually(t, "the first call is settled", func() bool {
		task := meshtest.Read[agentapi.TaskDetail](m.Mesh, b.Client, "/v1/tasks/"+string(crashed.DelegationID))
		return task.Metered.Calls == 1
	})
	b.Restart()
	ended := m.AwaitEnd(a.Client, crashed.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted)
	assert.Equal(t, cutOff, ended.Tokens.Total)
	assert.Equal(t, cutOff, m.awaitCharge(t, crashed.DelegationID, audit.Metered))

	// The sender has already recorded the metered tokens when the agent reports more.
	m.AwaitIdle(a, b)
	m.AssertStatus(http.StatusOK, cancelled.Client, "POST /v1/task/result", `{"data":1,"tokens":{"total_tokens":7000}}`)
	meshtest.Eventually(t, "the late report is charged", func() bool {
		usage := meshtest.Read[ledger.Usage](m.Mesh, m.Governance.Client, "/v1/usage")
		return usage.Total.Metered == 120+999+7000+cutOff
	})
}

// toolLoop makes 20 calls, four at a time. Each round sends the conversation again, with 20 KB of tools' results more.
func toolLoop(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
	openAI := &localclient.Client{URL: task.Sidecar.OpenAIURL, Token: task.Sidecar.Token, Transport: &http.Transport{
		DisableKeepAlives: true,
	}}
	statuses := make([]int, 20)
	for round := range 5 {
		body := chatBody(strings.Repeat("a result. ", 2000*(round+1)))
		var calls sync.WaitGroup
		for i := range 4 {
			calls.Go(func() {
				// A call that fails leaves its status at 0.
				response, _ := meshtest.Send(ctx, openAI, "POST /chat/completions", body)
				statuses[4*round+i] = response.Status
			})
		}
		calls.Wait()
	}
	return &agentapi.Answer{Data: protocol.Marshal(statuses)}
}

func TestAToolLoopRunsOnANewMeshWithOnlyAGatewayAndAModelAdded(t *testing.T) {
	t.Parallel()
	provider := modeltest.Start(t, func(modeltest.Call) modeltest.Reply { return modeltest.Reply{Output: 1000} })
	agent := httptest.NewServer(meshtest.Agent(toolLoop))
	t.Cleanup(agent.Close)
	dir, port := t.TempDir(), ports.Reserve(t, 20)
	imdp := func(args ...string) *exec.Cmd { return exec.CommandContext(t.Context(), meshtest.Binary(t), args...) }
	meshtest.MustRunCommand(t, "init", dir, "a", "b", "--base-port", strconv.Itoa(port))
	filetest.Write(t, dir, "keys/llm", modeltest.Key)
	filetest.Write(t, dir, "b.yaml",
		filetest.Read(t, filepath.Join(dir, "b.yaml"))+provider.Gateways("{small: provider-model-a}", "file:keys/llm"))
	filetest.Replace(t, filepath.Join(dir, "policy.yaml"), "models: []", "models: [small]")
	filetest.Replace(t, filepath.Join(dir, "b.manifest.yaml"), "command: [imdp, echo-agent]", "http: "+agent.URL)
	assert.NotContains(t, meshtest.MustRunCommand(t, "check", dir), "warning")

	up := imdp("up", dir)
	require.NoError(t, up.Start())
	t.Cleanup(func() { _ = up.Wait() }) // The test's context has killed it by then.
	config := filepath.Join(dir, "a.yaml")
	meshtest.Eventually(t, "a can reach b", func() bool {
		out, _ := imdp("capabilities", "--config", config).Output()
		return strings.Contains(string(out), "echo")
	})
	delegate := imdp("delegate", "echo", "--config", config, "--context", "-", "--json")
	delegate.Stdin = strings.NewReader(`{"message": 1}`)
	out, err := delegate.Output()
	require.NoError(t, err, "%s", out)
	var d agentapi.Delegation
	require.Nil(t, protocol.Unmarshal(out, &d))
	assert.JSONEq(t, "["+strings.Repeat("200,", 19)+"200]", meshtest.RequireData(t, &d))
	assert.Equal(t, provider.Tokens(), d.Tokens.Total)
	assert.Greater(t, provider.Tokens(), int64(250_000))
}
