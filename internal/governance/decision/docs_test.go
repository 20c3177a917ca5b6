package decision_test

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/project"
)

func TestTheManualsExamples(t *testing.T) {
	var pages []byte
	for _, name := range []string{"docs/guides/governance.md", "docs/reference/usage.md"} {
		page, err := os.ReadFile(project.Path(name))
		require.NoError(t, err)
		pages = append(pages, page...)
	}
	blocks := regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(string(pages), -1)
	require.Len(t, blocks, 4)
	rules, request, answer, usage := blocks[0][1], blocks[1][1], blocks[2][1], blocks[3][1]

	s := newWorld(t, filepath.Join(t.TempDir(), "store.db"), rules).start()
	assert.JSONEq(t, answer, string(s.post("planner", protocol.TypeRequest, []byte(request)).Body))
	_, got := s.local(http.MethodGet, "/v1/usage?by=user", "")
	assert.JSONEq(t, usage, string(got))
}
