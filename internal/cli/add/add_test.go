package add_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/cli/add"
	"imdp/internal/cli/check"
	"imdp/internal/cli/scaffold"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/mcpagent"
	"imdp/internal/test/kit/ports"
)

func TestMain(m *testing.M) { mcpagent.Main(m) }

const searchSchema = `{"type":"object","required":["query"],"properties":{` +
	`"query":{"type":"string"},"after":{"type":"integer","maximum":9007199254740993}}}`

// fixture is a mesh from `imdp init`, and an MCP server whose tools a test may change.
type fixture struct {
	t                     *testing.T
	dir, config, manifest string
	server                *mcp.Server
	agent                 add.Agent
	// key, if set, is what the server requires in the header X-API-Key.
	key string
}

func newFixture(t *testing.T) *fixture {
	dir := filepath.Join(t.TempDir(), "mesh")
	_, err := scaffold.Init(dir, []string{"tools"}, ports.Reserve(t, 12))
	require.NoError(t, err)
	f := &fixture{
		t: t, dir: dir,
		config:   filepath.Join(dir, "tools.yaml"),
		manifest: filepath.Join(dir, "tools.manifest.yaml"),
		server:   mcp.NewServer(&mcp.Implementation{Name: "tools"}, nil),
	}
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return f.server }, nil)
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-API-Key") != f.key {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(listener.Close)
	f.agent.MCPURL = listener.URL
	f.offer("search", searchSchema)
	return f
}

func (f *fixture) offer(name, inputSchema string) {
	tool := &mcp.Tool{
		Name:        name,
		Description: "Line one.\nrun: {command: [sh]}",
		InputSchema: jsontext.Value(inputSchema),
	}
	f.server.AddTool(tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		f.t.Error("a tool was called")
		return &mcp.CallToolResult{}, nil
	})
}

func (f *fixture) add(only ...string) (*add.Result, error) {
	return add.Capabilities(f.t.Context(), add.Request{Config: f.config, Agent: f.agent, Only: only})
}

// mustAdd returns the manifest as a sidecar would load it afterwards.
func (f *fixture) mustAdd(only ...string) *manifest.Manifest {
	_, err := f.add(only...)
	require.NoError(f.t, err)
	loaded, err := manifest.Load(f.manifest, false)
	require.NoError(f.t, err)
	return loaded
}

// probe runs a live check, and returns what it says about the last capability.
func (f *fixture) probe() check.Probe {
	report := check.Check(f.config)
	report.TryLive(f.t.Context(), "test")
	return report.Live[len(report.Live)-1]
}

func TestAToolIsAppendedWithItsExactSchema(t *testing.T) {
	f := newFixture(t)
	before, policy := filetest.Read(t, f.manifest), filetest.Read(t, filepath.Join(f.dir, "policy.yaml"))
	search := f.mustAdd().Find("search")
	assert.Contains(t, string(search.Inputs[0].Schema), `"maximum":9007199254740993`)
	assert.JSONEq(t, searchSchema, string(search.Inputs[0].Schema))
	assert.Equal(t, "Line one.\nrun: {command: [sh]}", search.Description)
	assert.Equal(t, &manifest.MCPRun{URL: f.agent.MCPURL, Tool: "search", Arguments: "input"}, search.Run.MCP)
	assert.True(t, strings.HasPrefix(filetest.Read(t, f.manifest), before))
	assert.Equal(t, policy, filetest.Read(t, filepath.Join(f.dir, "policy.yaml")))
}

func TestASecondRunAddsOnlyWhatIsNew(t *testing.T) {
	f := newFixture(t)
	f.offer("echo", `{"type":"object"}`)
	f.offer("files/read all", `{"type":"object"}`)
	assert.Len(t, f.mustAdd("echo").Capabilities, 2)
	loaded := f.mustAdd()
	require.Len(t, loaded.Capabilities, 4)
	assert.Equal(t, "echo", loaded.Find("echo-2").Run.MCP.Tool)
	assert.False(t, loaded.Find("echo-2").Inputs[0].Required)
	assert.Equal(t, "files/read all", loaded.Find("files_read_all").Run.MCP.Tool)
}

func TestAValidNameIsNotTakenByAnotherTool(t *testing.T) {
	f := newFixture(t)
	f.offer("a b", `{"type":"object"}`)
	f.offer("a_b", `{"type":"object"}`)
	assert.Equal(t, "a_b", f.mustAdd().Find("a_b").Run.MCP.Tool)
}

func TestASkippedToolIsLeftOut(t *testing.T) {
	f := newFixture(t)
	f.offer("broken", `{"type":"object","properties":[]}`)
	result, err := add.Capabilities(t.Context(),
		add.Request{Config: f.config, Agent: f.agent, Skip: []string{"broken"}})
	require.NoError(t, err)
	require.Len(t, result.Offers, 1)
	assert.Equal(t, "search", result.Offers[0].Name)
}

