package e2e

import (
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestPeersGovernanceAndAgentsAreReachedThroughTheProxy(t *testing.T) {
	t.Parallel()
	// Only the proxy knows these names. It maps each to a loopback address.
	var addresses, userAgents sync.Map
	name := func(id, target string) string {
		addresses.Store(id+".invalid", strings.TrimPrefix(target, "http://"))
		return "http://" + id + ".invalid"
	}
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		userAgents.Store(r.In.Host, r.In.UserAgent())
		address, _ := addresses.Load(r.In.Host)
		r.SetURL(&url.URL{Scheme: "http", Host: address.(string)})
	}})
	t.Cleanup(proxy.Close)
	agent := httptest.NewServer(meshtest.Agent(meshtest.Echo))
	t.Cleanup(agent.Close)
	run := name("agent", agent.URL) + `", token: file:keys/b.token`
	capability := strings.ReplaceAll(meshtest.Capability("echo"), `{{agent}}/echo"`, run)
	m := meshtest.Start(t, meshtest.Spec{
		Apps:  []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: capability}},
		Front: name,
		Env:   []string{"HTTP_PROXY=" + proxy.URL, "NO_PROXY=", "no_proxy=", "IMDP_ALLOW_PLAINTEXT=true"},
	})

	a := m.Node("a")
	require.Equal(t, protocol.StatusSuccess, a.AskAndAwait("echo", "1").Status)
	for host := range addresses.Range {
		userAgent, _ := userAgents.Load(host)
		assert.Regexp(t, `^imdp/\S+$`, userAgent, host)
	}
}

func TestAProxyMayStripAPathPrefix(t *testing.T) {
	t.Parallel()
	m := startPair(t, pairSpec{Spec: meshtest.Spec{ProxyPrefix: "/mesh/v7"}})
	m.awaitSuccess(m.ask("echo"))
	assert.Equal(t, 1, m.Proxies["a"].Requests(protocol.PathResult))
}
