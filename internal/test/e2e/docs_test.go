package e2e

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/project"
)

var (
	markdownFence   = regexp.MustCompile("(?ms)^```.*?^```$")
	markdownCode    = regexp.MustCompile("`[^`]*`")
	markdownLink    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor     = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func TestEveryLinkResolvesAndEveryPageIsInTheIndex(t *testing.T) {
	const index = "docs/README.md"
	pages := []string{"README.md", "CHANGELOG.md"}
	err := fs.WalkDir(os.DirFS(project.Path(".")), "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			pages = append(pages, name)
		}
		return err
	})
	require.NoError(t, err)

	indexed := map[string]bool{index: true, "README.md": true}
	for _, page := range pages {
		for _, link := range relativeLinks(t, page) {
			name, anchor, _ := strings.Cut(link, "#")
			target := page
			if name != "" {
				target = path.Join(path.Dir(page), name)
			}
			if page == index {
				indexed[target] = true
			}
			_, err := os.Stat(project.Path(target))
			if assert.NoError(t, err, "%s links to %s", page, link) && anchor != "" {
				assert.Contains(t, anchorsOf(t, target), anchor, "%s links to %s", page, link)
			}
		}
	}
	for _, page := range pages {
		assert.True(t, indexed[page], "%s does not link to %s", index, page)
	}
}

// withoutCodeBlocks reads a page and removes its code blocks, in which # and ]( have no special meaning.
func withoutCodeBlocks(t *testing.T, page string) string {
	return markdownFence.ReplaceAllString(filetest.Read(t, project.Path(page)), "")
}

func relativeLinks(t *testing.T, page string) (links []string) {
	prose := markdownCode.ReplaceAllString(withoutCodeBlocks(t, page), "")
	for _, match := range markdownLink.FindAllStringSubmatch(prose, -1) {
		if !strings.Contains(match[1], "://") {
			links = append(links, match[1])
		}
	}
	return links
}

// anchorsOf returns the anchors that GitHub makes from the headings of a page.
func anchorsOf(t *testing.T, page string) (anchors []string) {
	for _, match := range markdownHeading.FindAllStringSubmatch(withoutCodeBlocks(t, page), -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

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
