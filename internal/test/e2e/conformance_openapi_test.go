package e2e

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	localapi "imdp/internal/sidecar/api/local"
	peerapi "imdp/internal/sidecar/api/peer"
	"imdp/internal/test/kit/apitest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func TestEveryServedRouteIsDocumented(t *testing.T) {
	documents, err := apiDocuments()
	require.NoError(t, err)
	routers := map[string]*chi.Mux{}
	for name := range documents {
		routers[name] = httpx.NewRouter(nil)
	}
	new(signedhttp.Verifier).Mount(routers["peer"], peerapi.Routes(nil, nil, zerolog.Nop())...)
	new(localapi.API).Mount(routers["local"])
	new(signedhttp.Verifier).Mount(routers["governance"], govapi.SignedRoutes(nil)...)
	govapi.MountLocal(routers["governance"], nil, zerolog.Nop())
	for name, router := range routers {
		assert.NoError(
			t,
			chi.Walk(router, func(method, route string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
				assert.Contains(t, documents[name].Operations(), method+" "+route, "api/%s.openapi.yaml", name)
				return nil
			}),
		)
	}
}

// TestEveryDocumentedOperationMatchesRealTraffic checks requests as well as answers, the sidecars' own among them.
func TestEveryDocumentedOperationMatchesRealTraffic(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	succeeded := map[string]bool{}
	seen := func(e apitest.Exchange) {
		document := documentFor(e)
		assert.NoError(t, document.CheckRequest(e), "%s %s %s", e.Request.Method, e.Path, e.RequestBody)
		assert.NoError(t, document.CheckAnswer(e), "%s %s: %d %s", e.Request.Method, e.Path, e.Status, e.Body)
		mu.Lock()
		defer mu.Unlock()
		succeeded[document.Operation(e)] = succeeded[document.Operation(e)] || e.Status/100 == 2
	}
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	s := startStand(t, standOptions{
		seen: seen,
		Spec: meshtest.Spec{Front: func(_, target string) string {
			to, err := url.Parse(target)
			require.NoError(t, err)
			proxy := httputil.NewSingleHostReverseProxy(to)
			proxy.Transport = apitest.Tap{Next: transport, Seen: seen}
			front := httptest.NewServer(proxy)
			t.Cleanup(front.Close)
			return front.URL
		}},
		capabilities: `
  - capability_id: full
    description: Uses every key.
    input_context_types: [{context_type: input, description: In., schema: {type: object}}]
    output_context_type: {context_type: output, description: Out., schema: {type: object}}
    max_tokens: 100
    models: [small]
    consent_tier: 1
    heartbeat_seconds: 100
    run: {http: "{{agent}}"}
`,
	})
	s.useTheSidecars()
	s.useGovernance()
	for _, n := range []*meshtest.Node{s.a, s.Governance} {
		s.ok(n.Client, "GET /metrics", nil)
		for _, listener := range []string{n.URL, n.Client.URL} {
			s.ok(&localclient.Client{URL: listener}, "GET /healthz", nil)
			s.ok(&localclient.Client{URL: listener}, "GET /readyz", nil)
		}
	}

	documents, _ := apiDocuments()
	mu.Lock()
	defer mu.Unlock()
	for name, document := range documents {
		for _, operation := range document.Operations() {
			assert.True(t, succeeded[operation], "%s of api/%s.openapi.yaml was not exercised; these were: %s",
				operation, name, strings.Join(slices.Sorted(maps.Keys(succeeded)), ", "))
		}
	}
}

