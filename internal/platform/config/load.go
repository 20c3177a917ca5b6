package config

import (
	"net"
	"strings"

	"github.com/spf13/pflag"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
)

// LoadSidecar reads a sidecar's config. Flags may be nil.
func LoadSidecar(path string, flags *pflag.FlagSet) (*Sidecar, error) {
	l, err := newLoader(path, flags)
	if err != nil {
		return nil, err
	}
	if IsGovernance(l.root) {
		return nil, yamlfile.Problems{
			l.root.Describe("is the governance server's config, not a sidecar's; run it with `imdp governance`"),
		}
	}
	c := &Sidecar{AppID: appID(l.setting("app_id")), Manifest: l.setting("manifest").Path()}
	c.Common = l.common(sidecarRole, c.AppID)
	c.PublicURL = l.publicURL(&c.Common)
	c.Governance.URL = l.endpointURL(l.setting("governance.url"))
	c.Governance.Keys, c.Governance.PublicKeys = l.credentials(
		l.root.Get("governance").Keys("url", "keys", "public_keys"),
	)
	names := yamlfile.Distinct{}
	for _, v := range l.root.Get("peers").List() {
		id := v.Keys("app_id", "url", "keys", "callback_urls").Get("app_id")
		peer := Peer{
			AppID:        appID(id),
			Endpoint:     Endpoint{URL: l.endpointURL(v.Get("url")), Keys: l.keys(v.Get("keys"))},
			CallbackURLs: v.Get("callback_urls").Strings(l.callbackURL),
		}
		if len(peer.Keys) == 0 && !l.hasIdentity() {
			v.Get("keys").Problem(needsSharedKey + ", since this sidecar has no `identity`")
		}
		if peer.AppID == c.AppID {
			id.Problem("is this sidecar's own app_id; an app is not its own peer, so remove the entry")
		}
		names.Add(id, peer.AppID)
		c.Peers = append(c.Peers, peer)
	}
	c.ModelGateways = l.modelGateways()
	if err := l.finish(&c.Common); err != nil {
		return nil, err
	}
	return c, nil
}

// LoadGovernance reads the governance server's config. Flags may be nil.
func LoadGovernance(path string, flags *pflag.FlagSet) (*Governance, error) {
	l, err := newLoader(path, flags)
	if err != nil {
		return nil, err
	}
	if IsSidecar(l.root) {
		return nil, yamlfile.Problems{
			l.root.Describe("is a sidecar's config, not the governance server's; run it with `imdp serve`"),
		}
	}
	c := &Governance{Common: l.common(governanceRole, protocol.GovernanceID), Policy: l.setting("policy").Path()}
	if c.Policy == "" {
		l.setting("policy").Problem("is missing; give the path of the policy file")
	}
	c.Access = l.access(c.Local.Token)
	c.Apps = l.apps()
	c.Users = l.users(l.root.Get("users"))
	if err := l.finish(&c.Common); err != nil {
		return nil, err
	}
	return c, nil
}

func roleOf(root yamlfile.Value) role {
	if IsGovernance(root) {
		return governanceRole
	}
	return sidecarRole
}

// IsSidecar reports whether a file has more of a sidecar's own keys than of governance's.
func IsSidecar(root yamlfile.Value) bool { return sidecarRole.count(root) > governanceRole.count(root) }

// IsGovernance reports whether a file has more of governance's own keys than of a sidecar's.
func IsGovernance(root yamlfile.Value) bool {
	return governanceRole.count(root) > sidecarRole.count(root)
}

func (r role) count(root yamlfile.Value) (n int) {
	for _, key := range r.keys {
		if root.Get(key).Written() {
			n++
		}
	}
	return n
}

func (l *loader) finish(c *Common) error {
	c.files = l.Files(c.File)
	return l.file.Err()
}

func appID(v yamlfile.Value) string {
	id := v.Name()
	if id == protocol.GovernanceID {
		v.Problem("%q is the governance server's name; choose another", id)
	}
	return id
}

func (l *loader) publicURL(c *Common) string {
	v := l.setting("public_url")
	if host, _, _ := net.SplitHostPort(c.Listen); v.IsSet() || isWildcard(host) {
		return l.baseURL(v.Required("`listen` has a wildcard host, so give the URL by which peers reach this sidecar"))
	}
	return l.checkURL(l.setting("listen"), listenerURL(c.Listen, c.TLS))
}

func (l *loader) endpointURL(v yamlfile.Value) string {
	return l.baseURL(v.Required("give the URL of the other party's `listen` address"))
}

const needsSharedKey = "needs the key shared with that party, as [file:PATH] or [env:NAME]"

// credentials reads the `keys` and `public_keys` of a party, which needs at least one of the two.
func (l *loader) credentials(party yamlfile.Value) ([]Secret, []identity.Public) {
	shared, public := party.Get("keys"), party.Get("public_keys")
	if !given(shared) && !given(public) {
		shared.Problem(needsSharedKey + ", unless `public_keys` has that party's public key")
	}
	return l.keys(shared), l.publicKeys(public)
}

func (l *loader) callbackURL(v yamlfile.Value) string {
	url := l.partyURL(v.Required("give a URL"))
	if strings.HasSuffix(url, protocol.PathResult+"/") {
		v.Problem("must match the peer's callback exactly; remove the final slash")
	}
	return url
}
