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
	"imdp/internal/protocol"
)

const (
	maxApps = 1000
	// maxSharedSecrets bounds the pairs that one run gives a secret. It is enough for 200 apps without identities.
	maxSharedSecrets = 20_000
)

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

// Init makes dir a mesh that includes the named apps. Each can reach all the others, and may use their starter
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
	old := len(f.apps)
	result, err := f.include(names)
	if err != nil {
		return nil, err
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
		if slices.ContainsFunc(f.apps, func(to *app) bool { return to != a && to.echoes }) {
			result.Example = a.config.path
			break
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

// include appends the named apps that are not in the mesh yet to f.apps.
func (f *folder) include(names []string) (*Result, error) {
	result := &Result{}
	old := len(f.apps)
	for _, name := range names {
		if i := slices.IndexFunc(f.apps, func(a *app) bool { return a.id == name }); i < 0 {
			f.apps = append(f.apps, &app{id: name, echoes: true, inDirectory: f.getsIdentity(name)})
			result.Added = append(result.Added, name)
		} else if i < old {
			result.Kept = append(result.Kept, name)
		}
		if len(f.apps) > max(maxApps, old) {
			return nil, fmt.Errorf("init stops at %d apps; write the files of a larger mesh with your own tools",
				maxApps)
		}
	}
	secrets := 0
	for i, a := range f.apps[old:] {
		for _, other := range f.apps[:old+i] {
			if !a.inDirectory || !other.inDirectory {
				secrets++
			}
		}
	}
	if secrets > maxSharedSecrets {
		return nil, fmt.Errorf("the apps would need %d shared secrets, and init stops at %d; "+
			"give governance and the apps identities first", secrets, maxSharedSecrets)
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
			// The shared secret of two apps is named A--B. With such names, two pairs could get the same file.
			return fmt.Errorf("the app name %q is part of file names, so it must not hold -- nor start or end with "+
				". or -", name)
		}
	}
	return nil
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
