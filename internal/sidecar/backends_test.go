package sidecar_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/mcpagent"
	"imdp/internal/test/kit/ports"
)

func TestMain(m *testing.M) { mcpagent.Main(m) }

// webBackend is a back end whose agent is a web server.
type webBackend struct {
	at func(url string) manifest.Run
	// answer is the body of a success, with %s for its data.
	answer string
}

// eachWebBackend runs a test for run.http and run.a2a. The rules are shared, and run.mcp tests them with its sessions.
func eachWebBackend(t *testing.T, test func(t *testing.T, b webBackend)) {
	t.Run("http", func(t *testing.T) {
		test(t, webBackend{at: func(url string) manifest.Run { return manifest.Run{HTTP: url} }, answer: `{"data":%s}`})
	})
	t.Run("a2a", func(t *testing.T) {
		test(t, webBackend{at: a2aagent.AgentAt, answer: `{"result":{"message":{"parts":[{"data":%s}]}}}`})
	})
}

// withCard serves an A2A card for every GET, and gives the work to the handler.
func withCard(work http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /", backendtest.Reply(http.StatusOK, `{"supportedInterfaces":[{"url":"/"}]}`))
	mux.Handle("POST /", work)
	return mux
}

func (b webBackend) open(t *testing.T, work http.Handler) backend.Backend {
	return backendtest.Open(t, b.at(backendtest.Serve(t, withCard(work))))
}

func TestOnlyAClearRefusalMeansNotStarted(t *testing.T) {
	eachWebBackend(t, func(t *testing.T, b webBackend) {
		backendtest.NotStarted(t, backendtest.Open(t, b.at("http://"+ports.Address(ports.Reserve(t, 1)))))
		backendtest.NotStarted(t, b.open(t, backendtest.Reply(http.StatusTooManyRequests, "")))
		wait := backendtest.NotStarted(t, b.open(t, backendtest.Status(http.StatusServiceUnavailable)))
		assert.Equal(t, 7*time.Second, wait)

		neverEnds := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		for _, proxy := range []http.Handler{
			http.TimeoutHandler(neverEnds, time.Millisecond, "too slow"),
			backendtest.Status(http.StatusBadGateway),
			backendtest.Status(http.StatusGatewayTimeout),
			http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
		} {
			backendtest.Interrupted(t, b.open(t, proxy), `{}`)
		}
	})
}

func TestTheBodyOfAnErrorIsOnlyForTheOperator(t *testing.T) {
	eachWebBackend(t, func(t *testing.T, b webBackend) {
		runner := b.open(t, backendtest.Reply(http.StatusInternalServerError, "KeyError: 078-05"))
		answer := backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, "500")
		assert.NotContains(t, answer.Error.Message, "078-05")
		assert.Equal(t, "KeyError: 078-05", answer.Cause)
	})
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	elsewhere := backendtest.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the redirect was followed")
	}))
	eachWebBackend(t, func(t *testing.T, b webBackend) {
		redirect := http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect)
		for _, runner := range []backend.Backend{
			backendtest.Open(t, b.at(backendtest.Serve(t, redirect))), b.open(t, redirect),
		} {
			backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, "redirects are not followed")
		}
	})
}

func TestAnUntrustedCertificateFailsTheTaskAtOnce(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	eachWebBackend(t, func(t *testing.T, b webBackend) {
		runner := backendtest.Open(t, b.at(server.URL))
		answer := backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, "certificate")
		assert.Equal(t, &protocol.Tokens{}, answer.Tokens)
	})
}

func TestSecretsAreSentAndNeverQuoted(t *testing.T) {
	const sent = "code=query%2Fsecret header-secret Bearer token-secret imdp/test"
	secretsOf := func(r *http.Request) string {
		return strings.Join([]string{r.URL.RawQuery, r.Header.Get("X-Api-Key"), r.Header.Get("Authorization"),
			r.UserAgent()}, " ")
	}
	quoting := func(status int) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, "refused "+secretsOf(r)+" "+r.URL.Query().Get("code"), status)
		})
	}
	eachWebBackend(t, func(t *testing.T, b webBackend) {
		open := func(agent http.Handler) backend.Backend {
			run := b.at(backendtest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, sent, secretsOf(r))
				agent.ServeHTTP(w, r)
			})) + "/?code=query%2Fsecret")
			run.Token = "token-secret"
			run.Headers = http.Header{"X-Api-Key": {"header-secret"}}
			return backendtest.Open(t, run)
		}
		works := withCard(backendtest.Reply(http.StatusOK, fmt.Sprintf(b.answer, "1")))
		assert.Equal(t, "1", backendtest.Data(t, open(works), `{}`))

		for _, agent := range []http.Handler{quoting(401), withCard(quoting(500)), withCard(quoting(502))} {
			answer, err := backendtest.Try(t, open(agent), `{}`)
			said := fmt.Sprint(err)
			if err == nil {
				said = answer.Error.Message + answer.Cause
			}
			assert.Contains(t, said, "refused code=[hidden]")
			assert.NotContains(t, said, "secret")
		}
	})
}

func TestACompressedAnswerIsReadWithinTheLimit(t *testing.T) {
	eachWebBackend(t, func(t *testing.T, b webBackend) {
		compressed := func(data string) backend.Backend {
			return b.open(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Encoding", "gzip")
				writer := gzip.NewWriter(w)
				defer writer.Close()
				fmt.Fprintf(writer, b.answer, data)
			}))
		}
		assert.Equal(t, "1", backendtest.Data(t, compressed("1"), `{}`))
		huge := backendtest.Records(4 * backendtest.MaxAnswer)
		backendtest.Fails(t, compressed(huge), `{}`, protocol.CodeResultInvalid, "limits.max_body")
	})
}

func TestAnAnswerHoldsMemoryUntilItIsReleased(t *testing.T) {
	const budgetSize = 1 << 20
	large := backendtest.Records(budgetSize * 3 / 4)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	check := func(t *testing.T, run manifest.Run) {
		budget := httpx.NewBudget(budgetSize, time.Minute, func(string) {})
		attempt := backendtest.AttemptOf(large)
		attempt.Memory = budget.Hold()
		answer, err := backendtest.OpenWith(t, run, budgetSize).Run(t.Context(), attempt)
		require.NoError(t, err)
		require.Nil(t, answer.Error)
		require.Error(t, budget.Hold().Take(ended, budgetSize/2))
		attempt.Memory.Release()
		require.NoError(t, budget.Hold().Take(ended, budgetSize/2))
	}
	eachWebBackend(t, func(t *testing.T, b webBackend) {
		check(t, b.at(backendtest.Serve(t, withCard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			fmt.Fprintf(w, b.answer, large)
		})))))
	})
	t.Run("command", func(t *testing.T) {
		check(t, manifest.Run{Command: []string{"sh", "-c", backendtest.EchoScript}})
	})
}
