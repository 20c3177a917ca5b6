package cli

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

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
