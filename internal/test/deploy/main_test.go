//go:build integration

// Package deploy tests what is shipped: the image, compose.yaml and the archives.
package deploy

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"imdp/internal/test/kit/project"
)

var root = project.Path(".")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// command prepares a command that runs at the top of the checkout.
func command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = root
	cmd.Env = os.Environ()
	return cmd
}

// output runs a command that must succeed, and returns its standard output, trimmed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, out, &stderr)
	return strings.TrimSpace(string(out))
}

func docker(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, command("docker", args...))
}
