package mcp_test

import (
	"context"
	stdjson "encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestMain(m *testing.M) { meshtest.Main(m) }

// outcome is a tool's answer, read from its text, which no SDK has decoded.
type outcome struct {
	DelegationID protocol.ID        `json:"delegation_id"`
	Delegate     string             `json:"delegate"`
	Status       protocol.Status    `json:"status"`
	Advice       string             `json:"advice"`
	Error        *protocol.Error    `json:"error"`
	Question     *agentapi.Question `json:"question"`
	Withheld     []string           `json:"withheld"`
	Result       *protocol.Result   `json:"result"`
	isError      bool
	text         string
}

// client is the official client, with the notifications that it has received.
type client struct {
	*mcp.ClientSession
	progress chan *mcp.ProgressNotificationParams
	changed  chan struct{}
}

type bearer struct {
	token string
	next  http.RoundTripper
}

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+b.token)
	return b.next.RoundTrip(request)
}

func overHTTP(to *localclient.Client) mcp.Transport {
	return &mcp.StreamableClientTransport{
		Endpoint:   to.URL + "/mcp",
		HTTPClient: &http.Client{Transport: bearer{to.Token, to.Transport}},
	}
}

func overStdio(t testing.TB, env []string, args ...string) mcp.Transport {
	cmd := exec.Command(meshtest.Binary(t), args...)
	cmd.Env = append(env, "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	return &mcp.CommandTransport{Command: cmd}
}

func connect(t testing.TB, transport mcp.Transport, version string) *client {
	t.Helper()
	return connectWith(t, transport, version, nil)
}

// connectWith connects a client that declares elicitation, unless elicit is nil.
func connectWith(
	t testing.TB, transport mcp.Transport, version string,
	elicit func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error),
) *client {
	t.Helper()
	c := &client{progress: make(chan *mcp.ProgressNotificationParams, 100), changed: make(chan struct{}, 100)}
	official := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ElicitationHandler: elicit,
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			c.progress <- r.Params
		},
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { c.changed <- struct{}{} },
	})
	var err error
	c.ClientSession, err = official.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: version})
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func params(tool, arguments string) *mcp.CallToolParams {
	return &mcp.CallToolParams{
		Name:      tool,
		Arguments: stdjson.RawMessage(arguments),
		Meta:      mcp.Meta{"progressToken": "p"},
	}
}

func (c *client) call(t testing.TB, tool, arguments string) *outcome {
	t.Helper()
	result, err := c.CallTool(t.Context(), params(tool, arguments))
	require.NoError(t, err)
	o := &outcome{isError: result.IsError, text: result.Content[0].(*mcp.TextContent).Text}
	require.Nil(t, protocol.Unmarshal([]byte(o.text), o))
	require.NotNil(t, result.StructuredContent)
	return o
}

func (c *client) toolNames(t testing.TB) (names []string) {
	t.Helper()
	for tool, err := range c.Tools(t.Context(), nil) {
		require.NoError(t, err)
		names = append(names, tool.Name)
	}
	return names
}

func handle(id protocol.ID) string { return `{"delegation_id":"` + string(id) + `"}` }

// send posts one message as it is. Header has names and values in turn.
func send(t testing.TB, to *localclient.Client, message string, header ...string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, to.URL+"/mcp", strings.NewReader(message))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := bearer{to.Token, to.Transport}.RoundTrip(request)
	require.NoError(t, err)
	return response
}

// post is like send, and returns the answer's status and body.
func post(t testing.TB, to *localclient.Client, message string, header ...string) (int, string) {
	t.Helper()
	response := send(t, to, message, header...)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

func callMessage(tool, arguments string) string {
	const start = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"`
	return start + tool + `","arguments":` + arguments + `}}`
}

// heldCall waits until the agent is called with the given string as its input.
func heldCall(t testing.TB, m *meshtest.Mesh, input string) *meshtest.Call {
	t.Helper()
	hasInput := func(call *meshtest.Call) bool { return string(call.Context) == `{"input":"`+input+`"}` }
	meshtest.Eventually(t, "the agent is called", func() bool { return slices.ContainsFunc(m.Calls(""), hasInput) })
	calls := m.Calls("")
	return calls[slices.IndexFunc(calls, hasInput)]
}

// holdArguments ask for a task that heldCall finds by the name of the test.
func holdArguments(t testing.TB, options string) string {
	return `{"input":"` + t.Name() + `","imdp_options":{` + options + `}}`
}
