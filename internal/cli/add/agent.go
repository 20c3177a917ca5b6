package add

import (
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
func (a Agent) relativeTo(manifestPath string) Agent {
	dir := filepath.Dir(manifestPath)
	rebase := func(value string) string {
		if path, isFile := strings.CutPrefix(value, "file:"); isFile && !filepath.IsAbs(path) {
			return "file:" + pathFrom(dir, path)
		}
		return value
	}
	a.MCPURL = rebase(a.MCPURL)
	a.A2AURL = rebase(a.A2AURL)
	a.Token = rebase(a.Token)
	a.Headers = mapValues(a.Headers, rebase)
	a.Env = mapValues(a.Env, rebase)
	if workDir := pathFrom(dir, "."); len(a.MCPCommand) > 0 && workDir != "." {
		a.dir = workDir
	}
	return a
}

// pathFrom returns the way from dir to path. It returns an absolute path if that way would leave a linked folder,
// because ".." would then depend on the name by which the folder is opened.
func pathFrom(dir, path string) string {
	abs, _ := filepath.Abs(path) // It fails only if the working directory is gone. Loading the path then fails too.
	realDir, _ := filepath.EvalSymlinks(dir)
	relative, err := filepath.Rel(dir, abs)
	if err != nil || realDir != dir && !filepath.IsLocal(relative) {
		return abs
	}
	return relative
}

func mapValues(values map[string]string, change func(string) string) map[string]string {
	changed := map[string]string{}
	for name, value := range values {
		changed[name] = change(value)
	}
	return changed
}
