// Package backendtest runs tasks on a back end, without a sidecar around it, and checks how they end.
package backendtest

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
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

const (
	// Awkward holds the values that a JSON library is most likely to change.
	Awkward = `{"big":9007199254740993,"price":1.10,"huge":1e999,"half":"\ud800","html":"<&>"}`
	// EchoScript is a shell script that answers with the whole task.
	EchoScript = `printf '{"data":'; cat; printf '}'`
	// MaxAnswer is the limits.max_body of a back end from Open.
	MaxAnswer = 64 << 10
)

// Open makes the back end of a capability that has no output schema. It is closed when the test ends.
func Open(t testing.TB, run manifest.Run) backend.Backend { return OpenWith(t, run, MaxAnswer) }

// OpenWith is Open with another limits.max_body.
func OpenWith(t testing.TB, run manifest.Run, limit int64) backend.Backend {
	return open(t, &manifest.Capability{ID: "work", Run: run}, limit)
}

// OpenWithSchema is Open for a capability with the given output schema. An empty one accepts anything.
func OpenWithSchema(t testing.TB, run manifest.Run, schema string) backend.Backend {
	capability, err := manifest.ParseContract(fmt.Appendf(nil,
		`{"capability_id":"work","output_context_type":{"context_type":"output","schema":%s}}`, cmp.Or(schema, "{}")))
	require.NoError(t, err)
	capability.Run = run
	return open(t, capability, MaxAnswer)
}

func open(t testing.TB, capability *manifest.Capability, limit int64) backend.Backend {
	runner := sidecar.NewBackend(capability, backend.Options{MaxAnswer: limit, Version: "test", Log: zerolog.Nop()})
	t.Cleanup(runner.Close)
	return runner
}

// TaskOf makes a task with the given context.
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

// AttemptOf makes an attempt with the given context, whose progress and output are ignored.
func AttemptOf(given string) *backend.Attempt {
	return &backend.Attempt{Task: TaskOf(given), Progress: func(agentapi.Progress) {}, Output: func(string) {}}
}

// Try runs a task with the given context.
func Try(t testing.TB, runner backend.Backend, given string) (*agentapi.Answer, error) {
	ctx, cancel := context.WithTimeout(t.Context(), meshtest.Patience)
	defer cancel()
	return runner.Run(ctx, AttemptOf(given))
}

// Data runs a task that must succeed, and returns its data.
func Data(t testing.TB, runner backend.Backend, given string) string {
	t.Helper()
	answer, err := Try(t, runner, given)
	require.NoError(t, err)
	require.Nil(t, answer.Error)
	return string(answer.Data)
}

// Text runs a task whose data must be a string, and returns the string.
func Text(t testing.TB, runner backend.Backend, given string) (plain string) {
	t.Helper()
	require.Nil(t, protocol.Unmarshal([]byte(Data(t, runner, given)), &plain))
	return plain
}

// Fails runs a task that must end with the given code, and with a message that has the given words.
func Fails(t testing.TB, runner backend.Backend, given string, code protocol.Code, words string) *agentapi.Answer {
	t.Helper()
	answer, err := Try(t, runner, given)
	require.NoError(t, err)
	require.NotNil(t, answer.Error, "it gave %.200s", answer.Data)
	assert.Equal(t, code, answer.Error.Code)
	assert.Contains(t, answer.Error.Message, words)
	return answer
}

// NotStarted runs a task that must count as not started, and returns the wait that the agent asked for.
func NotStarted(t testing.TB, runner backend.Backend) (retryAfter time.Duration) {
	t.Helper()
	_, err := Try(t, runner, `{}`)
	var notStarted *backend.NotStarted
	require.ErrorAs(t, err, &notStarted)
	return notStarted.RetryAfter
}

// Interrupted runs a task that must count as interrupted.
func Interrupted(t testing.TB, runner backend.Backend, given string) {
	t.Helper()
	_, err := Try(t, runner, given)
	require.Error(t, err)
	require.NotErrorIs(t, err, context.DeadlineExceeded)
	require.False(t, backend.IsNotStarted(err), "it counts as not started: %v", err)
}

// Records returns a context of about the given size, shaped like real data.
func Records(size int) string {
	const record = `{"id":123456,"name":"a record of ordinary length","score":0.5,"tags":["x","y"]},`
	return `{"input":[` + strings.Repeat(record, size/len(record)) + `0]}`
}

// AwaitFile waits until a file has content, and returns that.
func AwaitFile(t testing.TB, path string) (content string) {
	t.Helper()
	meshtest.Eventually(t, path+" is written", func() bool {
		read, _ := os.ReadFile(path)
		content = strings.TrimSpace(string(read))
		return content != ""
	})
	return content
}

// AwaitExit waits until a process has exited.
func AwaitExit(t testing.TB, pid string) {
	t.Helper()
	meshtest.Eventually(t, "process "+pid+" has exited", func() bool { return !IsRunning(pid) })
}

// IsRunning reports whether a process exists and is not a zombie.
func IsRunning(pid string) bool {
	if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil {
		return !strings.Contains(string(stat), ") Z ")
	}
	return exec.Command("sh", "-c", "kill -0 "+pid).Run() == nil
}

// Serve serves the handler on loopback until the test ends, and returns its URL.
func Serve(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// Status answers every request with the given status, and with Retry-After: 7.
func Status(code int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(code)
	})
}

// Reply answers every request with the given status and body.
func Reply(code int, body string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	})
}
