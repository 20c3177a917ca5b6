package modelsdks

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/localclient"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/modeltest"
	"imdp/internal/test/kit/otlptest"
)

func TestMain(m *testing.M) { meshtest.Main(m) }

const maxTokens = 30_000

// Only a's entry may apply to a's chain, so the wider ones of b and c must change nothing.
const policy = `
originators:
  - app_id: a
    models: [small]
    budget: {tokens: 1000000, per: 24h, default_max_tokens: 30000}
    may_delegate: &anything [{to: "*", capabilities: ["*"], context_types: ["*"]}]
  - {app_id: "*", models: ["*"], may_delegate: *anything}
`

// startMesh starts a mesh in which b and c offer `work`, and have gateways with the models small and large.
func startMesh(t *testing.T, provider *modeltest.Provider, env ...string) *meshtest.Mesh {
	b, c := meshtest.Offering("b", "work"), meshtest.Offering("c", "work")
	b.Config = provider.Gateways("{small: provider-model-a, large: provider-model-b}", "env:PROVIDER_KEY")
	c.Config = b.Config
	return meshtest.Start(t, meshtest.Spec{
		Policy: policy, Apps: []meshtest.App{{ID: "a"}, b, c}, Env: append(env, "PROVIDER_KEY="+modeltest.Key),
	})
}

// awaitCharge waits until governance has charged the tokens as metered, and nothing else.
func awaitCharge(t *testing.T, governance *localclient.Client, tokens int64) {
	meshtest.Eventually(t, fmt.Sprintf("governance has charged %d tokens", tokens), func() bool {
		usage, err := localclient.Get[ledger.Usage](t.Context(), governance, "/v1/usage")
		require.NoError(t, err)
		total := usage.Total
		return total.Metered == tokens && total.Reserved+total.Reported+total.Assumed == 0
	})
}

func TestALoopingAgentIsStoppedAndChargedWhatTheProviderCounted(t *testing.T) {
	t.Parallel()
	// Each byte of the prompt is a token, which is the worst case for the estimate.
	provider := modeltest.Start(t, func(call modeltest.Call) modeltest.Reply {
		return modeltest.Reply{Input: int64(len(call.Body)), Output: 300}
	})
	m := startMesh(t, provider)
	task := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	c, prompt := newClients(t, task.Sidecar), strings.Repeat("x7", 500)
	var loops sync.WaitGroup
	for i := range 16 {
		way := c.ways()[i%len(c.ways())]
		loops.Go(func() {
			var err error
			for err == nil {
				_, err = way.ask(t.Context(), "small", prompt)
			}
			status, body := refusalOf(err)
			assert.Equal(t, http.StatusPaymentRequired, status, "%s: %v", way.name, err)
			assert.Contains(t, body, "BUDGET_EXHAUSTED")
		})
	}
	loops.Wait()
	calls := provider.Calls()
	assert.EqualValues(t, len(calls)+16, c.requests.Load(), "no refusal was retried")
	assert.Greater(t, provider.Tokens(), int64(maxTokens*9/10))
	assert.Less(t, provider.Tokens(), int64(maxTokens+len(prompt)))

	d := m.Finish(m.Client("a"), task, `{"data": 1, "tokens": {"total_tokens": 0}}`)
	assert.Equal(t, provider.Tokens(), d.Tokens.Used())
	awaitCharge(t, m.Governance.Client, provider.Tokens())
}

func TestAModelOutsideTheAllowNeverReachesTheProvider(t *testing.T) {
	t.Parallel()
	provider := modeltest.Start(t, nil)
	m := startMesh(t, provider)
	parent := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	child := m.Hold(parent.Client, meshtest.RequestTo("c", "work"))
	for _, task := range []*meshtest.Call{parent, child} {
		c, refused := newClients(t, task.Sidecar), 0
		assertRefused := func(_ any, err error) {
			status, body := refusalOf(err)
			assert.Equal(t, http.StatusForbidden, status, "at depth %d: %v", task.DelegationDepth, err)
			assert.Contains(t, body, "MODEL_NOT_ALLOWED")
			refused++
		}
		for _, model := range []string{"large", "provider-model-b", "unlisted"} {
			for _, way := range c.ways() {
				assertRefused(way.ask(t.Context(), model, "Hello"))
			}
			assertRefused(c.openai.Embeddings.New(t.Context(), embeddingParams(model, "Hello")))
			assertRefused(
				c.anthropic.Messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{Model: model}),
			)
		}
		assert.EqualValues(t, refused, c.requests.Load(), "no refusal was retried")
	}
	require.Empty(t, provider.Calls())

	_, err := newClients(t, child.Sidecar).openai.Embeddings.New(t.Context(), embeddingParams("small", "Hello"))
	require.NoError(t, err)
	assert.Equal(t, "provider-model-a", provider.Calls()[0].Model)
}

