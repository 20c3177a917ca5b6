//go:build integration

package console_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAThreadInABrowser(t *testing.T) {
	s := newSite(t, filepath.Join(t.TempDir(), "store.db"), talkPolicy, epoch)
	s.converse()
	b := newBrowser(t, s.url)
	b.open("?status=INPUT_REQUIRED")
	b.signIn(token)
	b.follow(`tbody a`)
	b.follow(`.turn:nth-child(2) a`)
	assert.Equal(t, 1, b.count(`.turn:nth-child(2)[aria-current]`))
	b.look("thread", "chain?originator=triage&id=second")
	b.look("turns", "")
}
