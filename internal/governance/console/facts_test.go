package console_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func TestFactsAreShownAsText(t *testing.T) {
	s := newSite(t, filepath.Join(t.TempDir(), "store.db"), testPolicy, epoch)
	r := request("a", "del-1", "b", "work", "u-1")
	var fault *protocol.Error
	r.Facts, fault = protocol.ParseFacts(protocol.Raw(`{"amount": 19.90, "note": "<b>é\u202e009\u200b\u0085\n"}`))
	require.Nil(t, fault)
	s.ask(r)

	const address = "/console/chain?originator=a&id=del-1"
	assert.Contains(t, s.page(address), `&#34;&lt;b&gt;é\u202e009\u200b\u0085\n&#34;`)
	assert.Contains(t, s.text(address), "19.9")
	_, err := s.service.EraseUser(t.Context(), "local", "u-1", "")
	require.NoError(t, err)
	assert.Contains(t, s.text(address), "Facts Erased with the user")
}
