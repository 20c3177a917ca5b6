package check

import (
	"os"
	"slices"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
)

// checkGovernanceKeys compares the keys of a sidecar with those of governance, whose entry for it is app.
func (r *Report) checkGovernanceKeys(s *sidecarFile, g *governanceFile, app listedApp) {
	at, shared := s.root.Get("governance"), s.Governance.Keys
	given, own := s.Governance.PublicKeys, identity.PublicKeys(g.Identity)
	switch {
	case len(given) > 0 && len(app.PublicKeys) > 0:
		// A sidecar whose shared key is refused tries the derived one, which is checked below.
	case len(shared) > 0 && !slices.Contains(app.Keys, shared[0]):
		r.problem(at.Get("keys"), "the first key is not among those that %s has for %s; give both the same key",
			g.path, s.AppID)
	case len(shared) == 0:
		r.problem(app.at, "has no `public_keys`, and %s shares no key with governance; add public_keys: [%s]",
			s.path, s.Identity[0].Public())
	}
	// A sidecar that still signs with a shared key may be given governance's public key before governance has it.
	switch {
	case len(given) == 0:
	case len(own) == 0 && len(shared) == 0:
		r.problem(at.Get("public_keys"), "cannot be used, since %s has no `identity`; add it there", g.path)
	case len(own) > 0 && !slices.Contains(own, given[0]):
		r.problem(at.Get("public_keys"), "the first key, which signs, is not that of an identity in %s; put %s first",
			g.path, own[0])
	}
	if len(s.Identity) > 0 && len(app.PublicKeys) > 0 {
		r.checkListedKeys(s, g, app)
	}
}

// checkListedKeys compares an app's identities with the public keys that the directory gives for it. The app signs with
// its first identity and its peers sign with its first public key, so each of those must be in the other list.
func (r *Report) checkListedKeys(s *sidecarFile, g *governanceFile, app listedApp) {
	own := identity.PublicKeys(s.Identity)
	listed := func(key identity.Public) bool { return slices.Contains(app.PublicKeys, key) }
	switch {
	case !slices.ContainsFunc(own, listed):
		r.problem(s.root.Get("identity"), "matches none of the public keys that %s lists for %s; list %s there",
			g.path, s.AppID, own[0])
	case !listed(own[0]):
		r.problem(s.root.Get("identity"), "the first key signs, but %s does not list it for %s; add %s there",
			g.path, s.AppID, own[0])
	case !slices.Contains(own, app.PublicKeys[0]):
		r.problem(app.at.Get("public_keys"),
			"peers sign with the first key, but %s does not have that identity; put %s first", s.path, own[0])
	}
}

// checkPeerKeys finds out whether a peer accepts a key with which s signs.
func (r *Report) checkPeerKeys(s *sidecarFile, peer *config.Peer, at yamlfile.Value, other *sidecarFile) {
	switch back := other.peers[s.AppID]; {
	case s.inDirectory && other.inDirectory:
		// A sender whose shared key is refused tries the derived one, so either side may drop the shared key first.
	case len(peer.Keys) == 0:
		r.problem(at, "has no `keys`, so %s and %s each need an `identity` whose public key governance lists; "+
			"add those, or give both a shared key", s.AppID, other.AppID)
	case back == nil:
		r.problem(at.Get("app_id"), "%s does not list %s under `peers`, so it will refuse every call; add it there",
			other.path, s.AppID)
	case !slices.Contains(back.Keys, peer.Keys[0]):
		r.problem(at.Get("keys"), "the first key is not among those that %s has for %s; give both the same key",
			other.path, s.AppID)
	}
}

// checkIdentities finds a private key that two parties hold, or that any user of this machine can read.
func (r *Report) checkIdentities() {
	holders := map[identity.Public]string{}
	check := func(c *config.Common, path string, root yamlfile.Value) {
		for i, at := range root.Get("identity").List() {
			public := c.Identity[i].Public()
			if first, ok := holders[public]; ok && first != path {
				r.problem(at, "is also the identity in %s, so one could pose as the other; "+
					"give each its own with `imdp keygen`", first)
			}
			holders[public] = path
			// The file's group may read it, since that is how a container is given a secret.
			if name, ok := strings.CutPrefix(at.Text(), "file:"); ok {
				if info, err := os.Stat(at.Abs(name)); err == nil && info.Mode().Perm()&0o004 != 0 {
					r.warn(at, "%s is a private key, but every user may read it; run chmod 600 on it",
						at.Shown(at.Abs(name)))
				}
			}
		}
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
		// The loader has found these to be different from one another.
		for _, operator := range g.Operators {
			holders[operator.Token] = protocol.GovernanceID
		}
	}
	for _, s := range r.sidecars {
		claim(s.root.Get("local").Get("token"), []config.Secret{s.Local.Token}, s.AppID)
		claim(s.root.Get("governance").Get("keys"), s.Governance.Keys, s.AppID, protocol.GovernanceID)
		for i, at := range s.root.Get("peers").List() {
			claim(at.Get("keys"), s.Peers[i].Keys, s.AppID, s.Peers[i].AppID)
		}
	}
}
