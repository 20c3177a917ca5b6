package mcp_test

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
	"imdp/internal/sidecar"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/mcpagent"
)

// script is a server written in the shell. Its first request has the id 1, and its first call the id 2.
func script(t *testing.T, text string) manifest.Run {
	return manifest.Run{Dir: t.TempDir(), MCP: &manifest.MCPRun{Command: []string{"sh", "-c", text}, Tool: "echo"}}
}

const (
	// greet is the part of a script that reads up to and including the first call.
	greet = `read -r _; echo '{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2024-11-05"}}'; ` +
		`read -r _; read -r _; `
	// stay keeps a script running until its input is closed.
	stay = "; cat >/dev/null"
)

func TestMCPProcessIsStartedAgain(t *testing.T) {
	runner := backendtest.Open(t, mcpagent.ToolOverStdio(t, "", "do"))
	first := backendtest.Text(t, runner, `{"do":"pid"}`)
	assert.Equal(t, first, backendtest.Text(t, runner, `{"do":"pid"}`))

	_, err := backendtest.Try(t, runner, `{"do":"exit"}`)
	require.ErrorContains(t, err, "status 1")
	require.ErrorContains(t, err, "out of memory")
	assert.False(t, backend.IsNotStarted(err))

	second := backendtest.Text(t, runner, `{"do":"pid"}`)
	assert.NotEqual(t, first, second)
	runner.Close()
	backendtest.AwaitExit(t, second)
}

func TestMCPLinesThatCannotBeRead(t *testing.T) {
	run := mcpagent.ToolOverStdio(t, "", "do")
	backendtest.Fails(t, backendtest.Open(t, run), `{"do":"nan"}`, protocol.CodeResultInvalid, "NaN")
	runner := backendtest.Open(t, run)
	backendtest.Fails(t, runner, `{"do":"print"}`, protocol.CodeResultInvalid, "other output before it")
	assert.Equal(t, `"42"`, backendtest.Data(t, runner, `{}`))

	var log strings.Builder
	opts := backend.Options{MaxAnswer: backendtest.MaxAnswer, Log: zerolog.New(zerolog.SyncWriter(&log))}
	runner = sidecar.NewBackend(&manifest.Capability{Run: run}, opts)
	assert.Equal(t, `"42"`, backendtest.Data(t, runner, `{"do":"log"}`))
	runner.Close()
	assert.Equal(t, 1, strings.Count(log.String(), "not JSON-RPC"))
	assert.NotContains(t, log.String(), "private")
}

func TestServerThatExitsAtStart(t *testing.T) {
	t.Parallel()
	run := script(t, `echo start >>starts; echo "No module named mcp" >&2; exit 3`)
	answer := backendtest.Fails(t, backendtest.Open(t, run), `{}`, protocol.CodeAgentError, "exited with status 3")
	assert.NotContains(t, answer.Error.Message, "No module")
	assert.Equal(t, "No module named mcp", answer.Cause)
	assert.Equal(t, &protocol.Tokens{}, answer.Tokens)
	assert.Equal(t, 4, strings.Count(filetest.Read(t, filepath.Join(run.Dir, "starts")), "start"))

	_, err := backendtest.Open(t, run).(backend.Describer).Describe(t.Context())
	require.ErrorContains(t, err, "No module named mcp")

	run.MCP.Command = []string{"no-such-program"}
	backendtest.Fails(t, backendtest.Open(t, run), `{}`, protocol.CodeAgentError, "PATH")
}

func TestStandardErrorDoesNotShowSecrets(t *testing.T) {
	t.Parallel()
	run := script(t, `echo "$API_KEY has expired" >&2; exit 1`)
	run.Env = []string{"API_KEY=secret-of-the-server"}
	answer := backendtest.Fails(t, backendtest.Open(t, run), `{}`, protocol.CodeAgentError, "status 1")
	assert.Equal(t, "[hidden] has expired", answer.Cause)
}

func TestHandshakeFaultsOverStdio(t *testing.T) {
	t.Parallel()
	for words, response := range map[string]string{
		"the key has expired": `{"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"the key has expired"}}`,
		"cannot parse":        `{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"cannot parse"}}`,
		"1999-01-01":          `{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"1999-01-01"}}`,
		"protocolVersion":     `{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":1}}`,
	} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			runner := backendtest.Open(t, script(t, "read -r _; echo '"+response+"'"+stay))
			backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, words)
		})
	}
}

func TestSilentServerIsReportedBeforeTheDeadline(t *testing.T) {
	t.Parallel()
	ctx, stop := context.WithTimeout(t.Context(), time.Second)
	defer stop()
	runner := backendtest.Open(t, script(t, "true"+stay))
	answer, err := runner.Run(ctx, &backend.Attempt{Task: backendtest.TaskOf(`{}`)})
	require.NoError(t, err)
	assert.Equal(t, protocol.CodeAgentError, answer.Error.Code)
	assert.Contains(t, answer.Error.Message, "had not answered the handshake")
}

func TestResponsesOfHandWrittenServers(t *testing.T) {
	const result = `"result":{"structuredContent":{"n":1}}`
	for name, rest := range map[string]string{
		"the id as a string": `echo '{"jsonrpc":"2.0","id":"2",` + result + `}'`,
		"a batch":            `echo '[{"jsonrpc":"2.0","method":"x"},{"jsonrpc":"2.0","id":2,` + result + `}]'`,
		"CRLF":               `printf '{"jsonrpc":"2.0","id":2,` + result + `}\r\n'`,
		"no last line break": `printf '{"jsonrpc":"2.0","id":2,` + result + `}'`,
		"a null error":       `echo '{"jsonrpc":"2.0","id":2,"error":null,` + result + `}'`,
		"an error for the notification": `echo '{"jsonrpc":"2.0","id":null,"error":{"code":-32601,"message":"?"}}'; ` +
			`echo '{"jsonrpc":"2.0","id":2,` + result + `}'`,
	} {
		assert.Equal(t, `{"n":1}`, backendtest.Data(t, backendtest.Open(t, script(t, greet+rest)), `{}`), name)
	}
	cutOff := script(t, greet+`printf '{"jsonrpc":"2.0","id":2,"result":{"content":['`)
	backendtest.Interrupted(t, backendtest.Open(t, cutOff), `{}`)
}