func TestACancelEndsEveryStreamWithAnErrorAndLaterCallsAreRefused(t *testing.T) {
	t.Parallel()
	waiting := make(chan bool, 6)
	provider := modeltest.Start(t, func(modeltest.Call) modeltest.Reply {
		return modeltest.Reply{BeforeChunk: func(ctx context.Context, index int) {
			if index == 1 {
				waiting <- true
				<-ctx.Done()
			}
		}}
	})
	m := startMesh(t, provider)
	task := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	c := newClients(t, task.Sidecar)
	var calls sync.WaitGroup
	for _, way := range c.ways() {
		calls.Go(func() {
			_, err := way.ask(t.Context(), "small", "Hello")
			assert.Regexp(t, "(?i)task_ended", fmt.Sprint(err, fmt.Sprint(refusalOf(err))), way.name)
		})
		meshtest.Receive(t, way.name+" is in flight", waiting)
	}
	m.AssertStatus(http.StatusOK, m.Client("a"), "POST /v1/delegations/"+string(task.DelegationID)+"/cancel", "")
	calls.Wait()
	_, err := c.message(t.Context(), "small", "Hello")
	status, _ := refusalOf(err)
	assert.Equal(t, http.StatusGone, status)
	assert.EqualValues(t, len(c.ways())+1, c.requests.Load(), "nothing was retried")
}

func TestNoPromptOrKeyIsKeptAnywhere(t *testing.T) {
	t.Parallel()
	const prompt, reply = "the-words-of-a-prompt", "the-words-of-an-answer"
	provider := modeltest.Start(t, func(call modeltest.Call) modeltest.Reply {
		body := string(call.Body)
		if strings.Contains(body, "refuse") {
			return modeltest.Reply{Status: 401, Body: `{"error":{"message":"` + modeltest.Key + prompt + `"}}`}
		}
		return modeltest.Reply{Chunks: []string{reply}, BreakOff: call.Stream && strings.Contains(body, "break")}
	})
	traces := otlptest.Start(t)
	m := startMesh(t, provider, append(traces.Env(), "IMDP_LOG_LEVEL=debug")...)
	task := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	c := newClients(t, task.Sidecar)
	for _, way := range c.ways() {
		for _, ask := range [][2]string{{"small", ""}, {"small", "refuse"}, {"small", "break"}, {"large", ""}} {
			_, err := way.ask(t.Context(), ask[0], prompt+ask[1])
			assert.NotContains(t, fmt.Sprint(refusalOf(err)), modeltest.Key)
		}
	}
	m.AssertStatus(http.StatusBadRequest, task.Client, "POST /openai/v1/responses", `{"`+prompt+`":[`+prompt)
	require.Contains(t, string(provider.Calls()[0].Body), prompt)
	m.Finish(m.Client("a"), task, `{"data": 1}`)
	m.AwaitRecord(task.DelegationID)

	b := m.Node("b")
	places := map[string]string{
		"the task":       string(task.Body) + fmt.Sprint(task.Request.Header),
		"its details":    m.AssertStatus(http.StatusOK, b.Client, "GET /v1/tasks/"+string(task.DelegationID), ""),
		"the delegation": string(protocol.Marshal(m.Delegation(m.Client("a"), task.DelegationID))),
		"the audit log":  m.AssertStatus(http.StatusOK, m.Governance.Client, "GET /v1/audit", ""),
		"the metrics":    b.Scrape() + m.Governance.Scrape(),
	}
	// The files are read before and after the stop, which empties the stores' write-ahead logs and sends the spans.
	readFiles := func(when string) {
		require.NoError(t, filepath.WalkDir(m.Dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				places[filepath.Base(path)+when] = filetest.Read(t, path)
			}
			return err
		}))
	}
	readFiles("")
	for _, id := range []string{"a", "b", "c", protocol.GovernanceID} {
		m.Node(id).Stop()
	}
	readFiles(" after the stop")
	places["the traces"] = fmt.Sprint(traces.Spans())

	require.Contains(t, places["the traces"], "imdp.model:small")
	require.Contains(t, places["b.db after the stop"], "small")
	require.Contains(t, b.Log(), "broke off its answer")
	for place, text := range places {
		for _, secret := range []string{prompt, reply, modeltest.Key} {
			assert.False(t, strings.Contains(text, secret), "%s has %s", place, secret)
		}
	}
	for _, call := range provider.Calls() {
		assert.NotContains(t, fmt.Sprint(call.Header), task.Sidecar.Token)
	}
}

func TestAReloadChangesTheGateways(t *testing.T) {
	t.Parallel()
	first, second := modeltest.Start(t, nil), modeltest.Start(t, nil)
	m := startMesh(t, first)
	c := newClients(t, m.Hold(m.Client("a"), meshtest.RequestTo("b", "work")).Sidecar)
	m.Edit("b.yaml", first.URL, second.URL)
	m.Node("b").Reload()
	_, err := c.chat(t.Context(), "small", "Hello")
	require.NoError(t, err)
	assert.Empty(t, first.Calls())
	assert.Len(t, second.Calls(), 1)
	assert.Contains(t, m.AssertStatus(http.StatusForbidden, m.Client("b"), "GET /openai/v1/models", ""), "local.token")
}
