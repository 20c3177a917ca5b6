package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/mcpagent"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

// backendCapability is a capability with the given `run`, whose result is an object or null.
func backendCapability(id, runFormat string, args ...any) string {
	return fmt.Sprintf(`  - capability_id: %s
    input_context_types: [{context_type: input}]
    output_context_type: {context_type: output, schema: {type: [object, "null"]}}
    run: {%s}
`, id, fmt.Sprintf(runFormat, args...))
}

func shellCapability(id, script string) string {
	return backendCapability(id, "command: [sh, -c, %q]", script)
}

func serveA2A(t *testing.T, executor *a2aagent.Executor, kind string) string {
	return backendtest.Serve(t, executor.Handler(a2aagent.AgentKinds[kind], a2aagent.DataAndText...))
}

func TestForeignAgentsServeAMesh(t *testing.T) {
	t.Parallel()
	// Each slow agent reports once, and then works until it is cancelled, which it notes in a folder of its own.
	slowDirs := map[string]string{}
	newDir := func(id string) string {
		slowDirs[id] = t.TempDir()
		return slowDirs[id]
	}
	capabilities := backendCapability("mcp-stdio",
		`mcp: {command: [sh, -c, 'cd "$0" && exec "$1" mcp', %q, %q], tool: slow}`, newDir("mcp-stdio"),
		mcpagent.Self(t))
	for id, stateless := range map[string]bool{"mcp-sessions": false, "mcp-sessionless": true} {
		server := mcpagent.ToolHandler(newDir(id), mcp.StreamableHTTPOptions{Stateless: stateless})
		capabilities += backendCapability(id, "mcp: {url: %q, tool: slow}", backendtest.Serve(t, server))
	}
	for kind := range a2aagent.AgentKinds {
		id := "a2a-" + kind
		capabilities += backendCapability(id, "a2a: %q", serveA2A(t, &a2aagent.Executor{Dir: newDir(id)}, kind))
	}
	const relay = `printf '{"data":'; echo '{"input":1}' | "$0" delegate echo --context - --json; printf '}'`
	capabilities += backendCapability("relay", "command: [sh, -c, %q, %q]", relay, meshtest.Binary(t)) +
		backendCapability("stdio-echo", "mcp: {command: [%q, mcp], tool: do, arguments: input}", mcpagent.Self(t)) +
		backendCapability("a2a-echo", "a2a: %q", serveA2A(t, &a2aagent.Executor{}, "jsonrpc"))
	a := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"},
		{ID: "b", Capabilities: capabilities},
		{ID: "c", Capabilities: backendCapability("echo", "command: [imdp, echo-agent]")},
	}}).Node("a")

	for id, dir := range slowDirs {
		t.Run(id+" reports and is cancelled", func(t *testing.T) {
			d := a.Ask(id, `"slow"`)
			ended, err := a.Follow(t.Context(), d.DelegationID, func(event localclient.Event) {
				if report := event.Progress; report != nil {
					assert.Equal(t, "halfway", report.Message)
					if strings.HasPrefix(id, "mcp") {
						assert.Equal(t, new(0.5), report.Fraction)
					}
					_, err := a.Cancel(t.Context(), d.DelegationID)
					assert.NoError(t, err)
				}
			})
			require.NoError(t, err)
			require.Equal(t, protocol.CodeCancelled, ended.Error.Code, ended.Error.Message)
			backendtest.AwaitFile(t, filepath.Join(dir, "cancelled"))
		})
	}
	t.Run("values are unchanged", func(t *testing.T) {
		input := `{"do":"echo as text",` + backendtest.Awkward[1:]
		assert.Equal(t, input, meshtest.RequireData(t, a.AskAndAwait("stdio-echo", input)))
		assert.Equal(t, `{"input":`+input+`}`, meshtest.RequireData(t, a.AskAndAwait("a2a-echo", input)))
	})
	t.Run("a command sub-delegates", func(t *testing.T) {
		d := a.AskAndAwait("relay", `1`)
		meshtest.RequireData(t, d)
		require.Len(t, d.SubDelegations, 1)
		assert.Equal(t, protocol.StatusSuccess, d.SubDelegations[0].Status)
	})
}

