package meshtest

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/ports"
)

// AllowAll is a policy under which any app may ask anything of any other.
const AllowAll = `
originators:
  - app_id: "*"
    consent_tier: 9
    models: ["*"]
    may_delegate:
      - {id: anything, to: "*", capabilities: ["*"], context_types: ["*"]}
`

// Capability is one item of a manifest: it takes the context type `input`, gives `output`, and
// runs on the app's Agent. Each of the extra lines is one more key, such as "idempotent: true".
func Capability(id string, extra ...string) string {
	return fmt.Sprintf(`  - capability_id: %s
    input_context_types: [{context_type: input, schema_version: "1.0"}]
    output_context_type: {context_type: output, schema_version: "1.0"}
    run: {http: "{{agent}}/%s"}
    %s
`, id, id, strings.Join(extra, "\n    "))
}

// Spec describes a mesh in which every app is a peer of every other.
type Spec struct {
	Apps []App
	// Policy, if empty, is AllowAll.
	Policy string
	// Governance is more YAML for governance's config.
	Governance string
	// NewStore, unless nil, gives each party its `store`.
	NewStore func() string
	// Front, unless nil, returns the URL by which the others know a party that listens at target: a proxy's, say.
	Front func(appID, target string) string
	// Env is added to each process's environment.
	Env []string
}

// App is one sidecar and its agent.
type App struct {
	ID string
	// Capabilities are the items of its manifest, in which {{agent}} stands for Agent's URL.
	Capabilities string
	Agent        http.Handler
	// Config is more YAML for its config, such as "limits: {max_children: 2}".
	Config string
	// URL, if set, is that of a peer which the test plays itself. No sidecar is made for it.
	URL string
}

// Mesh is a folder of files, and the processes that run them. They stop when the test ends.
type Mesh struct {
	Dir        string
	Governance *Node
	// Transport is for the test's own calls, and is closed with the mesh.
	Transport *http.Transport

	t     testing.TB
	spec  Spec
	nodes []*Node
}

// Start is New and Mesh.Start.
func Start(t testing.TB, spec Spec) *Mesh {
	t.Helper()
	m := New(t, spec)
	m.Start()
	return m
}

// New writes the files: APP.yaml, APP.manifest.yaml, governance.yaml, policy.yaml and keys/. It starts only the agents.
func New(t testing.TB, spec Spec) *Mesh {
	t.Helper()
	m := &Mesh{Dir: t.TempDir(), Transport: httpx.NewTransport(nil, time.Minute), t: t, spec: spec}
	t.Cleanup(m.Transport.CloseIdleConnections)
	// Agents are made before the processes so that they are closed after them.
	for _, app := range spec.Apps {
		manifest := "capabilities:\n" + cmp.Or(app.Capabilities, "  []\n")
		if app.Agent != nil {
			agent := httptest.NewServer(app.Agent)
			t.Cleanup(agent.Close)
			manifest = strings.ReplaceAll(manifest, "{{agent}}", agent.URL)
		}
		if app.URL == "" {
			m.Write(app.ID+".manifest.yaml", manifest)
		}
	}
	m.Governance = m.addNode(protocol.GovernanceID)
	urls := map[string]string{}
	for _, app := range spec.Apps {
		if urls[app.ID] = app.URL; app.URL == "" {
			urls[app.ID] = m.addNode(app.ID).PublicURL
		}
	}
	apps := "apps:\n"
	for _, app := range spec.Apps {
		apps += fmt.Sprintf("  - {app_id: %s, keys: [%q]}\n", app.ID, m.keyFile(app.ID, protocol.GovernanceID))
		if app.URL != "" {
			continue
		}
		peers := ""
		for _, peer := range spec.Apps {
			if peer.ID != app.ID {
				peers += fmt.Sprintf(
					"  - {app_id: %s, url: %q, keys: [%q]}\n",
					peer.ID,
					urls[peer.ID],
					m.keyFile(app.ID, peer.ID),
				)
			}
		}
		m.writeConfig(
			m.Node(app.ID),
			fmt.Sprintf(
				"app_id: %s\npublic_url: %s\nmanifest: %[1]s.manifest.yaml\ngovernance: {url: %[3]q, keys: [%q]}\npeers:\n%s%s",
				app.ID,
				urls[app.ID],
				m.Governance.PublicURL,
				m.keyFile(app.ID, protocol.GovernanceID),
				cmp.Or(peers, "  []\n"),
				app.Config,
			),
		)
	}
	m.Write("policy.yaml", cmp.Or(spec.Policy, AllowAll))
	m.writeConfig(m.Governance, "policy: policy.yaml\n"+apps+spec.Governance)
	return m
}

func (m *Mesh) addNode(id string) *Node {
	n := m.newNode(id)
	if n.PublicURL, n.Store = n.URL, filepath.Join(m.Dir, id+".db"); m.spec.Front != nil {
		n.PublicURL = m.spec.Front(id, n.URL)
	}
	if m.spec.NewStore != nil {
		n.Store = m.spec.NewStore()
	}
	m.nodes = append(m.nodes, n)
	return n
}

func (m *Mesh) writeConfig(n *Node, rest string) {
	m.Write("keys/"+n.ID+".token", n.Token)
	m.Write(n.ID+".yaml", fmt.Sprintf("listen: %s\nstore: %q\nlocal:\n  listen: %s\n  token: file:keys/%s.token\n%s\n",
		ports.Address(n.port), n.Store, ports.Address(n.port+1), n.ID, rest))
}

// Key is the key that two parties share. Its file is keys/A--B, with the names in order.
func Key(a, b string) string { return "key-for-tests-only-0123456789-" + pair(a, b) }

func pair(a, b string) string { return min(a, b) + "--" + max(a, b) }

func (m *Mesh) keyFile(a, b string) string {
	m.Write("keys/"+pair(a, b), Key(a, b)+"\n")
	return "file:keys/" + pair(a, b)
}

// Write replaces a file of the mesh in one step.
func (m *Mesh) Write(name, content string) {
	m.t.Helper()
	path := filepath.Join(m.Dir, name)
	require.NoError(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(m.t, os.WriteFile(path+".new", []byte(content), 0o600))
	require.NoError(m.t, os.Rename(path+".new", path))
}

// Edit replaces text, which must be there, in a file of the mesh.
func (m *Mesh) Edit(name, from, to string) {
	m.t.Helper()
	content, err := os.ReadFile(filepath.Join(m.Dir, name))
	require.NoError(m.t, err)
	require.Contains(m.t, string(content), from)
	m.Write(name, strings.ReplaceAll(string(content), from, to))
}

// Start starts every process, and waits until all are ready.
func (m *Mesh) Start() {
	m.t.Helper()
	for _, n := range m.nodes {
		n.Launch()
	}
	for _, n := range m.nodes {
		n.AwaitReady()
	}
}

// Node is the sidecar of an app.
func (m *Mesh) Node(appID string) *Node {
	for _, n := range m.nodes {
		if n.ID == appID {
			return n
		}
	}
	m.t.Fatalf("the mesh has no %s", appID)
	return nil
}
