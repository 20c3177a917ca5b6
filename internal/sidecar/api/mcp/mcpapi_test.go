package mcp_test

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
	"imdp/internal/test/kit/project"
)

const (
	older = "2025-06-18"
	typed = `  - capability_id: typed.v1
    input_context_types:
      - context_type: order
        schema:
          type: object
          additionalProperties: false
          required: [id]
          properties: {id: {$ref: "#/$defs/id"}}
          $defs: {id: {type: integer}}
    output_context_type: {context_type: output}
    run: {http: "{{agent}}"}
`
)

// startMesh starts the apps a, b and c. The capability `hold` waits for the test, and all others echo their input.
func startMesh(t testing.TB, config string) *meshtest.Mesh {
	echo := backendtest.Serve(t, meshtest.Agent(meshtest.Echo))
	echoing := strings.NewReplacer("{{agent}}", echo).Replace
	ofB := meshtest.Capability("echo") + meshtest.Capability("hold") +
		echoing(typed+meshtest.Capability("either")+meshtest.Capability("secret", "consent_tier: 10"))
	return meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a", Config: config, Capabilities: echoing(meshtest.Capability("back"))},
		{ID: "b", Capabilities: ofB},
		{ID: "c", Capabilities: echoing(meshtest.Capability("either") + meshtest.Capability("leaf"))},
	}})
}

func TestOfficialClient(t *testing.T) {
	t.Parallel()
	m := startMesh(t, "")
	a := m.Node("a")
	awaitOffers(t, m, a.Client, "echo", "hold", "typed.v1", "either", "either", "leaf")
	for _, version := range []string{"2026-07-28", older} {
		t.Run("http "+version, func(t *testing.T) { testTools(t, m, connect(t, overHTTP(a.Client), version)) })
		t.Run("stdio "+version, func(t *testing.T) {
			testTools(t, m, connect(t, overStdio(t, nil, "mcp", "--config", a.Config), version))
		})
	}
	for _, version := range []string{"2024-11-05", "2025-03-26", "2025-11-25"} {
		t.Run("a call in "+version, func(t *testing.T) {
			stdio := overStdio(t, nil, "mcp", "--config", a.Config)
			for _, transport := range []mcp.Transport{overHTTP(a.Client), stdio} {
				c := connect(t, transport, version)
				assert.Equal(t, version, c.InitializeResult().ProtocolVersion)
				assert.Equal(t, protocol.StatusSuccess, c.call(t, "echo", `{"input":1}`).Status)
			}
		})
	}
	t.Run("chain over http", func(t *testing.T) { testChain(t, m, overHTTP) })
	t.Run("chain over stdio", func(t *testing.T) {
		testChain(t, m, func(to *localclient.Client) mcp.Transport {
			return overStdio(t, []string{"IMDP_URL=" + to.URL, "IMDP_TOKEN=" + to.Token}, "mcp")
		})
	})
	t.Run("manual", func(t *testing.T) { testManual(t, a) })
	t.Run("user", func(t *testing.T) {
		call := params("hold", holdArguments(t, `"wait_seconds":0`))
		call.Meta["imdp/user_id"] = "user-7"
		_, err := connect(t, overHTTP(a.Client), "").CallTool(t.Context(), call)
		require.NoError(t, err)
		assert.Equal(t, "user-7", heldCall(t, m, t.Name()).Governance.UserID)
	})
	t.Run("the end of input cancels nothing", func(t *testing.T) {
		cmd := exec.Command(meshtest.Binary(t), "mcp", "--config", a.Config)
		stdin, err := cmd.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		fmt.Fprintln(stdin, `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"`+older+`"}}`)
		fmt.Fprintln(stdin, callMessage("hold", holdArguments(t, "")))
		task := heldCall(t, m, t.Name())
		require.NoError(t, stdin.Close())
		require.NoError(t, cmd.Wait())
		d, err := a.Get(t.Context(), task.DelegationID, 0)
		require.NoError(t, err)
		assert.False(t, d.Status.Ended())
	})
	t.Run("a signal cancels nothing", func(t *testing.T) {
		transport := overStdio(t, nil, "mcp", "--config", a.Config)
		c := connect(t, transport, "")
		left := make(chan struct{})
		go func() {
			defer close(left)
			_, _ = c.CallTool(t.Context(), params("hold", holdArguments(t, "")))
		}()
		task := heldCall(t, m, t.Name())
		require.NoError(t, transport.(*mcp.CommandTransport).Command.Process.Signal(syscall.SIGTERM))
		<-left
		require.NoError(t, c.Close())
		d, err := a.Get(t.Context(), task.DelegationID, 0)
		require.NoError(t, err)
		assert.False(t, d.Status.Ended())
	})
}

