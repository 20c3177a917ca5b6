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

func (m *Mesh) writeConfigs() {
	for _, app := range m.spec.Apps {
		if app.URL == "" {
			m.writeSidecarConfig(app)
		}
	}
	m.writeGovernanceConfig()
}

func (m *Mesh) urlOf(app App) string {
	if app.URL != "" {
		return app.URL
	}
	return m.Node(app.ID).PublicURL
}

func (m *Mesh) writeSidecarConfig(app App) {
	n, keys := m.Node(app.ID), m.keys[app.ID]
	governance := fmt.Sprintf("url: %q", m.Governance.PublicURL)
	if keys.Shared {
		governance += ", " + m.sharedKeys(app.ID, protocol.GovernanceID)
	}
	if len(keys.Identity) > 0 {
		governance += ", " + m.publicKeys(protocol.GovernanceID)
	}
	config := fmt.Sprintf("app_id: %s\npublic_url: %s\nmanifest: %[1]s.manifest.yaml\n", app.ID, n.PublicURL)
	config += "governance: {" + governance + "}\n"
	peers := ""
	for _, peer := range m.spec.Apps {
		if peer.ID != app.ID && (keys.Shared || peer.URL != "") {
			shared := m.sharedKeys(app.ID, peer.ID)
			peers += fmt.Sprintf("  - {app_id: %s, url: %q, %s}\n", peer.ID, m.urlOf(peer), shared)
		}
	}
	if keys.Shared || peers != "" {
		config += "peers:\n" + cmp.Or(peers, "  []\n")
	}
	m.writeConfig(n, config+app.Config)
}

func (m *Mesh) writeGovernanceConfig() {
	config := "policy: policy.yaml\napps:\n"
	for _, app := range m.spec.Apps {
		entry := "app_id: " + app.ID
		if m.keys[app.ID].SharedListed {
			entry += ", " + m.sharedKeys(app.ID, protocol.GovernanceID)
		}
		if len(m.keys[app.ID].Listed) > 0 {
			entry += fmt.Sprintf(", url: %q, %s", m.urlOf(app), m.publicKeys(app.ID))
		}
		if app.Labels != "" {
			entry += ", labels: " + app.Labels
		}
		config += "  - {" + entry + "}\n"
	}
	if m.spec.Approver {
		m.Write("keys/approver", ApproverToken)
		config += approverConfig
	}
	m.writeConfig(m.Governance, config+m.spec.Governance)
}

func (m *Mesh) writeConfig(n *Node, rest string) {
	m.Write("keys/"+n.ID+".token", n.Token)
	m.Write(
		n.ID+".yaml",
		fmt.Sprintf("listen: %s\nstore: %q\nlocal:\n  listen: %s\n  token: file:keys/%s.token\n%s%s\n",
			ports.Address(n.port), n.Store, ports.Address(n.port+1), n.ID, m.ownIdentity(n.ID), rest),
	)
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
