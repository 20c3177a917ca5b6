package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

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
