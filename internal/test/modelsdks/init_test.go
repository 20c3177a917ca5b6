package modelsdks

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
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/modeltest"
	"imdp/internal/test/kit/pagetest"
	"imdp/internal/test/kit/ports"
	"imdp/internal/test/kit/project"
)

func TestTheGuideHolds(t *testing.T) {
	provider := modeltest.Start(t, nil)
	t.Setenv("PROVIDER_KEY", modeltest.Key)
	page := filetest.Read(t, project.Path("docs/guides/models.md"))
	require.Contains(t, page, "https://llm.internal/v1")
	pagetest.Follow(t, meshtest.Binary(t), strings.ReplaceAll(page, "https://llm.internal", provider.URL))
	calls := provider.Calls()
	require.Len(t, calls, 1)
	assert.Equal(t, "provider-model-a", calls[0].Model)
}

const searchesPerRound, rounds = 3, 5

// toolLoop makes 20 calls. In each of five rounds the model asks for three searches, which run side by side and each
// ask a model too. The conversation, which has an image, grows by 12 KB in each round.
func toolLoop(ctx context.Context, t *testing.T, c *clients) {
	image := openai.ChatCompletionContentPartImageImageURLParam{
		URL: "data:image/png;base64," + strings.Repeat("AAAA", 1<<20),
	}
	conversation := chatParams("small", "What does this show?")
	conversation.Messages = append(conversation.Messages,
		openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{openai.ImageContentPart(image)}))
	conversation.Tools = []openai.ChatCompletionToolUnionParam{
		openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "search"}),
	}
	ways, page := c.ways(), strings.Repeat("word ", 800)
	for round := range rounds {
		completion, err := c.openai.Chat.Completions.New(ctx, conversation)
		if !assert.NoError(t, err) {
			return
		}
		message := completion.Choices[0].Message
		conversation.Messages = append(conversation.Messages, message.ToParam())
		var searches sync.WaitGroup
		for i, call := range message.ToolCalls {
			conversation.Messages = append(conversation.Messages, openai.ToolMessage(page, call.ID))
			searches.Go(func() {
				way := ways[(round*searchesPerRound+i)%len(ways)]
				text, err := way.ask(ctx, "small", page)
				assert.NoError(t, err, way.name)
				assert.Equal(t, "Hello there.", text, way.name)
			})
		}
		searches.Wait()
	}
}

// toolScript asks for the searches, and answers a round's searches only once all of them have arrived.
func toolScript() modeltest.Script {
	var arrived sync.WaitGroup
	return func(call modeltest.Call) modeltest.Reply {
		if strings.Contains(string(call.Body), `"tools"`) {
			arrived.Add(searchesPerRound)
			return modeltest.Reply{Input: 12_000, Tools: []string{"search", "search", "search"}}
		}
		arrived.Done()
		arrived.Wait()
		return modeltest.Reply{}
	}
}

func TestAToolLoopRunsOnAMeshFromInit(t *testing.T) {
	t.Parallel()
	provider := modeltest.Start(t, toolScript())
	agent := httptest.NewServer(meshtest.Agent(func(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
		toolLoop(ctx, t, newClients(t, task.Sidecar))
		return &agentapi.Answer{Data: protocol.Raw(`"done"`)}
	}))
	defer agent.Close()

	dir := t.TempDir()
	meshtest.MustRunCommand(t, "init", dir, "planner", "researcher", "--base-port", strconv.Itoa(ports.Reserve(t, 15)))
	filetest.Write(t, dir, "keys/llm", modeltest.Key)
	filetest.Write(t, dir, "researcher.yaml", filetest.Read(t, filepath.Join(dir, "researcher.yaml"))+
		provider.Gateways("{small: provider-model-a}", "file:keys/llm"))
	filetest.Replace(t, filepath.Join(dir, "policy.yaml"), "models: []", "models: [small]")
	filetest.Replace(t, filepath.Join(dir, "researcher.manifest.yaml"),
		"command: [imdp, echo-agent]", fmt.Sprintf("http: %q", agent.URL))

	up := exec.Command(meshtest.Binary(t), "up", dir)
	require.NoError(t, up.Start())
	defer func() {
		assert.NoError(t, up.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, up.Wait())
	}()
	planner := localClient(t, filepath.Join(dir, "planner.yaml"))
	meshtest.Eventually(t, "the capability is offered", func() bool {
		offers, err := meshtest.Send(t.Context(), planner, "GET /v1/capabilities", "")
		return err == nil && strings.Contains(string(offers.Body), "researcher")
	})
	request := protocol.Raw(`{"capability_id":"echo","context":{"message":{}}}`)
	d, err := localclient.Post[agentapi.Delegation](t.Context(), planner, "/v1/delegations?wait=60", request)
	require.NoError(t, err)

	assert.Equal(t, `"done"`, meshtest.RequireData(t, d))
	assert.Len(t, provider.Calls(), rounds*(1+searchesPerRound))
	for _, call := range provider.Calls() {
		assert.EqualValues(t, config.DefaultMaxOutput, call.Limit)
	}
	awaitCharge(t, localClient(t, filepath.Join(dir, "governance.yaml")), provider.Tokens())
}

func localClient(t *testing.T, configFile string) *localclient.Client {
	url, token, _, err := config.LoadLocal(configFile, "")
	require.NoError(t, err)
	return &localclient.Client{URL: url, Token: string(token), Transport: &http.Transport{DisableKeepAlives: true}}
}
