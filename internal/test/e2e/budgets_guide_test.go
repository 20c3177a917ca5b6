package e2e

import (
	"testing"

	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/pagetest"
	"imdp/internal/test/kit/project"
)

func TestTheBudgetsGuideHolds(t *testing.T) {
	t.Parallel()
	pagetest.Follow(t, meshtest.Binary(t), filetest.Read(t, project.Path("docs/guides/budgets.md")))
}
