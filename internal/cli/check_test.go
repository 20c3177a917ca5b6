package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/filetest"
)

func TestCheckReportsToPeopleAndScripts(t *testing.T) {
	t.Chdir(t.TempDir())
	filetest.Write(t, ".", "p.yaml", "originators:\n  - app_id: a\n    consent_tier: high\n  - app_id: a\n")
	out, err := runAlone(newCheckCommand(), "", "p.yaml")
	assert.ErrorContains(t, err, "found 2 problems")
	assert.Regexp(t, `^p.yaml:3: originators\[0\].consent_tier: must be a whole number.*\np.yaml:4: `, out)

	out, err = runAlone(newCheckCommand(), "", "gone.yaml", "--json")
	assert.Error(t, err)
	assert.JSONEq(t, `{"ok": false, "files": [],
		"problems": [{"file": "gone.yaml", "message": "cannot be read: no such file or directory"}]}`, out)

	filetest.Write(t, ".", "p.yaml", "originators: []")
	out, err = runAlone(newCheckCommand(), "", "p.yaml", "--live")
	require.NoError(t, err)
	assert.Contains(t, out, "Nothing was called")
}

func TestCheckEscapesWhatATerminalActsOnInJSON(t *testing.T) {
	t.Chdir(t.TempDir())
	out, _ := runAlone(newCheckCommand(), "", "gone\u202e\u009b.yaml", "--json")
	assert.Contains(t, out, `"gone\u202e\u009b.yaml"`)
}
