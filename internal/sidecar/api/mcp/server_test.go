package mcp

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

// echoSidecar offers the capability "work", and ends each delegation at once with its context as the result.
// It panics for any other capability.
type echoSidecar struct{ sidecar }

func (s *echoSidecar) offers(context.Context, bool) ([]agentapi.Offer, error) {
	input := manifest.InputType{ContextType: "input"}
	return []agentapi.Offer{offerOf("b", "work", input)}, nil
}

func (s *echoSidecar) create(_ context.Context, sub *originator.Submission) (*agentapi.Delegation, error) {
	if sub.CapabilityID != "work" {
		panic("a bug")
	}
	d := &agentapi.Delegation{}
	d.Status = protocol.StatusSuccess
	d.Result = &protocol.Result{Data: sub.Context}
	return d, nil
}

// converse starts a server on pipes. It returns a function that writes a line and returns the next response.
func converse(t *testing.T) func(string) string {
	via := &echoSidecar{}
	in, toServer := io.Pipe()
	fromServer, out := io.Pipe()
	var serving sync.WaitGroup
	serving.Go(func() { _ = serveLines(context.Background(), via, "1", Stdio{In: in, Out: out, Log: io.Discard}) })
	t.Cleanup(func() {
		toServer.Close()
		fromServer.Close()
		serving.Wait()
	})
	lines := bufio.NewScanner(fromServer)
	ask := func(line string) string {
		fmt.Fprintln(toServer, line)
		require.True(t, lines.Scan(), lines.Err())
		return lines.Text()
	}
	ask(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}`)
	return ask
}

func callLine(tool, arguments string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s}}`,
		tool, arguments)
}

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	ask := converse(t)
	failed := ask(callLine("other", `{}`))
	assert.Contains(t, failed, `"code":-32603`)
	assert.NotContains(t, failed, "a bug")
	assert.Contains(t, ask(callLine("work", `{"input":1}`)), `"data":{"input":1}`)
}

func TestLinesThatAreNotMessages(t *testing.T) {
	ask := converse(t)
	good := callLine("work", `{"input":1}`)
	for line, want := range map[string]string{
		`{"jsonrpc":`:               `"id":null,"error":{"code":-32700`,
		"Content-Length: 12":        `"id":null,"error":{"code":-32700`,
		good + " and more":          `"id":null,"error":{"code":-32700`,
		`{"id":7,"method":"ping"}`:  `"id":7,"error":{"code":-32600`,
		"[]":                        `"id":null,"error":{"code":-32600`,
		"[" + good:                  `"id":null,"error":{"code":-32700`,
		"[" + good + ",1]":          `"id":null,"error":{"code":-32600`,
		"null":                      `"id":null,"error":{"code":-32600`,
		"\n \n\ufeff" + good + "\r": `"data":{"input":1}`,
	} {
		assert.Contains(t, ask(line), want, line)
	}
}

func TestBatchOnOneLine(t *testing.T) {
	ask := converse(t)
	const others = `{"jsonrpc":"2.0","method":"notifications/initialized"},{"jsonrpc":"2.0","id":"p","method":"ping"}`
	for range 2 {
		line := ask("[" + callLine("work", `{"input":1.10}`) + "," + others + "]")
		var responses []protocol.Raw
		require.Nil(t, protocol.Unmarshal([]byte(line), &responses))
		assert.Len(t, responses, 2)
		assert.Contains(t, line, `"data":{"input":1.10}`)
		assert.Contains(t, line, `"id":"p"`)
	}
}
