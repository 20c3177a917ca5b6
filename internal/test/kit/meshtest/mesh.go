package meshtest

import (
	"cmp"
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/faultproxy"
)

// Mesh is a folder of config files and the processes that run them. The processes stop when the test ends.
type Mesh struct {
	Dir        string
	Governance *Node
	// Agent serves every app that has no agent of its own.
	Agent *ManualAgent
	// Proxies holds each party's proxy, by app id, if Spec.FaultProxies is set.
	Proxies map[string]*faultproxy.Proxy
	// Transport is for the test's own calls. Its connections are closed when the test ends.
	Transport *http.Transport

	t     testing.TB
	spec  Spec
	nodes []*Node
	keys  map[string]*Keys
}

// Start calls New, and then starts every process.
func Start(t testing.TB, spec Spec) *Mesh {
	t.Helper()
	m := New(t, spec)
	m.Start()
	return m
}

// New writes the files APP.yaml, APP.manifest.yaml, governance.yaml, policy.yaml and keys/, and starts the agents.
// It starts no process, so the test can change the files first.
func New(t testing.TB, spec Spec) *Mesh {
	t.Helper()
	transport := &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}
	t.Cleanup(transport.CloseIdleConnections)
	m := &Mesh{
		Dir:       t.TempDir(),
		Agent:     &ManualAgent{transport: transport},
		Proxies:   map[string]*faultproxy.Proxy{},
		Transport: transport,
		t:         t,
		spec:      spec,
		keys:      map[string]*Keys{protocol.GovernanceID: spec.firstKeys(App{})},
	}
	for _, app := range spec.Apps {
		m.keys[app.ID] = spec.firstKeys(app)
	}
	sidecars := slices.DeleteFunc(slices.Clone(spec.Apps), func(app App) bool { return app.URL != "" })
	// The agents are started before the nodes are made, so that they are closed after the processes have stopped.
	for _, app := range sidecars {
		m.writeManifest(app)
	}
	m.Governance = m.addNode(protocol.GovernanceID)
	for _, app := range sidecars {
		m.addNode(app.ID)
	}
	m.Write("policy.yaml", cmp.Or(spec.Policy, AllowAll))
	m.writeConfigs()
	return m
}

// In returns the same mesh, but its methods report failures to the given subtest.
func (m *Mesh) In(t testing.TB) *Mesh {
	bound := *m
	bound.t = t
	return &bound
}

// Run runs a subtest of t on the same mesh.
func (m *Mesh) Run(t *testing.T, name string, test func(t *testing.T, m *Mesh)) {
	t.Run(name, func(t *testing.T) { test(t, m.In(t)) })
}

func (m *Mesh) addNode(id string) *Node {
	n := m.newNode(id)
	n.PublicURL = m.publicURL(id, n.URL)
	n.Store = filepath.Join(m.Dir, id+".db")
	if m.spec.NewStore != nil {
		n.Store = m.spec.NewStore()
	}
	m.nodes = append(m.nodes, n)
	return n
}

// Start starts every process, and waits until all are ready and each sidecar with an identity has the directory.
func (m *Mesh) Start() {
	m.t.Helper()
	for _, n := range m.nodes {
		n.Launch()
	}
	for _, n := range m.nodes {
		n.AwaitReady()
	}
	for _, n := range m.nodes {
		n.AwaitDirectory()
	}
}

// Node returns the sidecar of an app, or governance.
func (m *Mesh) Node(appID string) *Node {
	for _, n := range m.nodes {
		if n.ID == appID {
			return n
		}
	}
	m.t.Fatalf("the mesh has no %s", appID)
	return nil
}
