package e2e

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/httpx"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

// detach answers the agent's first call with 202, and waits until b has stored that.
func (m *conformanceMesh) detach(id string) jsonCall {
	m.t.Helper()
	task := m.awaitCall(id, 1)
	m.Detach(task.Call)
	assert.Equal(m.t, "detached", m.sendOK(task.Client, "GET /v1/task", nil).Text("state"))
	return task
}

func TestTheAnswersOfAnHTTPAgent(t *testing.T) {
	t.Parallel()
	forms := map[string]func(m *conformanceMesh, id, answer string){
		"in a 200": func(m *conformanceMesh, id, answer string) { m.awaitCall(id, 1).answer(http.StatusOK, answer) },
		"after a 202": func(m *conformanceMesh, id, answer string) {
			m.sendOK(m.detach(id).Client, "POST /v1/task/result", answer)
		},
		"before a 202": func(m *conformanceMesh, id, answer string) {
			task := m.awaitCall(id, 1)
			m.sendOK(task.Client, "POST /v1/task/result", answer)
			task.answer(http.StatusAccepted, nil)
		},
	}
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := startConformanceMesh(t, conformanceSpec{Spec: meshtest.Spec{NewStore: newStore}})

		for form, give := range forms {
			m.run(form, func(t *testing.T, m *conformanceMesh) {
				for _, c := range []struct{ status, code, answer string }{
					{"SUCCESS", "", `{"data":{"n":1},"tokens":{"input_tokens":1,"output_tokens":2,"total_tokens":3}}`},
					{"SUCCESS", "", `{"status":"SUCCESS","data":[],"error":null}`},
					{"PARTIAL", "SOME_LEFT", `{"status":"PARTIAL","data":{"done":2},
						"error":{"code":"SOME_LEFT","message":"one is left","retryable":true}}`},
					{"FAILED", "OUT_OF_INK", `{"status":"FAILED",
						"error":{"code":"OUT_OF_INK","message":"refill","retryable":true,"retry_after_seconds":9}}`},
					{"REJECTED", "NOT_MY_FIELD", `{"status":"REJECTED",
						"error":{"code":"NOT_MY_FIELD","message":"ask another","retryable":false}}`},
				} {
					id := m.ask(requestFor("work"))
					give(m, id, c.answer)
					d := m.awaitEnd(id, c.status, c.code)
					given := testpeer.Parse([]byte(c.answer))
					assert.Equal(t, given.Get("data"), d.Get("result.data"))
					assert.Equal(t, given.Get("error"), d.Get("error"))
					if given.Get("data") != nil {
						assert.Equal(t, "output", d.Text("result.context_type"))
						assert.Equal(t, "1.0", d.Text("result.schema_version"))
					}
					assert.Equal(t, given.Int("tokens.total_tokens"), d.Int("tokens.total_tokens"))
					assert.Equal(t, http.StatusGone,
						m.send(m.awaitCall(id, 1).Client, "POST /v1/delegations", requestFor("lookup")).Status)
				}
			})
		}

		m.run("a framework's answer is a failure that names the fault", func(t *testing.T, m *conformanceMesh) {
			const private = "Traceback with the request in it"
			for _, c := range []struct {
				reply       testpeer.Reply
				code, names string
			}{
				{
					testpeer.Reply{Status: http.StatusTemporaryRedirect, Header: http.Header{"Location": {"/work/"}}},
					"AGENT_ERROR",
					"307",
				},
				{
					testpeer.Reply{Status: http.StatusUnprocessableEntity, Body: `{"detail":"` + private + `"}`},
					"AGENT_ERROR",
					"422",
				},
				{
					testpeer.Reply{
						Status: http.StatusInternalServerError,
						Body:   "<h1>" + private,
						Header: http.Header{"Content-Type": {"text/html"}},
					},
					"AGENT_ERROR",
					"500",
				},
				{
					testpeer.Reply{Status: http.StatusOK, Body: `{"summary":"` + private + `"}`},
					"RESULT_INVALID",
					`"data"`,
				},
				{testpeer.Reply{Status: http.StatusOK, Body: `{"status":"ok","rows":3}`}, "RESULT_INVALID", `"data"`},
				{testpeer.Reply{Status: http.StatusOK, Body: `["` + private + `"]`}, "RESULT_INVALID", `"data"`},
				{testpeer.Reply{Status: http.StatusOK, Body: private}, "RESULT_INVALID", `"data"`},
				{testpeer.Reply{Status: http.StatusOK}, "RESULT_INVALID", `"data"`},
			} {
				id := m.ask(requestFor("work"))
				m.awaitCall(id, 1).Respond(c.reply.Write)
				d := m.awaitEnd(id, "FAILED", c.code)
				assert.Contains(t, d.Text("error.message"), c.names)
				assert.NotContains(t, string(testpeer.Encode(d))+m.b.Log(), private)
				assert.Len(t, m.callsFor(id), 1)
			}
		})

		m.run("429, and 503 with Retry-After, mean not started", func(t *testing.T, m *conformanceMesh) {
			id := m.ask(requestFor("work"))
			m.awaitCall(id, 1).answer(http.StatusTooManyRequests, nil)
			busy := testpeer.Reply{Status: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"1"}}}
			m.awaitCall(id, 2).Respond(busy.Write)
			third := m.awaitCall(id, 3)
			assert.Equal(t, 1, third.Int("attempt"))
			third.answer(http.StatusOK, `{"data":1}`)
			m.awaitEnd(id, "SUCCESS", "")
		})
	})
}

func TestATaskOutlastsEveryTimeoutAndItsCaller(t *testing.T) {
	t.Parallel()
	m := startConformanceMesh(t, conformanceSpec{config: "limits: {read_timeout: 2s}"})

	caller, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	gone := make(chan error, 1)
	go func() {
		body := string(testpeer.Encode(requestFor("work")))
		_, err := meshtest.Send(caller, m.a.Client, "POST /v1/delegations?wait=60", body)
		gone <- err
	}()
	abandoned := m.awaitCall("", 1)
	hangUp()
	require.ErrorIs(t, <-gone, context.Canceled)

	waited := make(chan testpeer.Answer, 1)
	go func() { waited <- m.send(m.a.Client, "POST /v1/delegations?wait=100", requestFor("work")) }()
	awaited := m.awaitCall("", 2)

	time.Sleep(httpx.TransferTime(0) + time.Second)
	abandoned.answer(http.StatusOK, `{"data":"slow"}`)
	awaited.answer(http.StatusOK, `{"data":"slow"}`)
	assert.Equal(t, "slow", m.awaitEnd(abandoned.ID(), "SUCCESS", "").Text("result.data"))
	assert.Equal(t, "slow", (<-waited).JSON().Text("result.data"))
	assert.Len(t, m.callsFor(""), 2)
}