func TestReplicasShareHandles(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := meshtest.Start(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			{ID: "a"}, meshtest.Offering("b", "hold"),
		}})
		first := m.Node("a")
		second := first.Replica()
		c := connect(t, overHTTP(first.Client), older)
		id := c.call(t, "hold", holdArguments(t, `"wait_seconds":0`)).DelegationID
		if !strings.HasPrefix(first.Store, "postgres") {
			// One process at a time has a SQLite store.
			first.Kill()
		}
		second.Start()
		_, body := post(t, second.Client, callMessage("imdp_cancel", handle(id)), "Mcp-Session-Id", "from-the-first",
			"Mcp-Protocol-Version", older)
		assert.Contains(t, body, `"code":"CANCELLED"`)
	})
}

func testTools(t *testing.T, m *meshtest.Mesh, c *client) {
	a := m.Node("a")
	names := c.toolNames(t)
	require.Len(t, names, 8)
	require.Equal(t, []string{"imdp_result", "imdp_cancel", "imdp_answer", "echo", "either", "hold", "leaf"}, names[:7])
	typedTool := names[7]

	t.Run("values are unchanged", func(t *testing.T) {
		const input = `{"input":{"big":9007199254740993,"price":1.10,"half":"\ud800","html":"<&>"}}`
		o := c.call(t, "echo", input)
		assert.False(t, o.isError)
		assert.Equal(t, input, string(o.Result.Data))
	})
	t.Run("what is withheld is said", func(t *testing.T) {
		o := c.call(t, typedTool, `{"order":{"id":1,"card":"4111"},"diary":"private"}`)
		assert.Equal(t, `{"order":{"id":1}}`, string(o.Result.Data))
		assert.ElementsMatch(t, []string{"/order/card", "/diary"}, o.Withheld)
	})
	t.Run("options", func(t *testing.T) {
		arguments := fmt.Sprintf(`{"imdp_options":{"delegate":"c","idempotency_key":%q},"input":1}`, t.Name())
		o := c.call(t, "either", arguments)
		assert.Equal(t, "c", o.Delegate)
		assert.Empty(t, o.Withheld)
		assert.Equal(t, o.DelegationID, c.call(t, "either", arguments).DelegationID)
	})
	t.Run("refusals are tool errors", func(t *testing.T) {
		for _, bad := range [][4]string{
			{"secret", `{"input":1}`, "GOVERNANCE_DENIED", "Policy forbids"},
			{typedTool, `{"order":{"id":"x"}}`, "CONTEXT_INVALID", "/order/id"},
			{"echo", `null`, "CONTEXT_INVALID", "Correct the arguments"},
			{"echo", `[]`, "INVALID_MESSAGE", "must be an object"},
			{"echo", `{"input":1,"imdp_options":{"wait":1}}`, "INVALID_MESSAGE", "wait is not a known field"},
			{"echo", `{"input":1,"imdp_options":{"wait_seconds":-1}}`, "INVALID_MESSAGE", "wait_seconds must be"},
			{"absent", `{}`, "CAPABILITY_NOT_FOUND", "on offer: echo"},
			{"no such tool", `{}`, "CAPABILITY_NOT_FOUND", "List the tools"},
			{"imdp_result", handle("del-0"), "NOT_FOUND", "no delegation"},
			{"imdp_cancel", `{}`, "INVALID_MESSAGE", "delegation_id"},
		} {
			o := c.call(t, bad[0], bad[1])
			require.True(t, o.isError, o.text)
			assert.EqualValues(t, bad[2], o.Error.Code, o.text)
			assert.Contains(t, o.text, bad[3])
		}
	})
	t.Run("progress and cancel", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() {
			_, err := c.CallTool(ctx, params("hold", holdArguments(t, `"wait_seconds":100`)))
			ended <- err
		}()
		task := heldCall(t, m, t.Name())
		agent := task.Client
		require.NoError(t, agent.Progress(ctx, agentapi.Progress{Message: "halfway", Fraction: new(0.5)}))
		assert.Equal(t,
			&mcp.ProgressNotificationParams{ProgressToken: "p", Message: "halfway", Progress: 50, Total: 100},
			<-c.progress)
		require.NoError(t, agent.Progress(ctx, agentapi.Progress{Message: "still at it"}))
		assert.Greater(t, (<-c.progress).Progress, 50.0)
		cancel()
		require.ErrorIs(t, <-ended, context.Canceled)
		assert.Equal(t, protocol.CodeCancelled, a.Await(task.DelegationID).Error.Code)
	})
	t.Run("a handle is collected", func(t *testing.T) {
		o := c.call(t, "hold", holdArguments(t, `"wait_seconds":0.05`))
		assert.False(t, o.isError || o.Status.Ended())
		assert.Contains(t, o.Advice, "imdp_result")
		_, err := heldCall(t, m, t.Name()).Result(t.Context(), &agentapi.Answer{Data: protocol.Raw(`1.10`)})
		require.NoError(t, err)
		assert.Equal(t, `1.10`, string(c.call(t, "imdp_result", handle(o.DelegationID)).Result.Data))
	})
	t.Run("a handle is cancelled", func(t *testing.T) {
		id := c.call(t, "hold", holdArguments(t, `"wait_seconds":0`)).DelegationID
		o := c.call(t, "imdp_cancel", handle(id))
		assert.False(t, o.isError)
		assert.Equal(t, protocol.CodeCancelled, o.Error.Code)
		assert.True(t, c.call(t, "imdp_result", handle(id)).isError)
	})
}

