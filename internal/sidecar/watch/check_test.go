package watch

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestABadEntryIsReportedAndBlocksNoOther(t *testing.T) {
	private := meshtest.Identity("b", 1).Reveal()
	for problem, change := range map[string]func(*protocol.DirectoryApp){
		"is not a valid app id":           func(b *protocol.DirectoryApp) { b.AppID = "b\n" },
		"governance: is not a valid":      func(b *protocol.DirectoryApp) { b.AppID = protocol.GovernanceID },
		"twin: is listed more than once":  func(b *protocol.DirectoryApp) { b.AppID = "twin" },
		"b: one of its public keys":       func(b *protocol.DirectoryApp) { b.PublicKeys = []string{private} },
		"b: has the same public key as a": func(b *protocol.DirectoryApp) { b.PublicKeys = entry("a").PublicKeys },
		"b: has more than 4":              func(b *protocol.DirectoryApp) { b.PublicKeys = make([]string, 5) },
		"b: its url would send plain":     func(b *protocol.DirectoryApp) { b.URL = "http://b" },
		"b: its url must be a URL":        func(b *protocol.DirectoryApp) { b.URL = "" },
		"b: its url must have no query":   func(b *protocol.DirectoryApp) { b.URL += "?x" },
		"a: peers sign for":               func(b *protocol.DirectoryApp) { b.AppID = "a" },
		"refuse its callback": func(b *protocol.DirectoryApp) {
			b.AppID = "a"
			b.PublicKeys = entry("a").PublicKeys
		},
	} {
		bad := entry("b")
		change(&bad)
		usable, problems := check([]protocol.DirectoryApp{bad, entry("c"), {AppID: "twin"}}, configOfA())
		assert.Len(t, usable, 1, problem)
		assert.Contains(t, usable, "c")
		if assert.Len(t, problems, 1, problem) {
			assert.Contains(t, problems[0], problem)
			assert.NotContains(t, problems[0], private)
		}
	}
}

func TestPlainTextFollowsTheSidecarsOwnSetting(t *testing.T) {
	c, b := configOfA(), entry("b")
	c.AllowPlaintext = true
	b.URL = "http://b/"
	usable, problems := check([]protocol.DirectoryApp{entry("a"), b}, c)
	assert.Empty(t, problems)
	assert.Equal(t, "http://b", usable["b"].URL)
}

func FuzzCheck(f *testing.F) {
	f.Add(protocol.Marshal(listing(1, "a", "b", "c")))
	f.Add([]byte(`{"apps":[{"app_id":"a","public_keys":[""]},{"app_id":"b","url":"http://b","public_keys":["x"]}]}`))
	f.Fuzz(func(t *testing.T, document []byte) {
		var directory protocol.Directory
		if protocol.Unmarshal(document, &directory) != nil {
			return
		}
		c := configOfA()
		usable, problems := check(directory.Apps, c)
		for _, party := range merge(c, usable, nil) {
			assert.True(t, protocol.ValidName(party.AppID) && party.AppID != c.AppID)
			assert.NoError(t, config.CheckPartyURL(party.URL, false))
		}
		assert.NotContains(t, strings.Join(problems, ""), "\n")
	})
}
