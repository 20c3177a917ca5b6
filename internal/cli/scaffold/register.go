package scaffold

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

// register plans the files of the new apps, and their entries at governance.
func (f *folder) register(added []*app) {
	var items strings.Builder
	for _, a := range added {
		listen, local := f.nextAddresses()
		a.url = "http://" + listen
		f.secret(a.id + ".token")
		var ownKey, governanceKeys, item string
		if f.getsIdentity(a.id) {
			ownKey = fmt.Sprintf("identity: [file:%s]\n", identityFile(a.id))
			governanceKeys = "public_keys: " + list(f.governanceKeys...)
			item = f.registerIdentity(a)
		} else {
			key := firstKey(f.listed, a.id)
			if key == "" {
				key = f.secret(protocol.GovernanceID + "--" + a.id)
			}
			governanceKeys = "keys: " + list(key)
			item = fmt.Sprintf("- app_id: %s\n  keys: %s\n", yamlfile.Quote(a.id), list(key))
		}
		if !f.listed[a.id].Written() {
			items.WriteString(item)
		}
		a.config = f.create(a.id+".yaml", fill("sidecar.yaml",
			"{app}", a.id, "{app_id}", yamlfile.Quote(a.id), "{listen}", listen, "{local}", local, "{identity}", ownKey,
			"{governance_url}", yamlfile.Quote(f.governanceURL), "{governance_keys}", governanceKeys))
		f.create(a.id+".manifest.yaml", fill("manifest.yaml", "{app}", a.id))
	}
	f.governance.edit.Append(f.governance.Root(), "apps", items.String())
}

// getsIdentity reports whether a new app is written with an identity. It gets a shared secret instead if governance has
// no identity, or lists a shared secret for the app already.
func (f *folder) getsIdentity(id string) bool {
	return len(f.governanceKeys) > 0 && firstKey(f.listed, id) == ""
}

// registerIdentity plans an app's private key, and returns its entry for governance. If governance lists the app
// already, the key must be the one that it lists.
func (f *folder) registerIdentity(a *app) string {
	public := f.identity(a.id)
	entry := f.listed[a.id]
	listed := entry.Get("public_keys").Strings(new(config.Resolver).Text)
	if entry.Written() && !slices.Contains(listed, public) {
		f.fail(fmt.Errorf("%s lists %s already, and the private key for that entry is not in %s; "+
			"put it there, or remove the entry", f.governance.path, a.id, f.join(identityFile(a.id))))
	}
	return fmt.Sprintf("- app_id: %s\n  url: %s\n  public_keys: %s\n",
		yamlfile.Quote(a.id), yamlfile.Quote(a.url), list(public))
}

// addPeers gives a shared secret to each new pair of apps that the directory does not connect. The new apps are those
// from index old on.
func (f *folder) addPeers(old int) {
	listed := make([]map[string]yamlfile.Value, len(f.apps))
	for i, a := range f.apps {
		listed[i] = byKey(a.config.Root().Get("peers"), "app_id")
	}
	for i, a := range f.apps {
		var items strings.Builder
		for j, peer := range f.apps {
			if i == j || max(i, j) < old || a.inDirectory && peer.inDirectory || listed[i][peer.id].Written() {
				continue
			}
			key := firstKey(listed[j], a.id)
			if key == "" {
				key = f.secret(min(a.id, peer.id) + "--" + max(a.id, peer.id))
			}
			fmt.Fprintf(&items, "- app_id: %s\n  url: %s\n  keys: %s\n",
				yamlfile.Quote(peer.id), yamlfile.Quote(peer.url), list(key))
		}
		a.config.edit.Append(a.config.Root(), "peers", items.String())
	}
}

// firstKey returns the reference to the shared signing key of a party that is listed already, or "".
func firstKey(listed map[string]yamlfile.Value, id string) string {
	return cmp.Or(listed[id].Get("keys").Strings(yamlfile.Value.Text)...)
}
