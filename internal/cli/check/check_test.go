package check_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"imdp/internal/cli/check"
	"imdp/internal/cli/scaffold"
	"imdp/internal/test/kit/filetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newMesh(t *testing.T) string {
	dir := t.TempDir()
	_, err := scaffold.Init(dir, []string{"a", "b"}, 0)
	require.NoError(t, err)
	return dir
}

func TestDiscover(t *testing.T) {
	dir := newMesh(t)
	filetest.Write(t, dir, "compose.yaml", "services: {}\n---\nkind: Pod\n")
	layout, err := check.Discover(dir)
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(dir, "governance.yaml"), layout.Governance)
	assert.Equal(t, []string{filepath.Join(dir, "a.yaml"), filepath.Join(dir, "b.yaml")}, layout.Sidecars)

	filetest.Write(t, dir, "b.yaml", "app_id: [")
	filetest.Write(t, dir, "second.yml", "policy: p")
	_, err = check.Discover(dir)
	filetest.RequireProblems(t, err, "not valid YAML", "second governance config")
	_, err = check.Discover(t.TempDir())
	assert.ErrorIs(t, err, check.ErrNoConfig)
}

func TestFilesAreComparedWithOneAnother(t *testing.T) {
	for _, c := range []struct{ file, old, with, want string }{
		{"a.yaml", "keys/a--b", "keys/other", "a.yaml:24: peers[0].keys: the first key is not among"},
		{"a.yaml", "keys/governance--a", "keys/other", "a.yaml:18: governance.keys: the first key is not among"},
		{"a.yaml", "127.0.0.1:8702", "127.0.0.1:8712", "peers[0].url: differs from the public_url"},
		{"a.yaml", "127.0.0.1:8700", "127.0.0.1:8710", "write http://127.0.0.1:8700"},
		{"a.yaml", "- app_id: b", "- app_id: c", "does not list b under `peers`"},
		{"a.yaml", "127.0.0.1:8711", "127.0.0.1:8712", "127.0.0.1:8712 is also used by"},
		{"a.yaml", "a.db", "b.db", "is also the store of"},
		{"a.yaml", "keys/a.token", "keys/governance--b", "is also a secret of a"},
		{"a.yaml", "a.manifest.yaml", "gone.yaml", "a.yaml:9: manifest: "},
		{"governance.yaml", "app_id: a", "app_id: c", "a.yaml:4: app_id: is not under `apps`"},
		{"policy.yaml", "to: b", "to: B", `B is not under ` + "`apps`"},
		{"policy.yaml", "[echo]", "[ecko]", `b offers no capability ecko (did you mean "echo"?)`},
		{"policy.yaml", "[message]", "[]", "lacks message, which echo requires"},
		{"policy.yaml", "[message]", "[message, extra]", "no capability of this rule takes extra"},
		{"b.manifest.yaml", "max_tokens: 0", "consent_tier: 1", "needs consent tier 1"},
		{"b.manifest.yaml", "max_tokens: 0", "models: [large]", "needs one of the models large"},
		{"b.manifest.yaml", "max_tokens: 0", "max_tokens: 2000000", "more than the whole budget"},
	} {
		dir := filetest.SharedSecretMesh(t)
		filetest.Replace(t, filepath.Join(dir, c.file), c.old, c.with)
		report := check.Check(dir)
		assert.False(t, report.OK)
		assert.Contains(t, report.Problems.Error(), c.want)
	}
}

func TestAnEmptiedConfigIsAProblem(t *testing.T) {
	for _, text := range []string{"", "\ufeff\r\n", "# only a comment\n---\n"} {
		dir := newMesh(t)
		filetest.Write(t, dir, "b.yaml", text)
		report := check.Check(dir)
		filetest.RequireProblems(t, report.Problems, "is empty")
		assert.Equal(t, filepath.Join(dir, "b.yaml"), report.Problems[0].File)
	}
}

func TestAnEmptiedPolicyIsAWarning(t *testing.T) {
	dir := newMesh(t)
	filetest.Write(t, dir, "policy.yaml", "")
	filetest.RequireProblems(t, check.Check(dir).Warnings, "policy.yaml is empty")
}

func TestAWildcardRuleThatCannotWorkIsAWarning(t *testing.T) {
	for _, c := range []struct{ file, old, with, want string }{
		{"b.manifest.yaml", "idempotent: true", "consent_tier: 1", "at b: echo needs consent tier 1 and a has 0"},
		{"policy.yaml", "[echo]", "[ecko]", `no app offers ecko (did you mean "echo"?)`},
	} {
		dir := newMesh(t)
		filetest.Replace(t, filepath.Join(dir, c.file), c.old, c.with)
		report := check.Check(dir)
		assert.True(t, report.OK)
		filetest.RequireProblems(t, report.Warnings, c.want)
	}
}

func TestAKeyInRotationAndAProxyPass(t *testing.T) {
	dir := filetest.SharedSecretMesh(t)
	filetest.Replace(t, filepath.Join(dir, "a.yaml"), "keys/a--b", "keys/a--b, file:keys/next")
	filetest.Replace(t, filepath.Join(dir, "a.yaml"), "url: http://127.0.0.1:8702",
		"url: https://proxy.test/b\n    callback_urls: [http://127.0.0.1:8702/imdp/v1/result]")
	assert.Empty(t, check.Check(dir).Problems)
}

func TestABadConfigHidesNoProblemOfItsManifest(t *testing.T) {
	dir := newMesh(t)
	filetest.Replace(t, filepath.Join(dir, "a.yaml"), "store:", "stor:")
	filetest.Replace(t, filepath.Join(dir, "a.manifest.yaml"), "idempotent: true", "idempotent: maybe")
	for _, path := range []string{dir, filepath.Join(dir, "a.yaml")} {
		filetest.RequireProblems(t, check.Check(path).Problems, "must be true or false", `did you mean "store"`)
	}
}

func TestAManifestAloneIsCheckedAsItsSidecarWouldLoadIt(t *testing.T) {
	dir := newMesh(t)
	path := filepath.Join(dir, "a.manifest.yaml")
	filetest.Replace(t, path, "command: [imdp, echo-agent]", "http: http://agent.test\n      token: file:keys/agent")
	filetest.RequireProblems(t, check.Check(path).Problems, "allow_plaintext")
	filetest.Replace(t, filepath.Join(dir, "a.yaml"), "store:", "allow_plaintext: true\nstore:")
	assert.True(t, check.Check(path).OK)
}
