//go:build integration

package deploy

import (
	"archive/tar"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/filetest"
)

// importBuildImage makes a stand-in for the golang image of what is installed here, so that no registry is needed.
// It holds only the files that the build reads, at the paths that they have on this machine.
func importBuildImage(t *testing.T, tag, label string) {
	env := strings.Split(output(t, command("go", "env", "GOROOT", "GOMODCACHE", "GOCACHE", "GOTOOLDIR")), "\n")
	goRoot, modCache, buildCache, tools := env[0], env[1], env[2], env[3]
	files := []string{
		goRoot + "/bin/go",
		goRoot + "/go.env",
		goRoot + "/VERSION",
		tools + "/compile",
		tools + "/asm",
		tools + "/link",
		"/etc/ssl/certs/ca-certificates.crt",
		"/bin/sh",
	}
	files = append(files, regexp.MustCompile(`/\S+`).FindAllString(output(t, command("ldd", "/bin/sh")), -1)...)
	files = append(files, glob(t, goRoot+"/pkg/include/*")...)
	files = append(files, glob(t, goRoot+"/src/runtime/cgo/*.h")...)
	files = append(files, moduleFiles(t, modCache)...)
	files = append(files, listPackages(t, `{{if not (and .Module .Module.Main)}}{{$dir := .Dir}}`+
		`{{range .GoFiles}}{{$dir}}/{{.}}|{{end}}{{range .SFiles}}{{$dir}}/{{.}}|{{end}}{{range .HFiles}}{{$dir}}/{{.}}|{{end}}`+
		`{{range .SysoFiles}}{{$dir}}/{{.}}|{{end}}{{range .EmbedFiles}}{{$dir}}/{{.}}|{{end}}{{end}}`)...)
	files = append(files, compiledDependencies(t, buildCache)...)

	archive, err := os.Create(filepath.Join(t.TempDir(), "image.tar"))
	require.NoError(t, err)
	defer archive.Close()
	w := tar.NewWriter(archive)
	require.NoError(t, w.WriteHeader(&tar.Header{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777}))
	for _, path := range files {
		addFile(t, w, path)
	}
	require.NoError(t, w.Close())
	docker(
		t,
		"import",
		"--change",
		"LABEL "+label,
		"--change",
		"ENV PATH="+goRoot+"/bin GOROOT="+goRoot+" GOMODCACHE="+modCache+" GOCACHE="+buildCache+" GOPROXY=off GOTOOLCHAIN=local",
		archive.Name(),
		tag,
	)
}

// listPackages applies a template, which ends each path with |, to the packages of the binary as the Dockerfile builds it.
func listPackages(t *testing.T, template string) []string {
	cmd := command("go", "list", "-trimpath", "-deps", "-export", "-f", template, "./cmd/imdp")
	cmd.Env = append(cmd.Env, "CGO_ENABLED=0")
	return strings.FieldsFunc(output(t, cmd), func(r rune) bool { return r == '|' || r == '\n' })
}

// moduleFiles are those by which go knows that a module is downloaded, and what it requires.
func moduleFiles(t *testing.T, modCache string) (files []string) {
	capital := regexp.MustCompile(`[A-Z]`)
	for line := range strings.Lines(filetest.Read(t, root+"/go.sum")) {
		fields := strings.Fields(
			capital.ReplaceAllStringFunc(line, func(c string) string { return "!" + strings.ToLower(c) }),
		)
		version, isGoMod := strings.CutSuffix(fields[1], "/go.mod")
		suffix := ".ziphash"
		if isGoMod {
			suffix = ".mod"
		}
		files = append(files, glob(t, filepath.Join(modCache, "cache/download", fields[0], "@v", version+suffix))...)
	}
	return files
}

// compiledDependencies are the entries of the build cache for every package that is not this module's.
// They spare the build some minutes; without them it gives the same binary.
func compiledDependencies(t *testing.T, buildCache string) []string {
	files := listPackages(t, `{{if not (and .Module .Module.Main)}}{{.Export}}|{{end}}`)
	outputs := map[string]bool{}
	for _, path := range files {
		outputs[strings.TrimSuffix(filepath.Base(path), "-d")] = true
	}
	for _, path := range glob(t, buildCache+"/*/*-a") {
		// An entry is a version, an action, its output, a size and a time. One that was just trimmed is not needed.
		entry, _ := os.ReadFile(path)
		if fields := strings.Fields(string(entry)); len(fields) > 2 && outputs[fields[2]] {
			files = append(files, path)
		}
	}
	return files
}

func glob(t *testing.T, pattern string) []string {
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	return paths
}

func addFile(t *testing.T, w *tar.Writer, path string) {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	info, err := file.Stat()
	require.NoError(t, err)
	require.NoError(
		t,
		w.WriteHeader(
			&tar.Header{Name: path[1:], Size: info.Size(), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()},
		),
	)
	_, err = io.Copy(w, file)
	require.NoError(t, err)
}
