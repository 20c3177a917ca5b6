// Package project finds the files of the checkout, such as the docs, from any package's tests.
package project

import (
	"os"
	"path/filepath"
)

// root is found before any test can change the working directory.
var root = findRoot()

// Path is the absolute path of a file that is named from the top of the checkout, such as "docs/README.md".
func Path(name string) string { return filepath.Join(root, name) }

func findRoot() string {
	dir, err := os.Getwd()
	if err != nil {
		panic(err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "cmd", "imdp")); err == nil {
			return dir
		}
	}
	// A test binary that was started as a helper program may run in any folder.
	return ""
}
