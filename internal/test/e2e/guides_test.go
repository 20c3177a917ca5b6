package e2e

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/pagetest"
	"imdp/internal/test/kit/project"
)

// Package interop follows the rest of the quickstart, and package modelsdks follows the guide to model calls.
func TestTheGuidesHold(t *testing.T) {
	t.Parallel()
	pages := map[string]string{"quickstart": firstPartOfQuickstart(t, project.Path(""))}
	for _, name := range []string{
		"guides/approvals", "guides/budgets", "guides/conversations", "guides/directory", "guides/operators",
		"guides/stopping", "reference/cli",
	} {
		pages[path.Base(name)] = filetest.Read(t, project.Path("docs/"+name+".md"))
	}
	// The commands before this text are make's, which runs this test.
	_, pages["README"], _ = strings.Cut(filetest.Read(t, project.Path("README.md")), "To start a mesh of your own")

	for name, page := range pages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pagetest.Follow(t, meshtest.Binary(t), page)
		})
	}
}

// firstPartOfQuickstart returns the part of the guide that needs no agent besides imdp's own.
func firstPartOfQuickstart(t *testing.T, checkout string) string {
	page := filetest.Read(t, filepath.Join(checkout, "docs/guides/quickstart.md"))
	first, _, found := strings.Cut(page, "## Add an agent")
	require.True(t, found)
	return first
}

// runBlock runs a shell block from a page of the manual in dir, and returns what it prints. The block is chosen by its
// heading and its position under that heading.
func runBlock(t *testing.T, page, heading string, block int, dir string, env ...string) string {
	t.Helper()
	_, section, _ := strings.Cut(filetest.Read(t, project.Path(page)), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1)
	require.Greater(t, len(blocks), block, heading)

	shell := exec.CommandContext(t.Context(), "sh", "-euc", `imdp() { "$BINARY" "$@"; }`+"\n"+blocks[block][1])
	shell.Dir, shell.Env = dir, append(append(os.Environ(), env...), "BINARY="+meshtest.Binary(t))
	out, err := shell.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}
