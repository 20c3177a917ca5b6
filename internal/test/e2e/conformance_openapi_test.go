package e2e

import (
	"maps"
	"net/http"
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
	new(signedhttp.Verifier).Mount(routers["governance"], govapi.WatchRoute(nil))
	govapi.MountApps(routers["governance"], nil, zerolog.Nop())
	govapi.MountLocal(routers["governance"], nil, zerolog.Nop())
	for name, router := range routers {
		assertDocumented := func(method, route string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
			assert.Contains(t, documents[name].Operations(), method+" "+route, "api/%s.openapi.yaml", name)
			return nil
		}
		assert.NoError(t, chi.Walk(router, assertDocumented))
	}
}

const approveGuarded = meshtest.AllowAll +
	`      - {to: b, capabilities: [guarded], context_types: ["*"], approval: {by: [finance]}}`

// TestEveryDocumentedOperationMatchesRealTraffic checks requests and answers, also those between the daemons.
func TestEveryDocumentedOperationMatchesRealTraffic(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	succeeded := map[string]bool{}
	check := func(e apitest.Exchange) {
		document := documentFor(e)
		assert.NoError(t, document.CheckRequest(e), "%s %s %s", e.Request.Method, e.Path, e.RequestBody)
		assert.NoError(t, document.CheckAnswer(e), "%s %s: %d %s", e.Request.Method, e.Path, e.Status, e.Body)
		mu.Lock()
		defer mu.Unlock()
		succeeded[document.Operation(e)] = succeeded[document.Operation(e)] || e.Status/100 == 2
	}
	m := startConformanceMesh(t, conformanceSpec{
		check: check,
		Spec: meshtest.Spec{
			Approver: true,
			Policy:   approveGuarded,
			Intercept: func(_ string, next http.RoundTripper) http.RoundTripper {
				return apitest.Tap{Next: next, Seen: check}
			},
		},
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
	m.useTheSidecars()
	m.useApprovals()
	m.useGovernance()
	for _, n := range []*meshtest.Node{m.a, m.Governance} {
		m.sendOK(n.Client, "GET /metrics", nil)
		for _, listener := range []string{n.URL, n.Client.URL} {
			m.sendOK(&localclient.Client{URL: listener}, "GET /healthz", nil)
			m.sendOK(&localclient.Client{URL: listener}, "GET /readyz", nil)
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
func (m *conformanceMesh) useTheSidecars() {
	// reply answers the agent's call, and checks the call and the answer against the documented webhook.
	reply := func(task jsonCall, status int, body any) {
		m.check(apitest.Exchange{
			Path: "task", Request: task.Request, RequestBody: task.Body,
			Status: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: testpeer.Encode(body),
		})
		task.answer(status, body)
	}
	request := requestFor("full").With("delegate", "b").
		With("timeout_seconds", 100).
		With("user_id", "u-1").
		With("context", testpeer.Raw(`{"input":{},"other":1}`))
	m.sendOK(m.a.Client, "GET /v1/peers", nil)
	m.sendOK(m.a.Client, "POST /v1/delegations?dry_run=true", request)
	m.sendOK(m.a.Client, "POST /v1/delegations?dry_run=true", requestFor("absent"))
	m.sendOK(m.a.Client, "POST /v1/delegations?wait=60", requestFor("full").Without("context"))

	id := m.ask(request, "Idempotency-Key", "k", "Traceparent",
		"00-0123456789abcdef0123456789abcdef-0123456789abcdef-01")
	task := m.awaitCall(id, 1)
	reply(task, http.StatusAccepted, nil)
	m.sendOK(task.Client, "GET /v1/task", nil)
	m.sendOK(task.Client, "POST /v1/task/progress", `{"message":"half","fraction":0.5}`)
	m.awaitField(id, "progress.message", "half")
	m.sendOK(task.Client, "POST /v1/task/output", `{"text":"so far"}`)
	m.sendOK(task.Client, "POST /v1/delegations?wait=60", requestFor("echo").With("delegate", "a"))
	child := m.sendOK(task.Client, "POST /v1/delegations", requestFor("lookup")).ID()
	m.p.Post(m.b, testpeer.Result, testpeer.Success(m.p.Await(testpeer.Delegate, child).JSON(), "1"))
	m.sendOK(task.Client, "GET /v1/delegations/"+child+"?wait=60", nil)
	m.sendOK(task.Client, "POST /v1/task/result",
		`{"data":{},"tokens":{"input_tokens":1,"output_tokens":2,"total_tokens":3}}`)
	assert.Len(m.t, m.awaitEnd(id, "SUCCESS", "").List("sub_delegations"), 2)
	assert.Regexp(
		m.t,
		"(?s)event: output.*event: progress",
		m.send(m.a.Client, "GET /v1/delegations/"+id+"/events", nil),
	)
	m.awaitAudit(id, "RECORD")

	failing := m.ask(requestFor("work"))
	reply(m.awaitCall(failing, 1), http.StatusOK,
		`{"status":"FAILED","error":{"code":"NO","message":"no","retryable":true,"retry_after_seconds":1}}`)
	m.awaitEnd(failing, "FAILED", "NO")

	asking := m.ask(requestFor("work"))
	reply(m.awaitCall(asking, 1), http.StatusOK, asksForAnAccount(`1`))
	m.awaitEnd(asking, "FAILED", "INPUT_REQUIRED")
	answer := testpeer.Object{"continues": asking, "answer": 7}
	m.send(m.a.Client, "POST /v1/delegations", answer.With("answer", "seven"))
	reply(m.awaitCall(m.ask(answer), 1), http.StatusOK, `{"data":1}`)
	m.send(m.a.Client, "POST /v1/delegations", answer)
	m.sendOK(m.a.Client, "GET /v1/delegations?conversation_id="+asking, nil)

	stopped := m.ask(requestFor("work"))
	m.awaitCall(stopped, 1)
	m.sendOK(m.b.Client, "POST /v1/tasks/"+stopped+"/cancel?sender=a", nil)
	m.awaitEnd(stopped, "FAILED", "CANCELLED")

	crashed := m.ask(requestFor("work"))
	m.awaitCall(crashed, 1).answer(http.StatusInternalServerError, "a traceback")
	m.awaitEnd(crashed, "FAILED", "AGENT_ERROR")
	assert.Contains(m.t, m.sendOK(m.b.Client, "GET /v1/tasks/"+crashed, nil).Text("cause"), "a traceback")

	cancelled := m.ask(requestFor("work"))
	task = m.awaitCall(cancelled, 1)
	m.sendOK(m.a.Client, "POST /v1/delegations/"+cancelled+"/cancel", nil)
	m.AwaitAbort(task.Call)
	assert.Equal(m.t, true,
		m.sendOK(task.Client, "POST /v1/task/result", `{"data":1,"tokens":{"total_tokens":5}}`).Get("late"))
	meshtest.Eventually(m.t, "the late tokens arrive", func() bool {
		return m.get(cancelled).Int("late_result.tokens.total_tokens") == 5
	})
	m.p.Post(m.b, testpeer.Cancel, testpeer.Envelope(testpeer.Cancel, testpeer.NewID()))
	assertRefusal(m.t, m.p.Post(m.b, testpeer.Delegate, m.p.NewDelegate("b", "echo", emptyInput)), "GOVERNANCE_DENIED")

	allowed, sent := m.p.NewDelegate("b", "echo", emptyInput), m.p.NewDelegate("b", "echo", emptyInput)
	m.p.Post(m.Governance, testpeer.Request, testpeer.RequestFor(allowed))
	item := func(kind, depth string, message testpeer.Object) testpeer.Object {
		return testpeer.Object{"kind": kind, "request_id": message.ID(), "depth": depth, "message": message}
	}
	items := []testpeer.Object{
		item(testpeer.Delegate, "1", allowed),
		item(testpeer.Delegate, "2", sent),
		item(testpeer.Result, "", testpeer.Success(sent, "1")),
	}
	envelope := testpeer.Envelope(testpeer.Batch, "").Without("delegation_id")
	batch := m.p.Message(m.b, testpeer.Batch, envelope.With("messages", items))
	batch.URL = m.b.URL + "/imdp/v1/batch"
	answers := m.p.Send(batch).JSON()
	assert.Equal(m.t, []int{202, 400, 404},
		[]int{answers.Int("answers.0.status"), answers.Int("answers.1.status"), answers.Int("answers.2.status")})
	m.p.Await(testpeer.Result, allowed.ID())

	m.sendOK(m.a.Client, "GET /v1/delegations?limit=3&originator=a&delegate=b", nil)
	m.sendOK(m.b.Client, "GET /v1/tasks?limit=4", nil)
	m.sendOK(m.a.Client, "GET /v1/capabilities", nil)
	m.sendOK(m.a.Client, "GET /v1/peers", nil)
}

// useApprovals has one approval given and one refused.
func (m *conformanceMesh) useApprovals() {
	approver := m.Governance.WithToken(meshtest.ApproverToken)
	for action, verdict := range map[string]string{"approve": "ALLOW", "deny": "DENY"} {
		request := testpeer.RequestFor(m.p.NewDelegate("b", "echo", emptyInput)).
			With("capability_id", "guarded").
			With("context_sha256", strings.Repeat("a", 64)).
			With("inputs_sha256", strings.Repeat("b", 64)).
			With("facts", testpeer.Raw(`{"amount":900}`)).
			With("user_id", "u-1").
			With("can_wait", true).
			With("max_wait_seconds", 600)
		id := m.p.Post(m.Governance, testpeer.Request, request).JSON().Text("approval.id")
		assert.Equal(m.t, id, m.sendOK(approver, "GET /v1/approvals?originator=p", nil).Text("approvals.0.id"))
		m.sendOK(approver, "POST /v1/approvals/"+id+"/"+action, `{"reason":"r"}`)
		assert.Equal(m.t, verdict, m.p.Post(m.Governance, testpeer.Request, request).JSON().Text("decision"))
		m.sendOK(approver, "GET /v1/approvals/"+id, nil)
	}
	watch := testpeer.Envelope(testpeer.Watch, "").Without("delegation_id")
	assert.Equal(m.t, true, m.p.Post(m.Governance, testpeer.Watch, watch).JSON().Get("stops.0.ask_again"))
}

// useGovernance makes the calls to governance that the sidecars may not have made.
func (m *conformanceMesh) useGovernance() {
	request := testpeer.RequestFor(m.p.NewDelegate("b", "echo", emptyInput))
	envelope := func(kind string) testpeer.Object { return testpeer.Envelope(kind, "").Without("delegation_id") }
	m.p.Post(m.Governance, testpeer.Request, request)
	m.p.Post(m.Governance, testpeer.Verify, request.With("message_type", testpeer.Verify))
	answers := m.p.Post(m.Governance, testpeer.Batch, envelope(testpeer.Batch).With("requests", []testpeer.Object{
		request,
		request.With("capability_id", "work"),
	})).JSON()
	assert.Equal(m.t, []string{"ALLOW", "DELEGATION_CONFLICT"},
		[]string{answers.Text("answers.0.decision.decision"), answers.Text("answers.1.error.code")})
	record := testpeer.Object{
		"delegation_id": request.ID(),
		"app_id":        "p",
		"delegate":      "b",
		"capability_id": "echo",
		"status":        "FAILED",
	}
	m.p.Post(m.Governance, testpeer.Record,
		envelope(testpeer.Record).With("records", []testpeer.Object{record, record.With("app_id", "a")}))
	served := m.ask(requestFor("lookup"))
	m.p.Await(testpeer.Delegate, served)
	report := testpeer.Object{
		"delegation_id": served, "app_id": "a", "final": true,
		"models": testpeer.Raw(`[{"model":"small","input_tokens":1,"cached_input_tokens":2,"output_tokens":3}]`),
	}
	receipt := m.p.Post(m.Governance, testpeer.Meter,
		envelope(testpeer.Meter).With("reports", []testpeer.Object{report, report.With("app_id", "b")})).JSON()
	assert.Equal(m.t, 1, receipt.Int("refused.0.index"))

	open := testpeer.RequestFor(m.p.NewDelegate("b", "echo", emptyInput))
	m.p.Post(m.Governance, testpeer.Request, open)
	m.sendOK(m.Governance.Client, "POST /v1/delegations/"+open.ID()+"/cancel", `{"originator":"p","reason":"r"}`)
	m.sendOK(m.Governance.Client, "GET /v1/delegations/"+open.ID()+"/turns?originator=p", "")
	m.sendOK(m.Governance.Client, "POST /v1/delegations/"+open.ID()+"/charge?originator=p", `{"tokens":1,"reason":"r"}`)
	suspension := m.sendOK(m.Governance.Client, "POST /v1/suspensions",
		`{"app":"absent","capability_id":"echo","user_id":"u-1","reason":"r","seconds":600}`).Text("id")
	m.sendOK(m.Governance.Client, "GET /v1/suspensions", nil)
	m.sendOK(m.Governance.Client, "DELETE /v1/suspensions/"+suspension+"?reason=r", nil)

	watch := envelope(testpeer.Watch).With("wants_directory", true)
	assert.NotEmpty(m.t, m.p.Post(m.Governance, testpeer.Watch, watch).JSON().List("directory.apps"))
	m.sendOK(m.Governance.Client, "GET /v1/apps", nil)
	m.sendOK(m.Governance.Client, "GET /v1/audit?user_id=u-1&limit=2", nil)
	m.sendOK(m.Governance.Client, "GET /v1/whoami", nil)
	m.sendOK(m.Governance.Client, "GET /v1/decisions?since=2020-01-01", nil)
	m.sendOK(m.Governance.Client, "GET /v1/usage?by=user&since=2020-01-01&until=2200-01-01", nil)
	assert.Equal(m.t, true,
		m.sendOK(m.Governance.Client, "POST /v1/audit/erase-user", `{"user_id":"u-1"}`).Get("erased"))
	m.sendOK(m.Governance.Client, "GET /v1/audit?limit=1000", nil)
}
