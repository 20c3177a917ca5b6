package config

import (
	"cmp"

	"github.com/spf13/pflag"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

// The functions in this file read only a part of a config, for callers that cannot or need not load all of it.

// LoadStore reads only the `store` of either kind of config, so it works without access to the signing keys.
// The result may hold a password.
func LoadStore(path string) (string, error) {
	l, err := newLoader(path, nil)
	if err != nil {
		return "", err
	}
	var store string
	switch {
	case IsGovernance(l.root):
		store = l.store(protocol.GovernanceID)
	case IsSidecar(l.root):
		store = l.store(appID(l.setting("app_id")))
	default:
		l.root.Problem("is not the config of a sidecar or of the governance server")
	}
	return store, l.file.Err()
}

// LoadPolicyPath reads only the `policy` setting of the governance server's config, and ignores faults in all other
// settings. It returns "" if the setting cannot be read. Flags may be nil.
func LoadPolicyPath(path string, flags *pflag.FlagSet) string {
	l, err := newLoader(path, flags)
	if err != nil {
		return ""
	}
	return l.setting("policy").Path()
}

// LoadLocal reads, from either kind of config, only what a client of the local API needs, so it works
// without access to the signing keys. The URL is that of local.listen, or local.public_url when a
// certificate has to match it. The token is own if that is given and the file has `operators`.
// Otherwise it is local.token, which may be empty.
func LoadLocal(path string, own Secret) (url string, token Secret, ca string, err error) {
	l, err := newLoader(path, nil)
	if err != nil {
		return "", "", "", err
	}
	if !IsGovernance(l.root) && !IsSidecar(l.root) && !l.root.Get("local").IsSet() {
		l.root.Problem("is not the config of a sidecar or of the governance server")
	}
	served := TLS{Cert: l.setting("local.tls.cert").Path()}
	url = listenerURL(listenAddress(l.setting("local.listen"), roleOf(l.root).localListen), served)
	if served.Cert != "" {
		l.AllowPlaintext = l.setting("allow_plaintext").Bool(false)
		url = cmp.Or(l.baseURL(l.setting("local.public_url")), url)
	}
	token = own
	if own == "" || !l.root.Get("operators").IsSet() {
		token = l.token("local.token")
	}
	ca = l.setting("tls.ca").Path()
	if err := l.file.Err(); err != nil {
		return "", "", "", err
	}
	return url, token, ca, nil
}

// Addresses is what a config of either kind says of its listeners, and the URL by which other parties
// call it. It reads no secret and no variable, for tools that work on the file itself.
func Addresses(root yamlfile.Value) (listen, localListen, url string) {
	r := roleOf(root)
	listen = listenAddress(root.Get("listen"), r.listen)
	url = cmp.Or(root.Get("public_url").Text(), listenerURL(listen, TLS{Cert: root.Get("tls").Get("cert").Text()}))
	return listen, listenAddress(root.Get("local").Get("listen"), r.localListen), url
}
