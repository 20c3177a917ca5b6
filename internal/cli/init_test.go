package cli

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// runAlone runs one command, without the root, and returns its standard output.
func runAlone(cmd *cobra.Command, stdin string, args ...string) (string, error) {
	var out bytes.Buffer
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&out)
	cmd.SetArgs(append([]string{}, args...))
	err := cmd.Execute()
	return out.String(), err
}

func TestInitSaysWhatToDoNext(t *testing.T) {
	t.Chdir(t.TempDir())
	out, err := runAlone(newInitCommand(), "", "my mesh/", "a", "--base-port", "9100")
	require.NoError(t, err)
	assert.Contains(t, out, "imdp check 'my mesh'\n  imdp up 'my mesh'")
	assert.Contains(t, out, "imdp init 'my mesh' OTHER")

	out, err = runAlone(newInitCommand(), "", "my mesh", "b")
	require.NoError(t, err)
	assert.Contains(t, out, "changed "+filepath.Join("my mesh", "policy.yaml"))
	assert.Contains(t, out, "imdp delegate echo --config 'my mesh/b.yaml' --context -")

	out, err = runAlone(newCheckCommand(), "", "my mesh")
	require.NoError(t, err)
	assert.Contains(t, out, "b at http://127.0.0.1:9102")

	out, err = runAlone(newInitCommand(), "", "./-mesh", "a")
	require.NoError(t, err)
	assert.Contains(t, out, "imdp up ./-mesh\n")

	_, err = runAlone(newInitCommand(), "", "my mesh")
	assert.ErrorContains(t, err, "names of the apps")
}

func TestEchoAgentChangesNoValue(t *testing.T) {
	const task = `{"sidecar": {"token": "t"}, "context": {"message": [9007199254740993, 1.10, "\ud83d"]}}`
	out, err := runAlone(newEchoAgentCommand(), task)
	require.NoError(t, err)
	assert.Equal(t, `{"data":{"echo":[9007199254740993,1.10,"\ud83d"]},`+
		`"tokens":{"input_tokens":0,"output_tokens":0,"total_tokens":0}}`+"\n", out)

	_, err = runAlone(newEchoAgentCommand(), "hello")
	assert.ErrorContains(t, err, "not a task")
}
