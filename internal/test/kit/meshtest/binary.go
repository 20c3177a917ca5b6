package meshtest

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"imdp/internal/test/kit/project"
)

// buildDir holds the binaries. It is empty until one is built.
var buildDir string

var makeBuildDir = sync.OnceValue(func() (err error) {
	buildDir, err = os.MkdirTemp("", "imdp-binary-")
	return err
})

// Main is the TestMain of a package that uses Binary. It also checks for leaked goroutines.
func Main(m *testing.M) {
	// The processes inherit this environment, and the developer's own settings could point them at a real sidecar
	// or store.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "IMDP_") {
			os.Unsetenv(name)
		}
	}
	// A program that is built with the race detector sleeps for a second before it exits, unless this is set.
	os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0")
	// These tests mostly wait for other processes, so more of them can run at once than there are cores.
	// A -parallel flag on the command line is parsed later, and takes precedence.
	_ = flag.Set("test.parallel", strconv.Itoa(4*runtime.GOMAXPROCS(0)))
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		os.RemoveAll(buildDir)
		os.Exit(code)
	}))
}

// noPointerChecksInSQLite turns off the checks of pointer arithmetic that come with -race, in SQLite's translated C
// code only. They double the time of a test, and the race detector works without them. The Makefile has the same flag.
const noPointerChecksInSQLite = "-gcflags=modernc.org/...=-d=checkptr=0"

var build = sync.OnceValues(func() (string, error) {
	if given := os.Getenv("MESHTEST_BINARY"); given != "" {
		return given, nil
	}
	if os.Getenv("MESHTEST_RACE") != "" {
		return goBuild("imdp", "-race", noPointerChecksInSQLite)
	}
	return goBuild("imdp")
})

// goBuild builds imdp with the given flags, as a file of the given name in buildDir, and returns its path.
func goBuild(name string, flags ...string) (string, error) {
	if err := makeBuildDir(); err != nil {
		return "", err
	}
	path := filepath.Join(buildDir, name)
	root := project.Path("")
	// go test caches a result until a file that the test itself has looked at changes, and it cannot see what
	// go build reads. So list the folders of the sources.
	for _, dir := range []string{"cmd", "internal", "api", "configs"} {
		_ = filepath.WalkDir(filepath.Join(root, dir), func(string, fs.DirEntry, error) error { return nil })
	}
	args := slices.Concat([]string{"build", "-ldflags=-w", "-o", path}, flags, []string{"./cmd/imdp"})
	return path, run(root, "go", args...)
}

// run runs a program in a folder. Its error includes what the program printed.
func run(dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// Binary builds imdp once. It has the race detector, which triples the time of a test, only if MESHTEST_RACE is set.
// MESHTEST_BINARY names a binary to use instead.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	require.NoError(t, err)
	return path
}

// RunCommand runs imdp with the given arguments, and returns its standard output and standard error together.
func RunCommand(t testing.TB, args ...string) (string, error) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), Binary(t), args...).CombinedOutput()
	return string(out), err
}

// MustRunCommand is RunCommand for a command that must succeed.
func MustRunCommand(t testing.TB, args ...string) string {
	t.Helper()
	out, err := RunCommand(t, args...)
	require.NoError(t, err, "%q: %s", args, out)
	return out
}
