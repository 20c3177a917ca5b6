package check

import (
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
	}
	for _, s := range r.sidecars {
		for i, at := range s.root.Get("peers").List() {
			if other, ok := byID[s.Peers[i].AppID]; ok {
				r.checkPeer(s, &s.Peers[i], at, other)
			}
		}
		if r.governance != nil {
			r.checkGovernance(s, r.governance)
		}
	}
	r.checkSharedMachine()
	r.checkSharedSecrets()
	if g := r.governance; g != nil && g.rules != nil {
		r.checkPolicy(g, byID)
	}
}

func (s *sidecarFile) peer(appID string) *config.Peer {
	if i := slices.IndexFunc(s.Peers, func(p config.Peer) bool { return p.AppID == appID }); i >= 0 {
		return &s.Peers[i]
	}
	return nil
}

// checkPeer compares what s says about a peer with that peer's own config.
func (r *Report) checkPeer(s *sidecarFile, peer *config.Peer, at yamlfile.Value, other *sidecarFile) {
	if peer.URL != other.PublicURL && !slices.Contains(peer.CallbackURLs, other.PublicURL+protocol.PathResult) {
		r.problem(at.Get("url"),
			"differs from the public_url in %s; write %s or, if this is a proxy for it, add %s to callback_urls",
			other.path, other.PublicURL, other.PublicURL+protocol.PathResult)
	}
	if back := other.peer(s.AppID); back == nil {
		r.problem(at.Get("app_id"), "%s does not list %s under `peers`, so it will refuse every call; add it there",
			other.path, s.AppID)
	} else if !slices.Contains(back.Keys, peer.Keys[0]) {
		r.problem(at.Get("keys"), "the first key is not among those that %s has for %s; give both the same key",
			other.path, s.AppID)
	}
}

func (r *Report) checkGovernance(s *sidecarFile, g *governanceFile) {
	at := s.root.Get("governance")
	if i := slices.IndexFunc(g.Apps, func(app config.App) bool { return app.AppID == s.AppID }); i < 0 {
		r.problem(s.root.Get("app_id"), "is not under `apps` in %s, so it can neither delegate nor serve; add it there",
			g.path)
	} else if !slices.Contains(g.Apps[i].Keys, s.Governance.Keys[0]) {
		r.problem(at.Get("keys"), "the first key is not among those that %s has for %s; give both the same key",
			g.path, s.AppID)
	}
	// The URL is compared only on loopback. Elsewhere, a DNS name or a proxy may stand between the two.
	_, _, want := config.Addresses(g.root)
	given, _ := url.Parse(s.Governance.URL)
	served, err := url.Parse(want)
	if err == nil && onLoopback(&g.Common) && (given.Scheme != served.Scheme || given.Port() != served.Port()) &&
		config.IsLoopback(s.Governance.URL) {
		r.problem(at.Get("url"), "is not where %s listens; write %s", g.path, want)
	}
}

func onLoopback(c *config.Common) bool { return config.IsLoopback("//" + c.Listen) }

// checkSharedMachine finds ports and stores that two parties on loopback both use. Other parties are skipped, because
// each may run in a container of its own.
func (r *Report) checkSharedMachine() {
	type claim struct{ value, by string }
	var addresses []claim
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
			i := slices.IndexFunc(addresses, func(other claim) bool { return config.Clash(other.value, address) })
			if i >= 0 {
				r.problem(at, "%s is also used by %s; choose another port", address, addresses[i].by)
			}
			addresses = append(addresses, claim{address, path})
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

// checkSharedSecrets finds a secret that is used for two purposes: a key that two different pairs hold, or a token that
// is also a key or another party's token.
func (r *Report) checkSharedSecrets() {
	holders := map[config.Secret]string{}
	claim := func(at yamlfile.Value, secrets []config.Secret, parties ...string) {
		holder := strings.Join(slices.Sorted(slices.Values(parties)), " and ")
		for _, secret := range secrets {
			if first, ok := holders[secret]; !ok {
				holders[secret] = holder
			} else if secret != "" && first != holder {
				r.problem(at, "is also a secret of %s, who could then pose as another; make a new one", first)
			}
		}
	}
	if g := r.governance; g != nil {
		claim(g.root.Get("local").Get("token"), []config.Secret{g.Local.Token}, protocol.GovernanceID)
	}
	for _, s := range r.sidecars {
		claim(s.root.Get("local").Get("token"), []config.Secret{s.Local.Token}, s.AppID)
		claim(s.root.Get("governance").Get("keys"), s.Governance.Keys, s.AppID, protocol.GovernanceID)
		for i, at := range s.root.Get("peers").List() {
			claim(at.Get("keys"), s.Peers[i].Keys, s.AppID, s.Peers[i].AppID)
		}
	}
}
