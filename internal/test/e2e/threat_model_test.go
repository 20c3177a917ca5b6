package e2e

import (
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/project"
)

func TestTheThreatModelNamesTestsThatExist(t *testing.T) {
	t.Parallel()
	var sources strings.Builder
	require.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			sources.WriteString(filetest.Read(t, path))
		}
		return err
	}))
	names := regexp.MustCompile(`\bTest[A-Z]\w+`).
		FindAllString(filetest.Read(t, project.Path("docs/internals/threat-model.md")), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.True(t, strings.Contains(sources.String(), "\nfunc "+name+"("), "there is no %s", name)
	}
}
