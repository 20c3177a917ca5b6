package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/pagetest"
	"imdp/internal/test/kit/project"
)

func TestTheGuideReachesAFirstResult(t *testing.T) {
	t.Parallel()
	first, _, found := strings.Cut(filetest.Read(t, project.Path("docs/guides/quickstart.md")), "## Add an agent")
	require.True(t, found)
	pagetest.Follow(t, meshtest.Binary(t), first)
}

func TestTheReadmeReachesAFirstResult(t *testing.T) {
	t.Parallel()
	// What comes before is make's part, which runs this test.
	_, rest, found := strings.Cut(filetest.Read(t, project.Path("README.md")), "To start a mesh of your own")
	require.True(t, found)
	pagetest.Follow(t, meshtest.Binary(t), rest)
}

func TestTheCommandLinePageHolds(t *testing.T) {
	t.Parallel()
	pagetest.Follow(t, meshtest.Binary(t), filetest.Read(t, project.Path("docs/reference/cli.md")))
}
