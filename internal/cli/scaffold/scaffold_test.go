package scaffold_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/cli/check"
	"imdp/internal/cli/scaffold"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/config"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/project"
)

// initAndCheck runs Init, and requires that the mesh passes every check.
func initAndCheck(t *testing.T, dir string, basePort int, apps ...string) *scaffold.Result {
	t.Helper()
	result, err := scaffold.Init(dir, apps, basePort)
	require.NoError(t, err)
	require.Empty(t, check.Check(dir).Problems)
	return result
}

func snapshot(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[path] = filetest.Read(t, path)
		}
		return err
	}))
	return files
}

func TestANewMesh(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "deep", "mesh")
	apps := []string{"007", "true", "null", "Billing.EU"}
	for i := range 20 {
		apps = append(apps, fmt.Sprint("app", i))
	}
	initAndCheck(t, dir, 0, apps...)
	c, err := config.LoadSidecar(filepath.Join(dir, "007.yaml"), nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"127.0.0.1:8701", "127.0.0.1:8711", "http://127.0.0.1:8700"},
		[]string{c.Listen, c.Local.Listen, c.Governance.URL})
	assert.Len(t, c.Peers, len(apps)-1)

	p, err := policy.Load(filepath.Join(dir, "policy.yaml"))
	require.NoError(t, err)
	assert.Nil(t, p.Originator("stranger"))
	assert.Empty(t, p.Originator("null").Match("", "true", "echo", []string{"message"}).Reason)
	assert.NotEmpty(t, p.Originator("null").Match("", "true", "other", nil).Reason)

	for name, mode := range map[string]fs.FileMode{"keys": 0o700, "keys/007.token": 0o600, "keys/007--true": 0o600} {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode().Perm(), name)
	}
	assert.Contains(t, filetest.Read(t, filepath.Join(dir, ".gitignore")), "keys/\n")
}

func TestAddingAnAppKeepsEveryLine(t *testing.T) {
	dir := t.TempDir()
	assert.Empty(t, initAndCheck(t, dir, 9100, "a").Example)
	initAndCheck(t, dir, 0, "b")
	filetest.Replace(t, filepath.Join(dir, "policy.yaml"), "tokens: 1000000", "tokens:   5")
	filetest.Replace(t, filepath.Join(dir, "b.yaml"), "127.0.0.1:9112", "127.0.0.1:9103 # mine")
	a := filetest.Read(t, filepath.Join(dir, "a.yaml"))
	require.NoError(t, os.Remove(filepath.Join(dir, "a.yaml")))
	filetest.Write(t, dir, "renamed.yml", "\ufeff"+strings.ReplaceAll(a+"\n# the end\nlease: 20s", "\n", "\r\n"))
	before := snapshot(t, dir)

	result := initAndCheck(t, dir, 0, "a", "c")
	assert.Equal(t, []string{"c"}, result.Added)
	assert.Equal(t, []string{"a"}, result.Kept)
	after := snapshot(t, dir)
	for path, text := range before {
		rest := after[path]
		for line := range strings.Lines(text) {
			var found bool
			_, rest, found = strings.Cut(rest, line)
			require.True(t, found, "%s lost %q", path, line)
		}
	}
	assert.Contains(t, after[filepath.Join(dir, "renamed.yml")], "  - app_id: c\r\n    url: http://127.0.0.1:9104\r\n")

	initAndCheck(t, dir, 0, "a", "b", "c")
	assert.Equal(t, after, snapshot(t, dir))
}

func TestAnAppThatIsListedAlreadyKeepsItsKey(t *testing.T) {
	dir := t.TempDir()
	initAndCheck(t, dir, 0, "a")
	filetest.Replace(t, filepath.Join(dir, "governance.yaml"), "apps:\n",
		"apps:\n  - {app_id: b, keys: [file:keys/mine]}\n")
	filetest.Write(t, dir, "a.manifest.yaml", "capabilities: []")
	initAndCheck(t, dir, 0, "b")
	assert.Contains(t, filetest.Read(t, filepath.Join(dir, "b.yaml")), "file:keys/mine")
}

func TestAFailureChangesNothing(t *testing.T) {
	for want, c := range map[string]struct {
		app, file, text string
		basePort        int
	}{
		"must be 1 to 63":          {app: "../x"},
		"governance server's name": {app: "governance"},
		"must not hold --":         {app: "x--y"},
		"policy.yaml is taken":     {app: "policy"},
		"A.yaml is taken":          {app: "A"},
		"lower --base-port":        {app: "c", basePort: 65530},
		"not valid YAML":           {app: "c", file: "b.yaml", text: "a: ["},
		"not through an alias":     {app: "c", file: "b.yaml", text: "app_id: b\nx-p: &p [{app_id: a}]\npeers: *p\n"},
	} {
		dir := t.TempDir()
		initAndCheck(t, dir, 0, "a", "b")
		if c.file != "" {
			filetest.Write(t, dir, c.file, c.text)
		}
		before := snapshot(t, dir)
		_, err := scaffold.Init(dir, []string{"fine", c.app}, c.basePort)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, before, snapshot(t, dir), want)
	}
}

func TestAFailedWriteIsUndone(t *testing.T) {
	dir := t.TempDir()
	// A dangling link looks like a missing file, but creating that file fails. By then the keys have been written.
	require.NoError(t, os.Symlink("nowhere", filepath.Join(dir, ".gitignore")))
	_, err := scaffold.Init(dir, []string{"a", "b"}, 0)
	require.ErrorIs(t, err, fs.ErrExist)
	assert.Empty(t, snapshot(t, dir))
	assert.NoDirExists(t, filepath.Join(dir, "keys"))
}

func TestEachFileNamesASchemaInTheFolder(t *testing.T) {
	dir := t.TempDir()
	initAndCheck(t, dir, 0, "a")
	for file, kind := range map[string]string{
		"a.yaml": "sidecar", "a.manifest.yaml": "manifest", "governance.yaml": "governance", "policy.yaml": "policy",
	} {
		schema := "schemas/" + kind + ".json"
		first, _, _ := strings.Cut(filetest.Read(t, filepath.Join(dir, file)), "\n")
		assert.Equal(t, "# yaml-language-server: $schema="+schema, first)
		assert.Equal(t, filetest.Read(t, project.Path("api/"+schema)), filetest.Read(t, filepath.Join(dir, schema)))
	}
}