func testChain(t *testing.T, m *meshtest.Mesh, reach func(*localclient.Client) mcp.Transport) {
	a := m.Node("a")
	root := a.Ask("hold", `"`+t.Name()+`"`)
	task := heldCall(t, m, t.Name())
	agent := task.Client
	require.Equal(t, agent.URL+"/mcp", task.Sidecar.MCPURL)
	c := connect(t, reach(agent), "")

	child := c.call(t, "leaf", `{"input":1}`)
	require.Equal(t, protocol.StatusSuccess, child.Status, child.text)
	assert.Contains(t, child.DelegationID, string(root.DelegationID)+"~a~b~")
	assert.Equal(t, protocol.CodeCircularDelegation, c.call(t, "back", `{"input":1}`).Error.Code)
	others := m.Node("b").Ask("leaf", "1").DelegationID
	assert.Equal(t, protocol.CodeNotFound, c.call(t, "imdp_result", handle(others)).Error.Code)

	_, err := agent.Result(t.Context(), &agentapi.Answer{Data: protocol.Raw(`1`)})
	require.NoError(t, err)
	assert.Len(t, a.Await(root.DelegationID).SubDelegations, 2)
	result, err := c.CallTool(t.Context(), params("leaf", `{"input":1}`))
	assert.True(t, err != nil || result.IsError, "the session outlived its token")
}

func testManual(t *testing.T, a *meshtest.Node) {
	blocks := regexp.MustCompile("(?s)```json\n(.*?)```").
		FindAllStringSubmatch(filetest.Read(t, project.Path("docs/guides/mcp.md")), -1)
	require.Len(t, blocks, 3)
	var given struct {
		Servers map[string]struct {
			Args []string `json:"args"`
		} `json:"mcpServers"`
		Name      string       `json:"name"`
		Arguments protocol.Raw `json:"arguments"`
	}
	require.Nil(t,
		protocol.Unmarshal([]byte(strings.ReplaceAll(blocks[0][1], "/etc/imdp/sidecar.yaml", a.Config)), &given))
	require.Nil(t, protocol.Unmarshal([]byte(blocks[1][1]), &given))
	o := connect(t, overStdio(t, nil, given.Servers["imdp"].Args...), "").call(t, given.Name, string(given.Arguments))
	assert.JSONEq(t, regexp.MustCompile(`del-[^"]+`).ReplaceAllString(blocks[2][1], string(o.DelegationID)), o.text)
}

