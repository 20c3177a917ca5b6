package demo

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"imdp/configs/compose"
	"imdp/internal/cli/demo/agents"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func runDemo(t *testing.T, files fs.FS, opts Options) (string, error) {
	var out bytes.Buffer
	opts.Out = &out
	err := run(t.Context(), files, opts)
	return out.String(), err
}

// editedMesh returns the files of the example mesh with some text replaced. pairs holds an old text, its new text,
// the next old text, and so on.
func editedMesh(t *testing.T, pairs ...string) fs.FS {
	names, err := fs.Glob(compose.Files, "*")
	require.NoError(t, err)
	files := fstest.MapFS{}
	for _, name := range names {
		text, err := fs.ReadFile(compose.Files, name)
		require.NoError(t, err)
		files[name] = &fstest.MapFile{Data: []byte(strings.NewReplacer(pairs...).Replace(string(text)))}
	}
	return files
}

func TestTenStepsAndFiveRefusals(t *testing.T) {
	t.Parallel()
	output := filepath.Join(t.TempDir(), "out.json")
	out, err := runDemo(t, compose.Files, Options{Output: output})
	require.NoError(t, err, out)
	var steps []string
	for _, match := range regexp.MustCompile(`(?m)^  ([ 1]\d)  `).FindAllStringSubmatch(out, -1) {
		steps = append(steps, strings.TrimSpace(match[1]))
	}
	assert.Equal(t, strings.Fields("1 2 3 4 5 6 7 8 9 10"), steps, out)
	assert.Contains(t, out, "runbook_lookup under identity's authority")
	assert.Contains(t, out, "SUCCESS  Converted 47 policies: 42 clean, 3 with gaps, 2 for manual review.")
	assert.Equal(t, 5, strings.Count(out, "✓ stopped"), out)
	assert.Regexp(t, `aborted after \d+ ms, and identity got FAILED CANCELLED`, out)
	assert.Regexp(t, `120  allowed .*SUCCESS\n +25,000  denied .*amount <= 10000.*\n`+
		` +900  waits +for finance.*"amount":900.*\n +900  approved +by finance-lead.*SUCCESS`, out)
	assert.Regexp(t, `never reached the provider: 403 .*large.*\n.*stopped after 7 calls: 4\d\d .*max_tokens of 2000`,
		out)
	assert.NotContains(t, out, "\x1b")

	var state agents.ConversionState
	require.Nil(t, protocol.UnmarshalStrict([]byte(filetest.Read(t, output)), &state))
	assert.Len(t, state.Policies, 47)
	assert.Len(t, state.Runbooks, 4)

	_, err = runDemo(t, compose.Files, Options{Output: output})
	assert.ErrorContains(t, err, "exists already")
}

func TestAnotherInputGivesAnotherSummaryAndStaysText(t *testing.T) {
	t.Parallel()
	input := filetest.Write(
		t,
		t.TempDir(),
		"in.json",
		`{"account_id": "000000000001", "region": "us-east-1", "policies": [
		{"name": "a", "allow": [{"actions": ["read"], "resource": "x:%s\u202e$(id)"}]}]}`,
	)
	out, err := runDemo(t, compose.Files, Options{Input: input})
	require.NoError(t, err, out)
	assert.Contains(t, out, "Converted 1 policy: 0 clean, 0 with gaps, 1 for manual review.")
	assert.Contains(t, out, `"x:%s\u202e$(id)"`)
}

func TestBadInputStartsNothing(t *testing.T) {
	dir := t.TempDir()
	for path, want := range map[string]string{
		filepath.Join(dir, "absent"): "absent: cannot be read",
		dir:                          "is a directory",
		filetest.Write(t, dir, "big", strings.Repeat("#", 1<<20+1)): "larger than the limit of 1.0 MiB",
		filetest.Write(t, dir, "odd", `"\e[2J": 1`):                 "odd:1: account_id: is missing",
	} {
		out, err := runDemo(t, compose.Files, Options{Input: path})
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "\x1b")
		assert.Empty(t, out)
	}
}

func TestAMeshThatLetsAnAntiPatternThroughFails(t *testing.T) {
	t.Parallel()
	out, err := runDemo(t, editedMesh(t,
		"capabilities: [runbook_lookup]", "capabilities: [runbook_lookup, runbook_export]",
		"required: [account_id, region, policies]", "additionalProperties: true",
	), Options{})
	require.ErrorContains(t, err, "see 8.3, 8.4 above", out)
	assert.Contains(t, out, "the password left identity's sidecar")
}

func TestADeniedDelegationFails(t *testing.T) {
	t.Parallel()
	out, err := runDemo(t, editedMesh(t, "to: analytics-service", "to: runbook-service"), Options{})
	require.ErrorContains(t, err, "ended REJECTED")
	assert.Contains(t, out, "DENY")
	assert.NotContains(t, out, "Execute")
}

func TestKeysAreKeptAndRestored(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, WriteKeys(dir, 0o600))
	read := func(party, name string) string { return filetest.Read(t, filepath.Join(dir, party, name)) }
	key, public := read(analytics, identityOf(analytics)), read(governance, publicKeyOf(analytics))
	token, lost := read(AnalyticsAgent, tokenOf(AnalyticsAgent)), read(analytics, publicKeyOf(governance))
	require.NoError(t, os.RemoveAll(filepath.Join(dir, governance)))
	require.NoError(t, os.RemoveAll(filepath.Join(dir, AnalyticsAgent)))
	require.NoError(t, WriteKeys(dir, 0o600))
	assert.Equal(t, key, read(analytics, identityOf(analytics)))
	assert.Equal(t, public, read(governance, publicKeyOf(analytics)))
	assert.Equal(t, token, read(AnalyticsAgent, tokenOf(AnalyticsAgent)))
	assert.NotEqual(t, lost, read(analytics, publicKeyOf(governance)), "governance has a new identity")

	private, err := filepath.Glob(filepath.Join(dir, "*", "*.key"))
	require.NoError(t, err)
	require.Len(t, private, 4)
	for _, path := range private {
		assert.Equal(t, identityOf(filepath.Base(filepath.Dir(path))), filepath.Base(path))
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.EqualValues(t, 0o600, info.Mode())
	}
}
