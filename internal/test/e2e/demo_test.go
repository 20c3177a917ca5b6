package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
)

// startDemo runs `imdp demo` until it prints a line with the given text. interrupt signals
// it, checks that it left nothing behind, and returns its exit code.
func startDemo(t *testing.T, until string, args ...string) (out string, interrupt func(syscall.Signal) int) {
	tmp := filepath.Join(t.TempDir(), "it's a $folder")
	require.NoError(t, os.Mkdir(tmp, 0o700))
	cmd := exec.CommandContext(t.Context(), meshtest.Binary(t), append([]string{"demo"}, args...)...)
	// A variable that is meant for a real sidecar must not reach the demo's.
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp, "IMDP_STORE="+filepath.Join(tmp, "mine.db"))
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	for lines := bufio.NewScanner(stdout); !strings.Contains(out, until) && lines.Scan(); {
		out += lines.Text() + "\n"
	}
	require.Contains(t, out, until)
	return out, func(signal syscall.Signal) int {
		require.NoError(t, stdout.Close())
		require.NoError(t, cmd.Process.Signal(signal))
		_ = cmd.Wait()
		left, err := os.ReadDir(tmp)
		require.NoError(t, err)
		assert.Empty(t, left)
		return cmd.ProcessState.ExitCode()
	}
}

func TestDemoCleansUpWhenCutShort(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP} {
		// With --keep it cannot end before the signal comes, however slow this test is.
		_, interrupt := startDemo(t, "DELEGATE ", "--keep")
		assert.Contains(t, []int{130, 0}, interrupt(signal))
	}
}
