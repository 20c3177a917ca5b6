package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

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

func offer(id, run string) string {
	return fmt.Sprintf(
		"  - {capability_id: %s, input_context_types: [{context_type: input}], output_context_type: {context_type: output, schema: {type: object}}, run: {%s}}\n",
		id,
		run,
	)
}

func TestForeignAgentsServeAMesh(t *testing.T) {
	t.Parallel()
	// Each agent reports once, and then works until it is cancelled, which it notes in its own folder.
	dirs, offers := map[string]string{}, ""
	slow := func(id string, run func(dir string) string) {
		dirs[id] = t.TempDir()
		offers += offer(id, run(dirs[id]))
	}
	for id, stateless := range map[string]bool{"mcp-sessions": false, "mcp-sessionless": true} {
		slow(id, func(dir string) string {
			return fmt.Sprintf(
				"mcp: {url: %q, tool: slow}",
				backendtest.Serve(t, mcpagent.ToolHandler(dir, mcp.StreamableHTTPOptions{Stateless: stateless})),
			)
		})
	}
	slow("mcp-stdio", func(dir string) string {
		return fmt.Sprintf(
			`mcp: {command: [sh, -c, 'cd "$0" && exec "$1" mcp', %q, %q], tool: slow}`,
			dir,
			mcpagent.Self(t),
		)
	})
	for name, kind := range a2aagent.AgentKinds {
		slow("a2a-"+name, func(dir string) string {
			return fmt.Sprintf(
				"a2a: %q",
				backendtest.Serve(t, (&a2aagent.Executor{Dir: dir}).Handler(kind, a2aagent.DataAndText...)),
			)
		})
	}
	offers += offer(
		"stdio-echo",
		fmt.Sprintf("mcp: {command: [%q, mcp], tool: do, arguments: input}", mcpagent.Self(t)),
	) +
		offer(
			"a2a-echo",
			fmt.Sprintf(
				"a2a: %q",
				backendtest.Serve(
					t,
					(&a2aagent.Executor{}).Handler(a2aagent.AgentKinds["jsonrpc"], a2aagent.DataAndText...),
				),
			),
		) +
		offer(
			"relay",
			fmt.Sprintf(
				`command: [sh, -c, 'printf "{\"data\":"; echo "{\"input\":1}" | "$0" delegate echo --context - --json; printf "}"', %q]`,
				meshtest.Binary(t),
			),
		) +
		offer(
			"hang",
			`command: [sh, -c, 'read -r task; sleep 600 & echo $! > pid; wait']`,
		)
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{
			ID: "a",
		},
		{ID: "b", Capabilities: offers},
		{ID: "c", Capabilities: offer("echo", "command: [imdp, echo-agent]")},
	}})
	a := m.Node("a")

	for id, dir := range dirs {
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
		assert.Equal(t, input, succeeded(t, a.Await(a.Ask("stdio-echo", input).DelegationID)))
		assert.Equal(t, `{"input":`+input+`}`, succeeded(t, a.Await(a.Ask("a2a-echo", input).DelegationID)))
	})
	t.Run("a command sub-delegates", func(t *testing.T) {
		d := a.Await(a.Ask("relay", `1`).DelegationID)
		succeeded(t, d)
		require.Len(t, d.SubDelegations, 1)
		assert.Equal(t, protocol.StatusSuccess, d.SubDelegations[0].Status)
	})
	if runtime.GOOS == "linux" {
		t.Run("a command's children die with a killed sidecar", func(t *testing.T) {
			a.Ask("hang", `1`)
			pid := backendtest.AwaitFile(t, filepath.Join(m.Dir, "pid"))
			m.Node("b").Kill()
			backendtest.AwaitExit(t, pid)
		})
	}
}

func succeeded(t testing.TB, d *agentapi.Delegation) string {
	t.Helper()
	require.Equal(t, protocol.StatusSuccess, d.Status, "%v", d.Error)
	return string(d.Result.Data)
}

func TestManualExamples(t *testing.T) {
	t.Parallel()
	page := strings.NewReplacer(
		"http://127.0.0.1:9000",
		backendtest.Serve(t, mcpagent.ToolHandler("", mcp.StreamableHTTPOptions{Stateless: true})),
		"http://127.0.0.1:9001",
		backendtest.Serve(t, (&a2aagent.Executor{}).Handler(a2aagent.AgentKinds["jsonrpc"], a2aagent.DataAndText...)),
	).Replace(filetest.Read(t, project.Path("docs/guides/backends.md")))
	blocks := map[string]string{}
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(?:capabilities:\n)?(.*?)```").FindAllStringSubmatch(page, -1) {
		blocks[block[1]] += block[2]
	}
	m := meshtest.New(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: blocks["yaml"]}}})
	m.Write("greet.sh", blocks["sh"])
	require.NoError(t, os.Symlink(mcpagent.Self(t), filepath.Join(m.Dir, "server")))
	m.Start()
	for id, want := range map[string]string{"greet": `{"text":"Hello"}`, "search": `{"q":1}`, "lookup": `{"query":{"q":1}}`, "plan": `{"query":{"q":1}}`} {
		d, err := m.Node("a").
			Delegate(t.Context(), &agentapi.Request{CapabilityID: id, Context: protocol.Raw(`{"person":{},"query":{"q":1}}`)},
				localclient.Options{Wait: meshtest.Patience})
		require.NoError(t, err)
		assert.JSONEq(t, want, succeeded(t, d), id)
	}
	assert.NotContains(t, m.Node("b").Log(), "got a task")
}
