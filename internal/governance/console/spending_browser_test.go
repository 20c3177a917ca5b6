//go:build integration

package console_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSpendingInABrowser(t *testing.T) {
	s := newSite(t, filepath.Join(t.TempDir(), "store.db"), pricedPolicy, epoch)
	s.spendForADay()
	b := newBrowser(t, s.url)
	b.open("")
	b.signIn(token)
	b.look("spending", "budgets")
	b.follow(`.breakdowns [title="Split the chart by model"]`)
	assert.Equal(t, 2, b.count(`.legend .key`))

	s.spend("planner", strings.Repeat("long-name", 7), markup+strings.Repeat("u", 200), "large", 90_000)
	b.look("spending-by-user", "budgets?by=user")
	assert.Contains(t, b.text(), markup)
	assert.Zero(t, b.count(`main img`))
}
