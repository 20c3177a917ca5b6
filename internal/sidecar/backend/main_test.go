package backend_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/meshtest"
)

// awkward holds the values that a JSON library is most likely to change.
const awkward = `{"big":9007199254740993,"price":1.10,"huge":1e999,"half":"\ud800","html":"<&>"}`

const maxAnswer = 64 << 10

// TestMain makes the test binary an MCP server on standard input and output when its argument is "mcp".
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "mcp" {
		fmt.Println("a banner, where only JSON-RPC should be")
		if newToolServer(".").Run(context.Background(), &mcp.StdioTransport{}) != nil {
			os.Exit(1)
		}
		os.Exit(0)
	}
	meshtest.Main(m)
}

func self(t testing.TB) string {
	path, err := os.Executable()
	require.NoError(t, err)
	return path
}

func open(t testing.TB, run manifest.Run) backend.Backend { return openWith(t, run, maxAnswer) }

func openWith(t testing.TB, run manifest.Run, limit int64) backend.Backend {
	runner := backend.New(&manifest.Capability{ID: "work", Run: run}, backend.Options{MaxAnswer: limit, Log: zerolog.Nop()})
	t.Cleanup(runner.Close)
	return runner
}

func taskOf(given string) *agentapi.Task {
	return &agentapi.Task{
		DelegationID: "del-1", Originator: "a", Attempt: 1, Deadline: time.Now().Add(time.Minute), Context: protocol.Raw(given),
		Sidecar: agentapi.Sidecar{URL: "http://127.0.0.1:1", Token: "task-token"},
	}
}

func try(t testing.TB, runner backend.Backend, given string) (*agentapi.Answer, error) {
	ctx, cancel := context.WithTimeout(t.Context(), meshtest.Patience)
	defer cancel()
	return runner.Run(ctx, taskOf(given), func(agentapi.Progress) {})
}

// data runs a task that must succeed.
func data(t testing.TB, runner backend.Backend, given string) string {
	t.Helper()
	answer, err := try(t, runner, given)
	require.NoError(t, err)
	require.Nil(t, answer.Error)
	return string(answer.Data)
}

// text runs a task whose result must be a string.
func text(t testing.TB, runner backend.Backend, given string) (plain string) {
	t.Helper()
	require.Nil(t, protocol.Unmarshal([]byte(data(t, runner, given)), &plain))
	return plain
}

// fails runs a task that must end with the given code and words.
func fails(t testing.TB, runner backend.Backend, given string, code protocol.Code, words string) *agentapi.Answer {
	t.Helper()
	answer, err := try(t, runner, given)
	require.NoError(t, err)
	require.NotNil(t, answer.Error, "it gave %.200s", answer.Data)
	assert.Equal(t, code, answer.Error.Code)
	assert.Contains(t, answer.Error.Message, words)
	return answer
}

func notStarted(t testing.TB, runner backend.Backend) (retryAfter time.Duration) {
	t.Helper()
	_, err := try(t, runner, `{}`)
	var unstarted *backend.NotStarted
	require.ErrorAs(t, err, &unstarted)
	return unstarted.RetryAfter
}

func interrupted(t testing.TB, runner backend.Backend, given string) {
	t.Helper()
	_, err := try(t, runner, given)
	require.Error(t, err)
	require.NotErrorIs(t, err, context.DeadlineExceeded)
	var unstarted *backend.NotStarted
	require.NotErrorAs(t, err, &unstarted)
}

// records is a context of about the given size, shaped like real data.
func records(size int) string {
	const record = `{"id":123456,"name":"a record of ordinary length","score":0.5,"tags":["x","y"]},`
	return `{"input":[` + strings.Repeat(record, size/len(record)) + `0]}`
}

func awaitFile(t testing.TB, path string) (content string) {
	t.Helper()
	meshtest.Eventually(t, path+" is written", func() bool {
		read, _ := os.ReadFile(path)
		content = strings.TrimSpace(string(read))
		return content != ""
	})
	return content
}
