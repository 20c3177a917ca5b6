// Package meshtest runs the built imdp binary as real processes, from YAML files, on loopback.
package meshtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

var buildDir string

// Main is the TestMain of a package that uses Binary. It also checks for leaked goroutines.
func Main(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		os.RemoveAll(buildDir)
		os.Exit(code)
	}))
}

var build = sync.OnceValues(func() (path string, err error) {
	if given := os.Getenv("MESHTEST_BINARY"); given != "" {
		return given, nil
	}
	if buildDir, err = os.MkdirTemp("", "imdp-binary-"); err != nil {
		return "", err
	}
	path = filepath.Join(buildDir, "imdp")
	// The test may belong to another module, which does not list the product's dependencies.
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "imdp").Output()
	if err != nil {
		return "", err
	}
	cmd := exec.Command("go", "build", "-ldflags=-w", "-o", path, "./cmd/imdp")
	cmd.Dir = strings.TrimSpace(string(root))
	if info, ok := debug.ReadBuildInfo(); ok &&
		slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		cmd.Args = slices.Insert(cmd.Args, 2, "-race")
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return path, nil
})

// Binary builds imdp once, with the race detector if the test has it. MESHTEST_BINARY names one to use instead.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	require.NoError(t, err)
	return path
}
