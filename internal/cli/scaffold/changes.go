package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
)

const (
	keysFolder    = "keys"
	schemasFolder = "schemas"
	secretMode    = 0o600
	fileMode      = 0o644
)

// change is the whole new content of one file.
type change struct {
	path string
	data []byte
	mode fs.FileMode
	// before is nil for a file that does not exist yet.
	before []byte
}

// changes collects the files to write. Nothing is written until all of them are known to be valid.
type changes struct {
	dir  string
	list []change
	// planned maps each file name that is taken to its path. The keys are in lower case, because some file systems
	// treat Billing and billing as one name.
	planned map[string]string
	err     error
}

// fail remembers the first error.
func (c *changes) fail(err error) { c.err = cmp.Or(c.err, err) }

// claim reserves the name of a new file in the folder.
func (c *changes) claim(name string) string {
	path := c.join(name)
	if other, ok := c.planned[strings.ToLower(name)]; ok {
		c.fail(fmt.Errorf("the file name %s is taken by %s; choose another app name, or move that file", name, other))
	}
	c.planned[strings.ToLower(name)] = path
	return path
}

// commit writes all the changes. If one fails, it undoes the earlier ones.
func (c *changes) commit() (err error) {
	if c.err != nil {
		return c.err
	}
	var undo []func() error
	defer func() {
		if err != nil {
			for _, step := range slices.Backward(undo) {
				err = errors.Join(err, step())
			}
		}
	}()
	keys := c.join(keysFolder)
	for _, dir := range slices.Concat(missingFolders(keys), missingFolders(c.join(schemasFolder))) {
		if _, err := os.Stat(dir); err == nil {
			continue // The two share their parents.
		}
		mode := fs.FileMode(0o755)
		if dir == keys {
			mode = 0o700
		}
		if err := os.Mkdir(dir, mode); err != nil {
			return err
		}
		undo = append(undo, func() error { return os.Remove(dir) })
	}
	// New files are written first. A running process may reload an edited file at once, and must find the files that it
	// names.
	for _, ch := range c.list {
		if ch.before == nil {
			file, err := os.OpenFile(ch.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, ch.mode)
			if err != nil {
				return err
			}
			undo = append(undo, func() error { return os.Remove(ch.path) })
			_, err = file.Write(ch.data)
			if err := errors.Join(err, file.Close()); err != nil {
				return err
			}
		}
	}
	for _, ch := range c.list {
		if ch.before != nil {
			if err := Replace(ch.path, ch.data); err != nil {
				return err
			}
			undo = append(undo, func() error { return Replace(ch.path, ch.before) })
		}
	}
	return nil
}

// missingFolders lists dir and those of its parents that do not exist, outermost first.
func missingFolders(dir string) []string {
	if _, err := os.Stat(dir); err == nil || dir == filepath.Dir(dir) {
		return nil
	}
	return append(missingFolders(filepath.Dir(dir)), dir)
}

// Replace writes a file's content in one step. If the file exists, its mode and any link to it are kept.
func Replace(path string, data []byte) error {
	target, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		target = path
	} else if err != nil {
		return err
	}
	return renameio.WriteFile(target, data, fileMode, renameio.WithExistingPermissions(),
		renameio.WithTempDir(filepath.Dir(target)))
}

func (c *changes) join(name string) string { return filepath.Join(c.dir, name) }