// failFirstPoll answers the second POST, which follows the one that sent the message, with an internal error.
func failFirstPoll(agent http.Handler) http.Handler {
	var posts atomic.Int32
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && posts.Add(1) == 2 {
			fmt.Fprint(w, `{"jsonrpc":"2.0","id":"1","error":{"code":-32603,"message":"the store is busy"}}`)
			return
		}
		agent.ServeHTTP(w, r)
	})
}

func TestAgentsAsPeopleWriteThem(t *testing.T) {
	t.Parallel()
	var timedOutRuns atomic.Int32
	timesOut := http.TimeoutHandler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
	}), time.Millisecond, "")
	gateway := backendtest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if timedOutRuns.Add(1) > 2 {
			// Work that is wrongly repeated must still end.
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		timesOut.ServeHTTP(w, r)
	}))
	sdkAgent := func(kind string) http.Handler {
		return (&a2aagent.Executor{}).Handler(a2aagent.AgentKinds[kind], a2aagent.DataAndText...)
	}
	plainAgent := backendtest.Serve(t, sdkAgent("jsonrpc"))
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: "" +
		backendCapability("gateway", "http: %q", gateway) +
		backendCapability("a2a", "a2a: %q", plainAgent) +
		strings.Replace(backendCapability("a2a-any", "a2a: %q", plainAgent), `{type: [object, "null"]}`, "{}", 1) +
		backendCapability("prefixed", "a2a: %q",
			backendtest.Serve(t, http.StripPrefix("/team", sdkAgent("rest")))+"/team") +
		backendCapability("shaky", "a2a: %q", backendtest.Serve(t, failFirstPoll(sdkAgent("jsonrpc-polled")))) +
		shellCapability("logs", `echo loading; echo '{"data":{"n":1}}'`) +
		shellCapability("nothing", `echo '{"data":null}'`) +
		shellCapability("crashes", `echo 'KeyError: 078-05' >&2; exit 2`) +
		shellCapability("daemon", `echo "{\"data\":{\"pid\":$(setsid sh -c 'sleep 120 >/dev/null 2>&1 & echo $!')}}"`),
	}}})
	a := m.Node("a")
	ask := a.AskAndAwait

	for _, c := range []struct{ name, id, input, want string }{
		{"a thought before the answer", "a2a-any", `"thought"`, `"42"`},
		{"a caption and data", "a2a", `"caption"`, `{"n":9007199254740993}`},
		{"an answer in a status", "a2a-any", `"in a status"`, `"42"`},
		{"no output", "a2a-any", `"nothing"`, ``},
		{"an agent under a prefix", "prefixed", `1`, `{"input":1}`},
		{"a poll that fails", "shaky", `1`, `{"input":1}`},
		{"a log line before the answer", "logs", `1`, `{"n":1}`},
		{"null as data", "nothing", `1`, ``},
	} {
		t.Run(c.name, func(t *testing.T) { assert.Equal(t, c.want, meshtest.RequireData(t, ask(c.id, c.input))) })
	}
	t.Run("work that a gateway gave up on runs once", func(t *testing.T) {
		assert.Equal(t, protocol.CodeExecutionInterrupted, ask("gateway", `1`).Error.Code)
		assert.EqualValues(t, 1, timedOutRuns.Load())
	})
	t.Run("only the delegate's operator reads standard error", func(t *testing.T) {
		d := ask("crashes", `1`)
		assert.NotContains(t, string(protocol.Marshal(d))+m.Node("b").Log(), "078-05")
		shown, err := meshtest.RunCommand(t, "get", string(d.DelegationID), "--config", m.Node("b").Config)
		assert.Contains(t, shown, "KeyError: 078-05", err)
	})
	if runtime.GOOS == "linux" {
		t.Run("a child in a new session ends with its task", func(t *testing.T) {
			backendtest.AwaitExit(t, strings.Trim(meshtest.RequireData(t, ask("daemon", `1`)), `{"pid:}`))
		})
	}
}

