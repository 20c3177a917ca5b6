package config

import "imdp/internal/protocol"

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
