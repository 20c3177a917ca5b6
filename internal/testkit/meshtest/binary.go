// Package meshtest runs the built imdp binary as real processes, from YAML files, on loopback.
package meshtest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/gofrs/flock"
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
	cmd := exec.Command("go", "build", "-ldflags=-w", "-o", path, "imdp/cmd/imdp")
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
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

// Ports reserves n consecutive loopback ports until the test ends, and returns the first. They are below the
// range of outgoing connections, and locked against other tests, so a process that is killed can have them back.
func Ports(t testing.TB, n int) int {
	t.Helper()
	for range 200 {
		first, free := 12_000+rand.IntN(20_000-n), 0
		for free < n && reserve(t, first+free) {
			free++
		}
		if free == n {
			return first
		}
	}
	t.Fatal("no free loopback ports")
	return 0
}

func reserve(t testing.TB, port int) bool {
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("imdp-ports-%d", os.Getuid()))
	require.NoError(t, os.MkdirAll(dir, 0o700))
	lock := flock.New(filepath.Join(dir, fmt.Sprint(port)))
	if locked, _ := lock.TryLock(); !locked {
		return false
	}
	t.Cleanup(func() { lock.Close() })
	listener, err := net.Listen("tcp", Address(port))
	return err == nil && listener.Close() == nil
}

// Address is a loopback port as host:port.
func Address(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
