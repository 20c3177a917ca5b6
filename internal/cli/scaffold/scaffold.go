// Package scaffold writes the files of a working mesh into a folder, and adds apps to an existing mesh. It only inserts
// text, so edits and comments are kept.
package scaffold

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"imdp/api"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

// maxApps bounds a mesh in which every pair of apps has a key and two rules.
const maxApps = 200

// Result says what Init did.
type Result struct {
	// Added lists the apps that are new, and Kept the named ones that were there already.
	Added, Kept []string
	// Created and Changed list files other than secrets.
	Created, Changed []string
	Secrets          int
	// Example is the config of a new app that may delegate the starter capability, or "" if there is none.
	Example string
}

// Init makes dir a mesh that includes the named apps. Each becomes a peer of all the others, and may use their starter
// capability. If basePort is 0, the mesh's own base port is used, or DefaultBasePort in a new mesh. After an error,
// nothing is changed.
func Init(dir string, names []string, basePort int) (*Result, error) {
	if err := checkNames(names); err != nil {
		return nil, err
	}
	f, err := openFolder(dir, basePort)
	if err != nil {
		return nil, err
	}
	result := &Result{}
	old := len(f.apps)
	for _, name := range names {
		if i := slices.IndexFunc(f.apps, func(a *app) bool { return a.id == name }); i < 0 {
			f.apps = append(f.apps, &app{id: name, echoes: true})
			result.Added = append(result.Added, name)
		} else if i < old {
			result.Kept = append(result.Kept, name)
		}
		if len(f.apps) > max(maxApps, old) {
			return nil, fmt.Errorf("init makes every app a peer of every other, and so stops at %d apps; "+
				"write the files of a larger mesh with your own tools", maxApps)
		}
	}
	f.register(f.apps[old:])
	if f.err != nil {
		return nil, f.err
	}
	f.addPeers(old)
	f.addRules(old)
	f.ignoreSecrets()
	f.addSchemas()
	f.render()
	if err := f.commit(); err != nil {
		return nil, err
	}
	for _, a := range f.apps[old:] {
		if result.Example == "" && len(delegates(a, f.apps)) > 0 {
			result.Example = a.config.path
		}
	}
	for _, ch := range f.list {
		switch {
		case ch.mode == secretMode:
			result.Secrets++
		case ch.before == nil:
			result.Created = append(result.Created, ch.path)
		default:
			result.Changed = append(result.Changed, ch.path)
		}
	}
	return result, nil
}

func checkNames(names []string) error {
	for _, name := range names {
		switch {
		case !protocol.ValidName(name):
			return fmt.Errorf("the app name %q must be %s", name, protocol.NameRule)
		case name == protocol.GovernanceID:
			return fmt.Errorf("%q is the governance server's name; choose another for the app", name)
		case strings.Contains(name, "--") || strings.Trim(name, ".-") != name:
			// The key file of two apps is named A--B. With such names, two different pairs could get the same file.
			return fmt.Errorf("the app name %q is part of file names, so it must not hold -- nor start or end with "+
				". or -", name)
		}
	}
	return nil
}

// register plans the files of the new apps, and their entries at governance.
func (f *folder) register(added []*app) {
	listed := byKey(f.governance.Root().Get("apps"), "app_id")
	var items strings.Builder
	for _, a := range added {
		key := firstKey(listed, a.id)
		if key == "" {
			key = f.secret(protocol.GovernanceID + "--" + a.id)
			items.WriteString(appItem(a.id, key))
		}
		listen, local := f.nextAddresses()
		f.secret(a.id + ".token")
		a.url = "http://" + listen
		a.config = f.create(a.id+".yaml", fill("sidecar.yaml",
			"{app}", a.id, "{app_id}", yamlfile.Quote(a.id), "{listen}", listen, "{local}", local,
			"{governance_url}", yamlfile.Quote(f.governanceURL), "{governance_key}", inList(key)))
		f.create(a.id+".manifest.yaml", fill("manifest.yaml", "{app}", a.id))
	}
	f.governance.edit.Append(f.governance.Root(), "apps", items.String())
}

