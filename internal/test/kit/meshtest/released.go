package meshtest

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/project"
)

const releasedCommit = "6efc409"

var buildReleased = sync.OnceValues(func() (string, error) {
	if given := os.Getenv("MESHTEST_RELEASED"); given != "" {
		return given, nil
	}
	if err := makeBuildDir(); err != nil {
		return "", err
	}
	source, binary := filepath.Join(buildDir, "released"), filepath.Join(buildDir, "imdp-released")
	err := run(project.Path(""), "git", "archive", "--prefix=released/", "-o", source+".tar", releasedCommit)
	if err != nil {
		return "", err
	}
	if err := run(buildDir, "tar", "-xf", source+".tar"); err != nil {
		return "", err
	}
	// With -trimpath the name of the temporary folder is no part of the build, so Go's cache serves the next run.
	return binary, run(source, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", binary, "./cmd/imdp")
})

// Released builds the released imdp once, for Node.Binary or Spec.Binary. MESHTEST_RELEASED names one to use instead.
// The build needs the git history and the release's modules, so use this only in integration tests and benchmarks.
func Released(t testing.TB) string {
	t.Helper()
	path, err := buildReleased()
	require.NoError(t, err)
	return path
}
