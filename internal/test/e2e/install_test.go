//go:build integration

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/pagetest"
	"imdp/internal/test/kit/project"
)

func TestABinaryInstalledFromACloneNeedsNoCheckout(t *testing.T) {
	t.Parallel()
	root := project.Path("")
	clone, bin := filepath.Join(t.TempDir(), "imdp"), t.TempDir()
	run := func(dir string, argv ...string) {
		cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOBIN="+bin)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s\n%s", argv, output)
	}
	run(root, "git", "clone", "--quiet", "file://"+root, clone)
	run(clone, "go", "install", "./cmd/imdp")
	first := firstPartOfQuickstart(t, clone)
	require.NoError(t, os.RemoveAll(clone))

	run(t.TempDir(), filepath.Join(bin, "imdp"), "demo")
	pagetest.Follow(t, filepath.Join(bin, "imdp"), first)
}
