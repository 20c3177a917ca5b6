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

// detach has b's agent take a task with a 202, and waits until b has stored that.
func (s *stand) detach(id string) *playedCall {
	s.t.Helper()
	task := s.task(id, 1)
	task.answer(http.StatusAccepted, nil)
	meshtest.Eventually(
		s.t,
		"the 202 is stored",
		func() bool { return s.ok(task.sidecar(), "GET /v1/task", nil).Text("state") == "detached" },
	)
	return task
}

func TestTheAnswersOfAnHTTPAgent(t *testing.T) {
	t.Parallel()
	forms := map[string]func(s *stand, id, answer string){
		"in a 200": func(s *stand, id, answer string) { s.task(id, 1).answer(http.StatusOK, answer) },
		"after a 202": func(s *stand, id, answer string) {
			s.ok(s.detach(id).sidecar(), "POST /v1/task/result", answer)
		},
		"before a 202": func(s *stand, id, answer string) {
			task := s.task(id, 1)
			s.ok(task.sidecar(), "POST /v1/task/result", answer)
			task.answer(http.StatusAccepted, nil)
		},
	}
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := startStand(t, standOptions{Spec: meshtest.Spec{NewStore: newStore}})

		for form, give := range forms {
			s.run(form, func(t *testing.T, s *stand) {
				for _, c := range []struct{ answer, status, code string }{
					{`{"data":{"n":1},"tokens":{"input_tokens":1,"output_tokens":2,"total_tokens":3}}`, "SUCCESS", ""},
					{`{"status":"SUCCESS","data":[],"error":null}`, "SUCCESS", ""},
					{`{"status":"PARTIAL","data":{"done":2},"error":{"code":"SOME_LEFT","message":"one is left","retryable":true}}`, "PARTIAL", "SOME_LEFT"},
					{`{"status":"FAILED","error":{"code":"OUT_OF_INK","message":"refill","retryable":true,"retry_after_seconds":9}}`, "FAILED", "OUT_OF_INK"},
					{`{"status":"REJECTED","error":{"code":"NOT_MY_FIELD","message":"ask another","retryable":false}}`, "REJECTED", "NOT_MY_FIELD"},
				} {
					id := s.ask(asking("work"))
					give(s, id, c.answer)
					d, given := s.ends(id, c.status, c.code), testpeer.Parse([]byte(c.answer))
					assert.Equal(t, given.Get("data"), d.Get("result.data"))
					assert.Equal(t, given.Get("error"), d.Get("error"))
					assert.Equal(t, given.Int("tokens.total_tokens"), d.Int("tokens.total_tokens"))
					assert.Equal(
						t,
						http.StatusGone,
						s.call(s.task(id, 1).sidecar(), "POST /v1/delegations", asking("lookup")).Status,
					)
				}
			})
		}

		s.run("a framework's answer is a failure that names the fault", func(t *testing.T, s *stand) {
			const private = "Traceback with the request in it"
			for _, c := range []struct {
				reply       testpeer.Reply
				code, names string
			}{
				{testpeer.Reply{Status: http.StatusTemporaryRedirect, Header: http.Header{"Location": {"/work/"}}}, "AGENT_ERROR", "307"},
				{testpeer.Reply{Status: http.StatusUnprocessableEntity, Body: `{"detail":"` + private + `"}`}, "AGENT_ERROR", "422"},
				{testpeer.Reply{Status: http.StatusInternalServerError, Body: "<h1>" + private, Header: http.Header{"Content-Type": {"text/html"}}}, "AGENT_ERROR", "500"},
				{testpeer.Reply{Status: http.StatusOK, Body: `{"summary":"` + private + `"}`}, "RESULT_INVALID", `"data"`},
				{testpeer.Reply{Status: http.StatusOK, Body: `{"status":"ok","rows":3}`}, "RESULT_INVALID", `"data"`},
				{testpeer.Reply{Status: http.StatusOK, Body: `["` + private + `"]`}, "RESULT_INVALID", `"data"`},
				{testpeer.Reply{Status: http.StatusOK, Body: private}, "RESULT_INVALID", `"data"`},
				{testpeer.Reply{Status: http.StatusOK}, "RESULT_INVALID", `"data"`},
			} {
				id := s.ask(asking("work"))
				s.task(id, 1).replies <- c.reply
				d := s.ends(id, "FAILED", c.code)
				assert.Contains(t, d.Text("error.message"), c.names)
				assert.NotContains(t, string(testpeer.Encode(d))+s.b.Log(), private)
				assert.Len(t, s.agent.calls(id), 1)
			}
		})

		s.run("429, and 503 with Retry-After, mean not started", func(t *testing.T, s *stand) {
			id := s.ask(asking("work"))
			s.task(id, 1).answer(http.StatusTooManyRequests, nil)
			s.task(id, 2).replies <- testpeer.Reply{
				Status: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"1"}},
			}
			third := s.task(id, 3)
			assert.Equal(t, 1, third.Int("attempt"))
			third.answer(http.StatusOK, `{"data":1}`)
			s.ends(id, "SUCCESS", "")
		})
	})
}

func TestATaskOutlastsEveryTimeoutAndItsCaller(t *testing.T) {
	t.Parallel()
	s := startStand(t, standOptions{config: "limits: {read_timeout: 2s}"})

	caller, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	gone := make(chan error, 1)
	go func() {
		_, err := s.try(caller, s.a.Client, "POST /v1/delegations?wait=60", asking("work"))
		gone <- err
	}()
	abandoned := s.task("", 1)
	hangUp()
	require.ErrorIs(t, <-gone, context.Canceled)

	waited := make(chan testpeer.Answer, 1)
	go func() { waited <- s.call(s.a.Client, "POST /v1/delegations?wait=100", asking("work")) }()
	awaited := s.task("", 2)

	time.Sleep(httpx.TransferTime(0) + time.Second)
	abandoned.answer(http.StatusOK, `{"data":"slow"}`)
	awaited.answer(http.StatusOK, `{"data":"slow"}`)
	assert.Equal(t, "slow", s.ends(abandoned.ID(), "SUCCESS", "").Text("result.data"))
	assert.Equal(t, "slow", (<-waited).JSON().Text("result.data"))
	assert.Len(t, s.agent.calls(""), 2)
}
