package e2e

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/project"
)

func TestEveryTestThatTheDocsCiteExists(t *testing.T) {
	const name = `((?:Test|Benchmark|Fuzz)[A-Z]\w*)`
	checkout := os.DirFS(project.Path("."))
	// find maps each name in the files under root to a file that has it.
	find := func(root, suffix string, pattern *regexp.Regexp) map[string]string {
		found := map[string]string{}
		require.NoError(t, fs.WalkDir(checkout, root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, suffix) {
				return err
			}
			text, err := fs.ReadFile(checkout, path)
			for _, match := range pattern.FindAllSubmatch(text, -1) {
				found[string(match[1])] = path
			}
			return err
		}))
		return found
	}
	defined := find("internal", "_test.go", regexp.MustCompile(`(?m)^func `+name+`\(`))
	cited := find("docs", ".md", regexp.MustCompile(`\b`+name))
	require.NotEmpty(t, cited)
	for test, page := range cited {
		assert.NotEmpty(t, defined[test], "%s cites %s, which does not exist", page, test)
	}
}