// useTheSidecars makes each call of the peer and local APIs, in states that bring out the optional fields.
func (s *stand) useTheSidecars() {
	// reply answers the agent's call, and holds both to the webhook.
	reply := func(task *playedCall, status int, body any) {
		s.seen(apitest.Exchange{
			Path: "task", Request: task.request, RequestBody: task.body,
			Status: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: testpeer.Encode(body),
		})
		task.answer(status, body)
	}
	request := asking(
		"full",
	).With("delegate", "b").
		With("timeout_seconds", 100).
		With("user_id", "u-1").
		With("context", testpeer.Raw(`{"input":{},"other":1}`))
	s.ok(s.a.Client, "GET /v1/peers", nil)
	s.ok(s.a.Client, "POST /v1/delegations?dry_run=true", request)
	s.ok(s.a.Client, "POST /v1/delegations?dry_run=true", asking("absent"))
	s.ok(s.a.Client, "POST /v1/delegations?wait=60", asking("full").Without("context"))

	id := s.ask(
		request,
		"Idempotency-Key",
		"k",
		"Traceparent",
		"00-0123456789abcdef0123456789abcdef-0123456789abcdef-01",
	)
	task := s.task(id, 1)
	reply(task, http.StatusAccepted, nil)
	s.ok(task.sidecar(), "GET /v1/task", nil)
	s.ok(task.sidecar(), "POST /v1/task/progress", `{"message":"half","fraction":0.5}`)
	s.reaches(id, "progress.message", "half")
	s.ok(task.sidecar(), "POST /v1/delegations?wait=60", asking("echo").With("delegate", "a"))
	child := s.ok(task.sidecar(), "POST /v1/delegations", asking("lookup")).ID()
	s.p.Post(s.b, testpeer.Result, testpeer.Success(s.p.Await(testpeer.Delegate, child).JSON(), "1"))
	s.ok(task.sidecar(), "GET /v1/delegations/"+child+"?wait=60", nil)
	s.ok(
		task.sidecar(),
		"POST /v1/task/result",
		`{"data":{},"tokens":{"input_tokens":1,"output_tokens":2,"total_tokens":3}}`,
	)
	assert.Len(s.t, s.ends(id, "SUCCESS", "").List("sub_delegations"), 2)
	assert.Contains(s.t, s.call(s.a.Client, "GET /v1/delegations/"+id+"/events", nil).String(), "event: progress")
	s.audited(id, "RECORD")

	failing := s.ask(asking("work"))
	reply(
		s.task(failing, 1),
		http.StatusOK,
		`{"status":"FAILED","error":{"code":"NO","message":"no","retryable":true,"retry_after_seconds":1}}`,
	)
	s.ends(failing, "FAILED", "NO")

	cancelled := s.ask(asking("work"))
	task = s.task(cancelled, 1)
	s.ok(s.a.Client, "POST /v1/delegations/"+cancelled+"/cancel", nil)
	meshtest.Eventually(s.t, "the CANCEL arrives", func() bool { return task.request.Context().Err() != nil })
	assert.Equal(
		s.t,
		true,
		s.ok(task.sidecar(), "POST /v1/task/result", `{"data":1,"tokens":{"total_tokens":5}}`).Get("late"),
	)
	meshtest.Eventually(
		s.t,
		"the late tokens arrive",
		func() bool { return s.get(cancelled).Int("late_result.tokens.total_tokens") == 5 },
	)
	s.p.Post(s.b, testpeer.Cancel, testpeer.Envelope(testpeer.Cancel, testpeer.NewID()))
	s.refused(s.p.Post(s.b, testpeer.Delegate, s.p.NewDelegate("b", "echo", emptyInput)), "GOVERNANCE_DENIED")

	allowed, sent := s.p.NewDelegate("b", "echo", emptyInput), s.p.NewDelegate("b", "echo", emptyInput)
	s.p.Post(s.Governance, testpeer.Request, testpeer.RequestFor(allowed))
	parcel := func(kind, depth string, message testpeer.Object) testpeer.Object {
		return testpeer.Object{"kind": kind, "request_id": message.ID(), "depth": depth, "message": message}
	}
	batch := s.p.Message(
		s.b,
		testpeer.Batch,
		testpeer.Envelope(testpeer.Batch, "").Without("delegation_id").With("messages", []testpeer.Object{
			parcel(
				testpeer.Delegate,
				"1",
				allowed,
			),
			parcel(testpeer.Delegate, "2", sent),
			parcel(testpeer.Result, "", testpeer.Success(sent, "1")),
		}),
	)
	batch.URL = s.b.URL + "/imdp/v1/batch"
	answers := s.p.Send(batch).JSON()
	assert.Equal(
		s.t,
		[]int{202, 400, 404},
		[]int{answers.Int("answers.0.status"), answers.Int("answers.1.status"), answers.Int("answers.2.status")},
	)
	s.p.Await(testpeer.Result, allowed.ID())

	s.ok(s.a.Client, "GET /v1/delegations?limit=3&originator=a&delegate=b", nil)
	s.ok(s.b.Client, "GET /v1/tasks?limit=4", nil)
	s.ok(s.a.Client, "GET /v1/capabilities", nil)
	s.ok(s.a.Client, "GET /v1/peers", nil)
}

// useGovernance makes the calls to governance that the sidecars may not have made.
func (s *stand) useGovernance() {
	request := testpeer.RequestFor(s.p.NewDelegate("b", "echo", emptyInput))
	envelope := func(kind string) testpeer.Object { return testpeer.Envelope(kind, "").Without("delegation_id") }
	s.p.Post(s.Governance, testpeer.Request, request)
	s.p.Post(s.Governance, testpeer.Verify, request.With("message_type", testpeer.Verify))
	answers := s.p.Post(s.Governance, testpeer.Batch, envelope(testpeer.Batch).With("requests", []testpeer.Object{request, request.With("capability_id", "work")})).
		JSON()
	assert.Equal(
		s.t,
		[]string{"ALLOW", "DELEGATION_CONFLICT"},
		[]string{answers.Text("answers.0.decision.decision"), answers.Text("answers.1.error.code")},
	)
	record := testpeer.Object{
		"delegation_id": request.ID(),
		"app_id":        "p",
		"delegate":      "b",
		"capability_id": "echo",
		"status":        "FAILED",
	}
	s.p.Post(
		s.Governance,
		testpeer.Record,
		envelope(testpeer.Record).With("records", []testpeer.Object{record, record.With("app_id", "a")}),
	)

	s.ok(s.Governance.Client, "GET /v1/audit?user_id=u-1&limit=2", nil)
	s.ok(s.Governance.Client, "GET /v1/usage?by=user&since=2020-01-01&until=2200-01-01", nil)
	assert.Equal(s.t, true, s.ok(s.Governance.Client, "POST /v1/audit/erase-user", `{"user_id":"u-1"}`).Get("erased"))
	s.ok(s.Governance.Client, "GET /v1/audit?limit=1000", nil)
}