// addPeers makes every new app a peer of every other app. The new apps are those from index old on.
func (f *folder) addPeers(old int) {
	listed := make([]map[string]yamlfile.Value, len(f.apps))
	for i, a := range f.apps {
		listed[i] = byKey(a.config.Root().Get("peers"), "app_id")
	}
	for i, a := range f.apps {
		var items strings.Builder
		for j, peer := range f.apps {
			if _, known := listed[i][peer.id]; known || i == j || max(i, j) < old {
				continue
			}
			key := firstKey(listed[j], a.id)
			if key == "" {
				key = f.secret(min(a.id, peer.id) + "--" + max(a.id, peer.id))
			}
			items.WriteString(peerItem(peer, key))
		}
		a.config.edit.Append(a.config.Root(), "peers", items.String())
	}
}

// addRules adds rules that let the new apps use everyone's starter capability, and the old apps use theirs. An old app
// that has no entry in the policy does not get one.
func (f *folder) addRules(old int) {
	root := f.policy.Root()
	entries := byKey(root.Get("originators"), "app_id")
	var items strings.Builder
	for i, a := range f.apps {
		entry, listed := entries[a.id]
		switch {
		case listed:
			rules := byKey(entry.Get("may_delegate"), "id")
			hasRule := func(to *app) bool { return rules[ruleID(to)].Written() }
			targets := slices.DeleteFunc(delegates(a, f.apps[old:]), hasRule)
			f.policy.edit.Append(entry, "may_delegate", ruleItems(targets, ""))
		case i >= old:
			items.WriteString(originatorItem(a.id, delegates(a, f.apps)))
		}
	}
	f.policy.edit.Append(root, "originators", items.String())
}

func delegates(from *app, among []*app) []*app {
	return slices.DeleteFunc(slices.Clone(among), func(to *app) bool { return to == from || !to.echoes })
}

// firstKey returns the reference to the signing key of a party that is listed already, or "".
func firstKey(listed map[string]yamlfile.Value, id string) string {
	if keys := listed[id].Get("keys").List(); len(keys) > 0 {
		return keys[0].Text()
	}
	return ""
}

func (f *folder) ignoreSecrets() {
	path := f.join(".gitignore")
	before, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.fail(err)
	}
	text := string(before)
	for _, pattern := range []string{keysFolder + "/", "*.db", "*.db-*", "*.db.lock"} {
		if !slices.Contains(strings.Fields(text), pattern) {
			if text != "" && !strings.HasSuffix(text, "\n") {
				text += "\n"
			}
			text += pattern + "\n"
		}
	}
	if text != string(before) {
		f.list = append(f.list, change{path: path, data: []byte(text), mode: fileMode, before: before})
	}
}

// addSchemas plans the JSON Schemas to which the first line of each new file refers. A schema that exists already is
// not replaced.
func (f *folder) addSchemas() {
	names, _ := fs.Glob(api.Schemas, schemasFolder+"/*") // Embedded, so they are there.
	for _, name := range names {
		if _, err := os.Lstat(f.join(name)); err != nil {
			data, _ := api.Schemas.ReadFile(name)
			f.list = append(f.list, change{path: f.claim(name), data: data, mode: fileMode})
		}
	}
}

// render turns the documents into changes.
func (f *folder) render() {
	for _, d := range f.documents {
		data, err := d.edit.Result()
		switch {
		case err != nil:
			f.fail(err)
		case d.isNew:
			f.list = append(f.list, change{path: d.path, data: data, mode: fileMode})
		case !bytes.Equal(data, d.Data):
			f.list = append(f.list, change{path: d.path, data: data, mode: fileMode, before: d.Data})
		}
	}
}
