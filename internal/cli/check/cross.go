package check

import (
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

// crossCheck compares the files that load with one another. Parties whose configs are elsewhere are not checked.
func (r *Report) crossCheck() {
	byID := map[string]*sidecarFile{}
	for _, s := range r.sidecars {
		if first, ok := byID[s.AppID]; ok {
			r.problem(s.root.Get("app_id"), "is also the app_id in %s; give each sidecar its own", first.path)
		} else {
			byID[s.AppID] = s
		}
		s.inDirectory = len(s.Identity) > 0 && (r.governance == nil || r.governance.listsKeysOf(s.AppID))
	}
	for _, s := range r.sidecars {
		for i, at := range s.root.Get("peers").List() {
			if other, ok := byID[s.Peers[i].AppID]; ok {
				r.checkPeer(s, &s.Peers[i], at, other)
			}
		}
		r.checkModels(s)
		if r.governance != nil {
			r.checkEntry(s, r.governance)
			r.checkGovernanceURL(s, r.governance)
		}
	}
	r.checkSharedMachine()
	r.checkSharedSecrets()
	r.checkIdentities()
	if g := r.governance; g != nil && g.rules != nil {
		r.checkPolicy(g, byID)
		r.checkConditions(g)
	}
}

// checkPeer compares what s says about a peer with that peer's own config.
func (r *Report) checkPeer(s *sidecarFile, peer *config.Peer, at yamlfile.Value, other *sidecarFile) {
	if peer.URL != other.PublicURL && !slices.Contains(peer.CallbackURLs, other.PublicURL+protocol.PathResult) {
		r.problem(at.Get("url"),
			"differs from the public_url in %s; write %s or, if this is a proxy for it, add %s to callback_urls",
			other.path, other.PublicURL, other.PublicURL+protocol.PathResult)
	}
	r.checkPeerKeys(s, peer, at, other)
}

// checkEntry compares a sidecar with governance's entry for it.
func (r *Report) checkEntry(s *sidecarFile, g *governanceFile) {
	app, ok := g.apps[s.AppID]
	if !ok {
		r.problem(s.root.Get("app_id"), "is not under `apps` in %s, so it can neither delegate nor serve; add it there",
			g.path)
		return
	}
	r.checkGovernanceKeys(s, g, app)
	serves := s.offers != nil && len(s.offers.Capabilities) > 0
	switch {
	case app.URL != "" && app.URL != s.PublicURL:
		r.problem(app.at.Get("url"), "differs from the public_url in %s; write %s", s.path, s.PublicURL)
	case len(s.Identity) > 0 && len(app.PublicKeys) == 0 && len(s.Peers) == 0 && serves:
		r.problem(app.at, "needs `url` and `public_keys`, or no peer can reach the capabilities of %s; "+
			"write url: %s and public_keys: [%s]", s.AppID, s.PublicURL, s.Identity[0].Public())
	}
}

func (r *Report) checkGovernanceURL(s *sidecarFile, g *governanceFile) {
	at := s.root.Get("governance")
	// The URL is compared only on loopback. Elsewhere, a DNS name or a proxy may stand between the two.
	_, _, want := config.Addresses(g.root)
	given, _ := url.Parse(s.Governance.URL)
	served, err := url.Parse(want)
	if err == nil && onLoopback(&g.Common) && (given.Scheme != served.Scheme || given.Port() != served.Port()) &&
		config.IsLoopback(s.Governance.URL) {
		r.problem(at.Get("url"), "is not where %s listens; write %s", g.path, want)
	}
}

// isPlaintext reports whether a sidecar needs allow_plaintext to call a URL.
func isPlaintext(url string) bool {
	return strings.HasPrefix(strings.ToLower(url), "http:") && !config.IsLoopback(url)
}

func onLoopback(c *config.Common) bool { return config.IsLoopback("//" + c.Listen) }

// checkSharedMachine finds ports and stores that two parties on loopback both use. Other parties are skipped, because
// each may run in a container of its own.
func (r *Report) checkSharedMachine() {
	type claim struct{ value, by string }
	byPort := map[string][]claim{}
	stores := map[string]string{}
	check := func(c *config.Common, path string, root yamlfile.Value) {
		if !onLoopback(c) {
			return
		}
		listeners := map[string]yamlfile.Value{
			c.Listen:       root.Get("listen"),
			c.Local.Listen: root.Get("local").Get("listen"),
		}
		for address, at := range listeners {
			_, port, _ := net.SplitHostPort(address)
			addresses := byPort[port]
			i := slices.IndexFunc(addresses, func(other claim) bool { return config.Clash(other.value, address) })
			if i >= 0 {
				r.problem(at, "%s is also used by %s; choose another port", address, addresses[i].by)
			}
			byPort[port] = append(addresses, claim{address, path})
		}
		if first, ok := stores[c.Store]; ok && filepath.IsAbs(c.Store) {
			r.problem(root.Get("store"), "is also the store of %s; give each its own file", first)
		}
		stores[c.Store] = path
	}
	if g := r.governance; g != nil {
		check(&g.Common, g.path, g.root)
	}
	for _, s := range r.sidecars {
		check(&s.Common, s.path, s.root)
	}
}
