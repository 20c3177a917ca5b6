// Package check finds the configs, manifests and policy in a folder. It checks each file alone, compares the files with
// one another, and on request calls the servers that they name. It changes nothing.
package check

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"imdp/internal/cli/policytest"
	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
)

// Kind is one of the kinds of file.
type Kind string

// The kinds of file.
const (
	KindSidecar    Kind = "sidecar"
	KindGovernance Kind = "governance"
	KindManifest   Kind = "manifest"
	KindPolicy     Kind = "policy"
	KindPolicyTest Kind = "policy-test"
)

// kindEmpty is a file with nothing in it but comments, which may have been of any kind.
const kindEmpty Kind = "empty"

// kindOf recognises a file by its keys, not by its name. It returns "" for a file of some other program.
func kindOf(root yamlfile.Value) Kind {
	switch {
	// It comes first because its key `policy` is also one of governance's.
	case policytest.Is(root):
		return KindPolicyTest
	case config.IsSidecar(root):
		return KindSidecar
	case config.IsGovernance(root):
		return KindGovernance
	case root.Get("capabilities").Written():
		return KindManifest
	case root.Get("originators").Written(), root.Get("deny").IsList():
		return KindPolicy
	case !root.IsSet():
		return kindEmpty
	}
	return ""
}

// Layout is the configs in a folder.
type Layout struct {
	// Governance is "" if the governance server's config is not in the folder.
	Governance string
	// Sidecars is sorted by file name.
	Sidecars []string

	// others holds the manifests, the policies, their tests and the empty files.
	others []string
}

// ErrNoConfig is the error of Discover for a folder that holds no config.
var ErrNoConfig = errors.New("holds no config of a sidecar or of the governance server; `imdp init` writes some")

// Discover classifies the .yaml and .yml files that are directly in dir by their content. A file that is not valid YAML
// might be a config, so it is reported as an error (yamlfile.Problems) and not skipped.
func Discover(dir string) (Layout, error) {
	var layout Layout
	entries, err := os.ReadDir(dir)
	if err != nil {
		return layout, err
	}
	var problems yamlfile.Problems
	for _, entry := range entries {
		ext := strings.ToLower(filepath.Ext(entry.Name()))
		if ext != ".yaml" && ext != ".yml" || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		file, err := yamlfile.Read(path)
		if err != nil {
			problems = append(problems, problemsOf(path, err)...)
			continue
		}
		switch kind := kindOf(file.Root()); {
		case kind == KindSidecar:
			layout.Sidecars = append(layout.Sidecars, path)
		case kind == KindGovernance && layout.Governance != "":
			const message = "is a second governance config beside %s; keep one to a folder"
			problems = append(problems, file.Root().Describe(message, layout.Governance))
		case kind == KindGovernance:
			layout.Governance = path
		case kind != "":
			layout.others = append(layout.others, path)
		}
	}
	if len(problems) > 0 {
		return layout, problems
	}
	if layout.Governance == "" && len(layout.Sidecars) == 0 {
		return layout, &os.PathError{Op: "folder", Path: dir, Err: ErrNoConfig}
	}
	return layout, nil
}

// problemsOf converts any error about the file at path to problems.
func problemsOf(path string, err error) yamlfile.Problems {
	if problems, ok := errors.AsType[yamlfile.Problems](err); ok || err == nil {
		return problems
	}
	if pathError, ok := errors.AsType[*os.PathError](err); ok {
		err = pathError.Err
	}
	return yamlfile.Problems{{File: path, Message: err.Error()}}
}