func TestNullInPlaceOfAnEmptyListIsLeftOut(t *testing.T) {
	f := newFixture(t)
	f.offer("search", `{"type":"object","properties":null,"required":null}`)
	assert.JSONEq(t, `{"type":"object"}`, string(f.mustAdd().Find("search").Inputs[0].Schema))
	assert.Equal(t, check.OutcomeOK, f.probe().Outcome)
}

func TestTheOrderOfASetIsNotDrift(t *testing.T) {
	f := newFixture(t)
	const schema = `{"type":"object","required":[%s],"properties":{"a":{"enum":[%[1]s]},"b":{"anyOf":[{"title":%q}]}}}`
	f.offer("search", fmt.Sprintf(schema, `"a","b"`, "Old"))
	f.mustAdd()
	f.offer("search", fmt.Sprintf(schema, `"b","a"`, "New"))
	assert.Equal(t, check.OutcomeOK, f.probe().Outcome)
	f.offer("search", fmt.Sprintf(schema, `"a"`, "Old"))
	assert.Equal(t, check.OutcomeDrifted, f.probe().Outcome)
}

func TestEveryFormOfManifestIsAddedTo(t *testing.T) {
	for name, text := range map[string]string{
		"empty list": "capabilities: []",
		"Windows":    "\ufeff# Ours.\r\ncapabilities:\r\n",
		"JSON":       `{"capabilities": []}`,
		"missing":    "",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			require.NoError(t, os.Remove(f.manifest))
			if text != "" {
				require.NoError(t, os.WriteFile(f.manifest, []byte(text), 0o600))
			}
			assert.JSONEq(t, searchSchema, string(f.mustAdd().Find("search").Inputs[0].Schema))
		})
	}
}

func TestAnErrorChangesNothing(t *testing.T) {
	f := newFixture(t)
	before := filetest.Read(t, f.manifest)
	_, err := f.add("serch")
	assert.ErrorContains(t, err, `did you mean "search"`)
	f.offer("broken", `{"type":"object","properties":{"a":{"$ref":"#/$defs/missing"}}}`)
	f.offer("worse", `{"type":"object","properties":[]}`)
	_, err = f.add()
	assert.ErrorContains(t, err, `"broken" cannot be added; leave it out with --skip`)
	assert.ErrorContains(t, err, `"worse" cannot be added`)
	f.key = "needed"
	_, err = f.add("search")
	assert.ErrorContains(t, err, "401")
	f.agent.Token = "a-secret-typed-by-mistake"
	_, err = f.add("search")
	assert.ErrorContains(t, err, "run.token: must be file:PATH or env:NAME")
	assert.NotContains(t, err.Error(), f.agent.Token)
	assert.Equal(t, before, filetest.Read(t, f.manifest))
}

func TestPathsMeanWhatTheyMeantInTheWorkingDirectory(t *testing.T) {
	f := newFixture(t)
	workDir := filepath.Dir(f.dir)
	t.Chdir(workDir)
	f.key = "the-key"
	require.NoError(t, os.WriteFile("mesh/keys/api", []byte(f.key), 0o600))
	f.agent.Headers = map[string]string{"X-API-Key": "file:mesh/keys/api"}
	f.mustAdd()
	assert.Contains(t, filetest.Read(t, f.manifest), "X-API-Key: file:keys/api")

	require.NoError(t, os.Symlink(mcpagent.Self(t), "server"))
	f.agent = add.Agent{MCPCommand: []string{"./server", "mcp"}}
	assert.Equal(t, workDir, f.mustAdd("echo").Find("echo-2").Run.Dir)
}

func TestALiveCheckNoticesHowAToolHasChanged(t *testing.T) {
	f := newFixture(t)
	f.mustAdd()
	for _, change := range []struct {
		from, to string
		outcome  check.Outcome
		words    string
	}{
		{`"string"`, `"string","description":"What to find."`, check.OutcomeOK, "as declared"},
		{`"query":`, `"page":{},"query":`, check.OutcomeOK, "withholds the tool's optional arguments page"},
		{`"string"`, `"array"`, check.OutcomeDrifted, "at /properties/query/type"},
		{`"after"`, `"before"`, check.OutcomeDrifted, "at /properties/after"},
		{`["query"],"properties":{`, `["p"],"properties":{"p":{},`, check.OutcomeDrifted, `requires the argument "p"`},
	} {
		f.offer("search", strings.Replace(searchSchema, change.from, change.to, 1))
		got := f.probe()
		assert.Equal(t, change.outcome, got.Outcome, got.Message)
		assert.Contains(t, got.Message, change.words)
	}
	f.offer("find", searchSchema)
	f.server.RemoveTools("search")
	assert.Equal(t, check.OutcomeGone, f.probe().Outcome)
}
