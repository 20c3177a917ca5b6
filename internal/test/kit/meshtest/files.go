package meshtest

import (
	"cmp"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/ports"
)

// writeManifest writes an app's manifest, and starts its agent if the manifest refers to one.
func (m *Mesh) writeManifest(app App) {
	manifest := "capabilities:\n" + cmp.Or(app.Capabilities, "  []\n")
	if strings.Contains(manifest, "{{agent}}") {
		handler := app.Agent
		if handler == nil {
			handler = m.Agent
		}
		agent := httptest.NewServer(handler)
		m.t.Cleanup(agent.Close)
		manifest = strings.ReplaceAll(manifest, "{{agent}}", agent.URL)
	}
	m.Write(app.ID+".manifest.yaml", manifest)
}

func (m *Mesh) writeSidecarConfig(app App) {
	peers := ""
	for _, peer := range m.spec.Apps {
		if peer.ID == app.ID {
			continue
		}
		url := peer.URL
		if url == "" {
			url = m.Node(peer.ID).PublicURL
		}
		peers += fmt.Sprintf("  - {app_id: %s, url: %q, keys: [%q]}\n", peer.ID, url, m.keyFile(app.ID, peer.ID))
	}
	n := m.Node(app.ID)
	governanceKey := m.keyFile(app.ID, protocol.GovernanceID)
	config := fmt.Sprintf("app_id: %s\npublic_url: %s\nmanifest: %[1]s.manifest.yaml\n", app.ID, n.PublicURL)
	config += fmt.Sprintf("governance: {url: %q, keys: [%q]}\n", m.Governance.PublicURL, governanceKey)
	config += "peers:\n" + cmp.Or(peers, "  []\n")
	m.writeConfig(n, config+app.Config)
}

func (m *Mesh) writeGovernanceConfig() {
	m.Write("policy.yaml", cmp.Or(m.spec.Policy, AllowAll))
	config := "policy: policy.yaml\napps:\n"
	for _, app := range m.spec.Apps {
		config += fmt.Sprintf("  - {app_id: %s, keys: [%q]}\n", app.ID, m.keyFile(app.ID, protocol.GovernanceID))
	}
	m.writeConfig(m.Governance, config+m.spec.Governance)
}

func (m *Mesh) writeConfig(n *Node, rest string) {
	m.Write("keys/"+n.ID+".token", n.Token)
	m.Write(n.ID+".yaml", fmt.Sprintf("listen: %s\nstore: %q\nlocal:\n  listen: %s\n  token: file:keys/%s.token\n%s\n",
		ports.Address(n.port), n.Store, ports.Address(n.port+1), n.ID, rest))
}

// Key returns the key that two parties share. Its file is keys/A--B, with the names in alphabetical order.
func Key(a, b string) string { return "key-for-tests-only-0123456789-" + pair(a, b) }

func pair(a, b string) string { return min(a, b) + "--" + max(a, b) }

func (m *Mesh) keyFile(a, b string) string {
	m.Write("keys/"+pair(a, b), Key(a, b)+"\n")
	return "file:keys/" + pair(a, b)
}

// Write replaces a file of the mesh atomically.
func (m *Mesh) Write(name, content string) {
	m.t.Helper()
	path := filepath.Join(m.Dir, name)
	require.NoError(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(m.t, os.WriteFile(path+".new", []byte(content), 0o600))
	require.NoError(m.t, os.Rename(path+".new", path))
}

// Edit replaces every occurrence of a text in a file of the mesh. The file must contain the text.
func (m *Mesh) Edit(name, from, to string) {
	m.t.Helper()
	content, err := os.ReadFile(filepath.Join(m.Dir, name))
	require.NoError(m.t, err)
	require.Contains(m.t, string(content), from)
	m.Write(name, strings.ReplaceAll(string(content), from, to))
}
