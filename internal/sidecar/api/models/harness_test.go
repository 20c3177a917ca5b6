package models_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/account"
	"imdp/internal/sidecar/api/models"
	"imdp/internal/sidecar/modelclient"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/memnet"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/modeltest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	chat       = "/openai/v1/chat/completions"
	responses  = "/openai/v1/responses"
	embeddings = "/openai/v1/embeddings"
	messages   = "/anthropic/v1/messages"

	maxBody = 1 << 20
)

// meter is the endpoints on a real store, in front of a mock provider. A task's token is its delegation id.
type meter struct {
	t        *testing.T
	url      string
	provider *modeltest.Provider
	store    *store.Store
	api      *models.API
	client   *http.Client
}

// start serves the models small and large through both APIs.
func start(t *testing.T, script modeltest.Script) *meter {
	source := filepath.Join(t.TempDir(), "store.db")
	stored, err := store.Open(t.Context(), sqldb.Options{Source: source, Owner: "b", Lease: time.Minute})
	require.NoError(t, err)
	t.Cleanup(stored.Close)
	metrics := telemetry.NewMetrics()
	accounts := account.New(account.Options{Store: stored, Governance: memnet.New("b").Governance, Metrics: metrics})
	t.Cleanup(accounts.Close)
	transport := httpx.NewOutbound(nil, time.Minute, "test")
	t.Cleanup(transport.CloseIdleConnections)
	shed := func(string) {}
	m := &meter{t: t, store: stored, provider: modeltest.Start(t, script), api: &models.API{
		Task: func(ctx context.Context, token string) (*store.Task, error) {
			task, err := stored.Task(ctx, store.NewTaskRef("a", protocol.ID(token)))
			if task == nil && err == nil {
				return nil, httpx.BadToken()
			}
			return task, err
		},
		Accounts: accounts,
		Gateways: &modelclient.Client{Transport: transport},
		Limits:   config.Limits{MaxBody: maxBody, MaxNesting: 128},
		Bodies:   httpx.NewBodies(maxBody, maxBody, meshtest.Patience, shed),
		Answers:  httpx.NewBudget(maxBody, time.Minute, shed),
		Metrics:  metrics,
		Tracer:   &telemetry.Tracer{},
	}}
	m.configure(m.provider.URL)
	router := chi.NewRouter()
	m.api.Mount(router)
	server := httptest.NewServer(router)
	t.Cleanup(server.Close)
	m.url, m.client = server.URL, server.Client()
	return m
}

func (m *meter) configure(url string) {
	names := []config.ModelName{{Policy: "large", Provider: "model-b"}, {Policy: "small", Provider: "model-a"}}
	m.api.Gateways.Configure([]config.ModelGateway{
		{API: config.OpenAI, URL: url + "/v1", Key: modeltest.Key, Models: names, MaxOutput: 500},
		{API: config.Anthropic, URL: url, Key: modeltest.Key, Models: names, MaxOutput: 500},
	})
}

// agent makes the calls of one task.
type agent struct {
	*meter
	task *store.Task
}

// agent starts a task that may use the model small.
func (m *meter) agent(maxTokens int64) agent {
	now := m.store.Now()
	ref := store.NewTaskRef("a", protocol.NewID(now))
	terms := protocol.Governance{MaxTokens: &maxTokens, Models: []string{"small"}}
	_, err := m.store.Admit(&store.Task{
		Ref: ref, Originator: "a", CapabilityID: "work", State: agentapi.TaskQueued, CreatedAt: now,
		Deadline: now.Add(time.Hour), Terms: store.TaskTerms{Governance: terms},
	})
	require.NoError(m.t, err)
	epoch, _ := m.store.Epoch()
	task, err := m.store.Start(ref, epoch)
	require.NoError(m.t, err)
	return agent{m, task}
}

// open posts a body, or gets the path if the body is empty. Header has names and values in turn.
func (a agent) open(path, body string, header ...string) *http.Response {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(a.t.Context(), method, a.url+path, strings.NewReader(body))
	require.NoError(a.t, err)
	request.Header.Set("Authorization", "Bearer "+string(a.task.Ref.ID()))
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := a.client.Do(request)
	require.NoError(a.t, err)
	a.t.Cleanup(func() { response.Body.Close() })
	return response
}

// answer is a response that has been read.
type answer struct {
	*http.Response
	text   string
	broken bool
}

func (a agent) call(path, body string, header ...string) answer {
	response := a.open(path, body, header...)
	text, err := io.ReadAll(response.Body)
	return answer{response, string(text), err != nil}
}

// spent waits until no call is in flight, and returns what the task has been charged.
func (a agent) spent() (spent protocol.Metered) {
	meshtest.Eventually(a.t, "every call is charged", func() bool {
		account, err := a.store.Account(a.t.Context(), a.task.Ref)
		require.NoError(a.t, err)
		if account != nil {
			spent = account.Spent
		}
		return account == nil || account.InFlight == 0
	})
	return spent
}

func always(reply modeltest.Reply) modeltest.Script {
	return func(modeltest.Call) modeltest.Reply { return reply }
}
