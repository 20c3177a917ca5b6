package add

import (
	"os"
	"path/filepath"
	"strings"
)

// Agent says how the agent is reached: by exactly one of MCPURL, MCPCommand and A2AURL.
// The other fields become the keys of `run` with the same names.
type Agent struct {
	MCPURL     string
	MCPCommand []string
	A2AURL     string
	Token      string
	Headers    map[string]string
	Env        map[string]string

	// dir is the folder in which MCPCommand runs, or "" for the manifest's own.
	dir string
}

// relativeTo rewrites the agent's paths, which the user typed in the working directory, for the given manifest.
func (a Agent) relativeTo(manifestPath string) (Agent, error) {
	// Links are resolved first, because ".." leads out of the folder that a link points to.
	from, err := filepath.EvalSymlinks(filepath.Dir(manifestPath))
	if err != nil {
		return a, err
	}
	workDir, err := os.Getwd()
	if err != nil {
		return a, err
	}
	if workDir, err = filepath.EvalSymlinks(workDir); err != nil {
		return a, err
	}
	toWorkDir, err := filepath.Rel(from, workDir)
	if err != nil {
		return a, err
	}
	if from != filepath.Dir(manifestPath) && !filepath.IsLocal(toWorkDir) {
		toWorkDir = workDir
	}
	rebase := func(value string) string {
		path, isFile := strings.CutPrefix(value, "file:")
		if !isFile || filepath.IsAbs(path) {
			return value
		}
		if inside, err := filepath.Rel(from, filepath.Join(workDir, path)); err == nil && filepath.IsLocal(inside) {
			return "file:" + inside
		}
		return "file:" + filepath.Join(toWorkDir, path)
	}
	rebaseAll := func(values map[string]string) map[string]string {
		rebased := map[string]string{}
		for name, value := range values {
			rebased[name] = rebase(value)
		}
		return rebased
	}
	a.MCPURL = rebase(a.MCPURL)
	a.A2AURL = rebase(a.A2AURL)
	a.Token = rebase(a.Token)
	a.Headers = rebaseAll(a.Headers)
	a.Env = rebaseAll(a.Env)
	if len(a.MCPCommand) > 0 && toWorkDir != "." {
		a.dir = toWorkDir
	}
	return a, nil
}
