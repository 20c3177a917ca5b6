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
	"imdp/internal/protocol/identity"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/project"
)

// initAndCheck runs Init, and requires that the mesh passes every check.
func initAndCheck(t *testing.T, dir string, basePort int, apps ...string) *scaffold.Result {
	t.Helper()
	result, err := scaffold.Init(dir, apps, basePort)
	require.NoError(t, err)
	report := check.Check(dir)
	require.Empty(t, report.Problems)
	require.Empty(t, report.Warnings)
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
	initAndCheck(t, dir, 0, "007", "true", "null", "Billing.EU")
	c, err := config.LoadSidecar(filepath.Join(dir, "007.yaml"), nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"127.0.0.1:8701", "127.0.0.1:8711", "http://127.0.0.1:8700"},
		[]string{c.Listen, c.Local.Listen, c.Governance.URL})
	assert.Len(t, c.Identity, 1)
	assert.Empty(t, c.Peers)

	p, err := policy.Load(filepath.Join(dir, "policy.yaml"))
	require.NoError(t, err)
	assert.Nil(t, p.Originator("stranger"))
	assert.Empty(t, p.Originator("null").Match("", "true", "echo", []string{"message"}).Reason)
	assert.NotEmpty(t, p.Originator("null").Match("", "true", "other", nil).Reason)

	for name, mode := range map[string]fs.FileMode{"keys": 0o700, "keys/007.token": 0o600, "keys/007.key": 0o600} {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode().Perm(), name)
	}
	assert.Contains(t, filetest.Read(t, filepath.Join(dir, ".gitignore")), "keys/\n")
}

func appNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("app", i))
	}
	return names
}

func TestAMeshOfFiftyIsSmallAndGrowsByOneEntry(t *testing.T) {
	dir := t.TempDir()
	initAndCheck(t, dir, 0, appNames(50)...)
	before := snapshot(t, dir)
	secrets, lines := 0, 0
	for path, text := range before {
		lines += strings.Count(text, "\n")
		if filepath.Dir(path) == filepath.Join(dir, "keys") {
			secrets++
		}
	}
	t.Logf("%d secrets and %d lines", secrets, lines)
	assert.LessOrEqual(t, secrets, 110)
	assert.LessOrEqual(t, lines, 4000)

	result := initAndCheck(t, dir, 0, "new")
	governance := filepath.Join(dir, "governance.yaml")
	assert.Equal(t, []string{governance, filepath.Join(dir, "policy.yaml")}, result.Changed)
	assert.Equal(t, 2, result.Secrets)
	assert.Regexp(t, `^  - app_id: new\n    url: \S+\n    public_keys: \[\w+\]\n$`,
		strings.TrimPrefix(filetest.Read(t, governance), before[governance]))
}

func TestTooManyAppsAreRefused(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "mesh")
	_, err := scaffold.Init(dir, appNames(1001), 0)
	assert.ErrorContains(t, err, "stops at 1000 apps")
	assert.NoDirExists(t, dir)

	_, err = scaffold.Init(filetest.SharedSecretMesh(t), appNames(250), 0)
	assert.ErrorContains(t, err, "identities first")
}

func TestAnAppIsAddedWhereGovernancesKeyIsAbsent(t *testing.T) {
	dir := t.TempDir()
	assert.Empty(t, initAndCheck(t, dir, 0, "a").Example)
	key := filepath.Join(dir, "keys", "governance.key")
	require.NoError(t, os.Rename(key, key+".away"))
	_, err := scaffold.Init(dir, []string{"b"}, 0)
	require.NoError(t, err)
	require.NoError(t, os.Rename(key+".away", key))
	assert.Empty(t, check.Check(dir).Problems)
}

func TestAMixSharesSecretsOnlyWithAppsThatHaveNoIdentity(t *testing.T) {
	dir := filetest.SharedSecretMesh(t)
	filetest.Write(t, dir, "keys/g.key", identity.Generate().Reveal())
	filetest.Replace(t, filepath.Join(dir, "governance.yaml"), "store:", "identity: [file:keys/g.key]\nstore:")
	initAndCheck(t, dir, 0, "c")
	initAndCheck(t, dir, 0, "d")
	for app, want := range map[string][]string{"a": {"b", "c", "d"}, "c": {"a", "b"}, "d": {"a", "b"}} {
		c, err := config.LoadSidecar(filepath.Join(dir, app+".yaml"), nil)
		require.NoError(t, err)
		var peers []string
		for _, peer := range c.Peers {
			peers = append(peers, peer.AppID)
		}
		assert.Equal(t, want, peers, app)
	}
	p, err := policy.Load(filepath.Join(dir, "policy.yaml"))
	require.NoError(t, err)
	for _, pair := range [][2]string{{"a", "d"}, {"d", "a"}, {"c", "d"}} {
		assert.Empty(t, p.Originator(pair[0]).Match("", pair[1], "echo", []string{"message"}).Reason, pair)
	}
}

func TestAnAppWhoseConfigWasLostKeepsItsIdentity(t *testing.T) {
	dir := t.TempDir()
	initAndCheck(t, dir, 0, "a", "b")
	before := snapshot(t, dir)
	for _, name := range []string{"b.yaml", "b.manifest.yaml"} {
		require.NoError(t, os.Remove(filepath.Join(dir, name)))
	}
	key := filepath.Join(dir, "keys", "b.key")
	require.NoError(t, os.Rename(key, key+".away"))
	_, err := scaffold.Init(dir, []string{"b"}, 0)
	require.ErrorContains(t, err, "lists b already")

	require.NoError(t, os.Rename(key+".away", key))
	initAndCheck(t, dir, 0, "b")
	assert.Equal(t, before, snapshot(t, dir))
}

func TestAddingAnAppToSharedSecretsKeepsEveryLine(t *testing.T) {
	dir := filetest.SharedSecretMesh(t)
	filetest.Replace(t, filepath.Join(dir, "policy.yaml"), "tokens: 1000000", "tokens:   50000")
	filetest.Replace(t, filepath.Join(dir, "b.yaml"), "127.0.0.1:8712", "127.0.0.1:8703 # mine")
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
	assert.Contains(t, after[filepath.Join(dir, "renamed.yml")], "  - app_id: c\r\n    url: http://127.0.0.1:8704\r\n")
	assert.NotContains(t, after[filepath.Join(dir, "c.yaml")], "identity", "governance has none")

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
		dir := filetest.SharedSecretMesh(t)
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
