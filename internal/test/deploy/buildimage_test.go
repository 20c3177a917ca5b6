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

// importBuildImage builds a substitute for the golang image from the Go that is installed, so no registry is needed.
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
	files = append(files, dependencySources(t)...)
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
	settings := "ENV GOPROXY=off GOTOOLCHAIN=local PATH=" + goRoot + "/bin GOROOT=" + goRoot +
		" GOMODCACHE=" + modCache + " GOCACHE=" + buildCache
	docker(t, "import", "--change", "LABEL "+label, "--change", settings, archive.Name(), tag)
}

// dependencySources lists the source files of every package that is not this module's.
func dependencySources(t *testing.T) []string {
	template := `{{$dir := .Dir}}`
	for _, kind := range []string{"GoFiles", "SFiles", "HFiles", "SysoFiles", "EmbedFiles"} {
		template += `{{range .` + kind + `}}{{$dir}}/{{.}}|{{end}}`
	}
	return listDependencies(t, template)
}

// listDependencies applies a template to each package of the binary that is not this module's, with the flags that the
// Dockerfile uses. The template must end each path with |.
func listDependencies(t *testing.T, template string) []string {
	template = `{{if not (and .Module .Module.Main)}}` + template + `{{end}}`
	cmd := command("go", "list", "-trimpath", "-deps", "-export", "-f", template, "./cmd/imdp")
	cmd.Env = append(cmd.Env, "CGO_ENABLED=0")
	return strings.FieldsFunc(output(t, cmd), func(r rune) bool { return r == '|' || r == '\n' })
}

// moduleFiles lists the files that tell go that a module is downloaded, and what it requires.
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
// They make the build some minutes faster, and do not change the binary.
func compiledDependencies(t *testing.T, buildCache string) []string {
	files := listDependencies(t, `{{.Export}}|`)
	outputs := map[string]bool{}
	for _, path := range files {
		outputs[strings.TrimSuffix(filepath.Base(path), "-d")] = true
	}
	for _, path := range glob(t, buildCache+"/*/*-a") {
		// An entry holds a version, an action, its output, a size and a time. Go may just have deleted an unused one.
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
	header := tar.Header{Name: path[1:], Size: info.Size(), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	require.NoError(t, w.WriteHeader(&header))
	_, err = io.Copy(w, file)
	require.NoError(t, err)
}