func TestHTTPGuards(t *testing.T) {
	t.Parallel()
	m := startMesh(t, "limits: {max_body: 2MiB, bytes_in_flight: 2MiB}")
	a := m.Node("a")
	echo := callMessage("echo", `{"input":1}`)
	large := func(size int) string { return `"` + strings.Repeat("x", size) + `"` }
	for name, c := range map[string]struct {
		message string
		status  int
	}{
		"too large":      {callMessage("echo", `{"input":`+large(3<<20)+`}`), http.StatusRequestEntityTooLarge},
		"large envelope": {`{"pad":` + large(1<<20) + `,` + echo[1:], http.StatusRequestEntityTooLarge},
		"batch":          {"[" + echo + "]", http.StatusOK},
		"empty batch":    {"[]", http.StatusBadRequest},
		"large batch":    {"[" + strings.Repeat(echo+",", 5000) + echo + "]", http.StatusRequestEntityTooLarge},
		"duplicate key":  {callMessage("echo", `{"input":1,"input":2}`), http.StatusBadRequest},
		"not JSON":       {"{", http.StatusBadRequest},
		"empty":          {"", http.StatusBadRequest},
		"no params":      {`{"jsonrpc":"2.0","id":1,"method":"tools/call"}`, http.StatusBadRequest},
		"a BOM":          {"\ufeff" + echo, http.StatusOK},
	} {
		status, body := post(t, a.Client, c.message)
		assert.Equal(t, c.status, status, "%s: %s", name, body)
	}
	status, _ := post(t, &localclient.Client{URL: a.Client.URL, Token: "wrong", Transport: m.Transport}, echo)
	assert.Equal(t, http.StatusUnauthorized, status)
	status, _ = post(t, a.Client, echo, "Origin", "http://127.0.0.1:1")
	assert.Equal(t, http.StatusForbidden, status)

	t.Run("structured content is exact", func(t *testing.T) {
		const input = `{"input":[9007199254740993,1.10,1e999,"\ud800","<"]}`
		_, body := post(t, a.Client, callMessage("echo", input))
		assert.Contains(t, body, `"data":`+input)
	})

	c := connect(t, overHTTP(a.Client), "")
	pad := strings.Repeat("x", 3<<19)
	waiting := make(chan *mcp.CallToolResult)
	go func() {
		result, err := c.CallTool(t.Context(),
			params("hold", `{"input":"large","pad":"`+pad+`","imdp_options":{"wait_seconds":100}}`))
		assert.NoError(t, err)
		waiting <- result
	}()
	task := heldCall(t, m, "large")
	t.Run("a call that waits holds none of the budget", func(t *testing.T) {
		o := c.call(t, "echo", `{"input":"`+pad+`"}`)
		assert.Equal(t, protocol.StatusSuccess, o.Status)
		assert.Contains(t, o.Advice, "only in this call's structuredContent")
	})
	t.Run("a stop hands the waiting call its handle", func(t *testing.T) {
		a.Signal(syscall.SIGTERM)
		assert.Contains(t, (<-waiting).Content[0].(*mcp.TextContent).Text, task.DelegationID)
		assert.Zero(t, a.Wait())
		a.Start()
		_, err := task.Result(t.Context(), &agentapi.Answer{Data: protocol.Raw(`1`)})
		require.NoError(t, err)
		assert.Equal(t, protocol.StatusSuccess, c.call(t, "imdp_result", handle(task.DelegationID)).Status)
	})
}

func TestListFollowsManifests(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"}, {ID: "b", Agent: meshtest.Agent(meshtest.Echo), Capabilities: meshtest.Capability("before")},
	}})
	a := m.Node("a")
	clients := []*client{
		connect(t, overHTTP(a.Client), ""),
		connect(t, overStdio(t, nil, "mcp", "--config", a.Config), ""),
		connect(t, overStdio(t, nil, "mcp", "--config", a.Config), older),
	}
	for _, c := range clients {
		assert.Contains(t, c.toolNames(t), "before")
	}
	m.Edit("b.manifest.yaml", "before", "after")
	m.Node("b").Signal(syscall.SIGHUP)
	// Asking for an unknown capability makes the sidecar fetch the manifest at once.
	meshtest.Eventually(t, "b offers it", func() bool {
		return a.Await(a.Ask("after", "1").DelegationID).Status == protocol.StatusSuccess
	})
	for _, c := range clients {
		<-c.changed
		assert.Equal(t, []string{"imdp_result", "imdp_cancel", "imdp_answer", "after"}, c.toolNames(t))
	}
}

func TestStdioWithoutItsSidecar(t *testing.T) {
	env := []string{"IMDP_URL=http://" + ports.Address(ports.Reserve(t, 1)), "IMDP_TOKEN=token"}
	c := connect(t, overStdio(t, env, "mcp"), "")
	_, err := c.ListTools(t.Context(), nil)
	require.ErrorContains(t, err, "cannot reach")
	assert.Equal(t, protocol.CodeUnavailable, c.call(t, "echo", `{}`).Error.Code)
}

// BenchmarkCall times one whole delegation whose agent sends the context back, by /mcp and by the local API.
// The client uses no SDK.
func BenchmarkCall(b *testing.B) {
	m := startMesh(b, "")
	a := m.Node("a")
	const record = `{"id":123456,"name":"a record of ordinary length","score":0.5,"tags":["x","y"]},`
	for name, size := range map[string]int{"1KiB": 1 << 10, "5MiB": 5 << 20} {
		input := "[" + strings.Repeat(record, size/len(record)) + "0]"
		b.Run("mcp/"+name, func(b *testing.B) {
			message := callMessage("echo", `{"input":`+input+`}`)
			for b.Loop() {
				_, body := post(b, a.Client, message)
				require.True(b, strings.Contains(body, `"status":"SUCCESS"`))
			}
		})
		b.Run("api/"+name, func(b *testing.B) {
			request := meshtest.Request("echo", input)
			for b.Loop() {
				d, err := a.Delegate(b.Context(), request, localclient.Options{Wait: meshtest.Patience})
				require.NoError(b, err)
				require.Equal(b, protocol.StatusSuccess, d.Status)
			}
		})
	}
}
