// Package backendtest runs tasks on a back end, and checks how they end.
package backendtest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/meshtest"
)

// Awkward holds the values that a JSON library is most likely to change.
const Awkward = `{"big":9007199254740993,"price":1.10,"huge":1e999,"half":"\ud800","html":"<&>"}`

const MaxAnswer = 64 << 10

func Open(t testing.TB, run manifest.Run) backend.Backend { return OpenWith(t, run, MaxAnswer) }

func OpenWith(t testing.TB, run manifest.Run, limit int64) backend.Backend {
	runner := sidecar.NewBackend(
		&manifest.Capability{ID: "work", Run: run},
		backend.Options{MaxAnswer: limit, Log: zerolog.Nop()},
	)
	t.Cleanup(runner.Close)
	return runner
}

func TaskOf(given string) *agentapi.Task {
	return &agentapi.Task{
		DelegationID: "del-1",
		Originator:   "a",
		Attempt:      1,
		Deadline:     time.Now().Add(time.Minute),
		Context:      protocol.Raw(given),
		Sidecar:      agentapi.Sidecar{URL: "http://127.0.0.1:1", Token: "task-token"},
	}
}

func Try(t testing.TB, runner backend.Backend, given string) (*agentapi.Answer, error) {
	ctx, cancel := context.WithTimeout(t.Context(), meshtest.Patience)
	defer cancel()
	return runner.Run(ctx, &backend.Attempt{Task: TaskOf(given), Progress: func(agentapi.Progress) {}})
}

// data runs a task that must succeed.
func Data(t testing.TB, runner backend.Backend, given string) string {
	t.Helper()
	answer, err := Try(t, runner, given)
	require.NoError(t, err)
	require.Nil(t, answer.Error)
	return string(answer.Data)
}

// text runs a task whose result must be a string.
func Text(t testing.TB, runner backend.Backend, given string) (plain string) {
	t.Helper()
	require.Nil(t, protocol.Unmarshal([]byte(Data(t, runner, given)), &plain))
	return plain
}

// fails runs a task that must end with the given code and words.
func Fails(t testing.TB, runner backend.Backend, given string, code protocol.Code, words string) *agentapi.Answer {
	t.Helper()
	answer, err := Try(t, runner, given)
	require.NoError(t, err)
	require.NotNil(t, answer.Error, "it gave %.200s", answer.Data)
	assert.Equal(t, code, answer.Error.Code)
	assert.Contains(t, answer.Error.Message, words)
	return answer
}

func NotStarted(t testing.TB, runner backend.Backend) (retryAfter time.Duration) {
	t.Helper()
	_, err := Try(t, runner, `{}`)
	var unstarted *backend.NotStarted
	require.ErrorAs(t, err, &unstarted)
	return unstarted.RetryAfter
}

func Interrupted(t testing.TB, runner backend.Backend, given string) {
	t.Helper()
	_, err := Try(t, runner, given)
	require.Error(t, err)
	require.NotErrorIs(t, err, context.DeadlineExceeded)
	var unstarted *backend.NotStarted
	require.NotErrorAs(t, err, &unstarted)
}

// records is a context of about the given size, shaped like real data.
func Records(size int) string {
	const record = `{"id":123456,"name":"a record of ordinary length","score":0.5,"tags":["x","y"]},`
	return `{"input":[` + strings.Repeat(record, size/len(record)) + `0]}`
}

func AwaitFile(t testing.TB, path string) (content string) {
	t.Helper()
	meshtest.Eventually(t, path+" is written", func() bool {
		read, _ := os.ReadFile(path)
		content = strings.TrimSpace(string(read))
		return content != ""
	})
	return content
}

func Serve(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// Switched is a server whose handler a test replaces.
type Switched struct{ handler atomic.Pointer[http.Handler] }

func (s *Switched) Set(handler http.Handler) { s.handler.Store(&handler) }

func (s *Switched) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	(*s.handler.Load()).ServeHTTP(w, r)
}

func Status(code int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(code)
	})
}

func AwaitExit(t testing.TB, pid string) {
	t.Helper()
	meshtest.Eventually(t, "process "+pid+" has gone", func() bool {
		if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil {
			return strings.Contains(string(stat), ") Z ")
		}
		return exec.Command("sh", "-c", "kill -0 "+pid).Run() != nil
	})
}

// EchoScript answers with the whole task.
const EchoScript = `printf '{"data":'; cat; printf '}'`