func TestWorkInProgressWhenTheSidecarStops(t *testing.T) {
	t.Parallel()
	followed := &a2aagent.Executor{Proceed: make(chan struct{})}
	cancelled := &a2aagent.Executor{Dir: t.TempDir()}
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: "" +
		backendCapability("followed", "a2a: %q", serveA2A(t, followed, "jsonrpc")) +
		backendCapability("cancelled", "a2a: %q", serveA2A(t, cancelled, "rest-polled")) +
		shellCapability("hangs", `read -r task; $(command -v setsid) sleep 120 & echo $! > pid; wait`),
		Config: "shutdown_grace: 10ms",
	}}})
	a := m.Node("a")
	b := m.Node("b")
	startSlow := func(capabilityID string) protocol.ID {
		id := a.Ask(capabilityID, `"slow"`).DelegationID
		meshtest.Eventually(t, "the agent has reported", func() bool {
			d, err := a.Get(t.Context(), id, 0)
			return err == nil && d.Progress != nil
		})
		return id
	}
	toFollow := startSlow("followed")
	toCancel := startSlow("cancelled")
	a.Ask("hangs", `1`)
	child := backendtest.AwaitFile(t, filepath.Join(m.Dir, "pid"))

	b.Kill()
	t.Run("a command's children die with the sidecar", func(t *testing.T) { backendtest.AwaitExit(t, child) })
	_, err := a.Cancel(t.Context(), toCancel)
	require.NoError(t, err)
	b.Start()
	t.Run("an A2A task that was cancelled meanwhile is cancelled", func(t *testing.T) {
		backendtest.AwaitFile(t, filepath.Join(cancelled.Dir, "cancelled"))
	})

	b.Stop()
	b.Start()
	close(followed.Proceed)
	t.Run("an A2A task is followed after a kill and after a stop", func(t *testing.T) {
		assert.JSONEq(t, a2aagent.Order("slow"), meshtest.RequireData(t, a.Await(toFollow)))
		assert.EqualValues(t, 1, followed.Runs.Load())
	})
}

func TestTheExamplesOfTheBackendGuides(t *testing.T) {
	t.Parallel()
	pages := filetest.Read(t, project.Path("docs/guides/backends.md")) +
		filetest.Read(t, project.Path("docs/guides/mcp-servers.md"))
	mcpServer := backendtest.Serve(t, mcpagent.ToolHandler("", mcp.StreamableHTTPOptions{Stateless: true}))
	pages = strings.ReplaceAll(pages, "http://127.0.0.1:9000", mcpServer)
	pages = strings.ReplaceAll(pages, "http://127.0.0.1:9001", serveA2A(t, &a2aagent.Executor{}, "jsonrpc"))
	codeBlock := regexp.MustCompile("(?s)```(\\w+)\n(?:capabilities:\n)?(.*?)```")
	byLanguage := map[string]string{}
	for _, block := range codeBlock.FindAllStringSubmatch(pages, -1) {
		byLanguage[block[1]] += block[2]
	}
	m := meshtest.New(t, meshtest.Spec{
		Apps: []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: byLanguage["yaml"]}},
		Env:  []string{"PLANNER_KEY=a-key-for-the-example"},
	})
	m.Write("greet.sh", byLanguage["sh"])
	require.NoError(t, os.Symlink(mcpagent.Self(t), filepath.Join(m.Dir, "server")))
	m.Start()
	for id, want := range map[string]string{
		"greet": `{"text":"Hello"}`, "search": `{"q":1}`, "lookup": `{"query":{"q":1}}`, "plan": `{"q":1}`,
	} {
		request := &agentapi.Request{CapabilityID: id, Context: protocol.Raw(`{"person":{},"query":{"q":1}}`)}
		d, err := m.Node("a").Delegate(t.Context(), request, localclient.Options{Wait: meshtest.Patience})
		require.NoError(t, err)
		assert.JSONEq(t, want, meshtest.RequireData(t, d), id)
	}
	assert.NotContains(t, m.Node("b").Log(), "got a task")
}
