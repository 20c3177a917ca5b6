package signing

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/protocol"
)

func grantedWork() *protocol.Request {
	return &protocol.Request{
		DelegationID: "d", AppID: "a", Delegate: "b", CapabilityID: "work", ContextTypes: []string{"x", "y"},
		ContextSHA256: "c0", InputsSHA256: "10", Facts: `{"n":1}`, MaxTokens: new(int64(5)), Models: []string{"m"},
	}
}

func TestAGrantOpensOnlyForItsOwnWork(t *testing.T) {
	key := Key("the delegate's key")
	grant := &protocol.Grant{IssuedAt: 1, TimeoutSeconds: 2, Governance: protocol.Governance{Models: []string{"m"}}}
	sealed := key.SealGrant(grant, grantedWork())
	reordered := grantedWork()
	reordered.ContextTypes = []string{"y", "x"}
	assert.Equal(t, grant, key.OpenGrant(sealed, reordered))
	assert.Nil(t, Key("another key").OpenGrant(sealed, grantedWork()))

	for name, change := range map[string]func(*protocol.Request){
		"id":            func(r *protocol.Request) { r.DelegationID = "e" },
		"originator":    func(r *protocol.Request) { r.AppID = "c" },
		"delegate":      func(r *protocol.Request) { r.Delegate = "c" },
		"capability":    func(r *protocol.Request) { r.CapabilityID = "other" },
		"context types": func(r *protocol.Request) { r.ContextTypes = []string{"x"} },
		"context":       func(r *protocol.Request) { r.ContextSHA256 = "c1" },
		"inputs":        func(r *protocol.Request) { r.InputsSHA256 = "11" },
		"facts":         func(r *protocol.Request) { r.Facts = `{"n":2}` },
		"tokens":        func(r *protocol.Request) { r.MaxTokens = nil },
		"models":        func(r *protocol.Request) { r.Models = nil },
		"consent":       func(r *protocol.Request) { r.ConsentTier = 1 },
		"turn":          func(r *protocol.Request) { r.Continues = "earlier" },
		"conversation":  func(r *protocol.Request) { r.ConversationID = "first" },
	} {
		work := grantedWork()
		change(work)
		assert.Nil(t, key.OpenGrant(sealed, work), name)
	}
}

func FuzzOpenGrant(f *testing.F) {
	key := Key("the delegate's key")
	grant := &protocol.Grant{IssuedAt: 1, Governance: protocol.Governance{Models: []string{}}}
	sealed := key.SealGrant(grant, grantedWork())
	for _, seed := range []string{sealed, "", ".", sealed[1:], sealed[:len(sealed)-1], "e30." + sealed[len(sealed)-64:]} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if opened := key.OpenGrant(text, grantedWork()); opened != nil {
			assert.Equal(t, grant, opened)
		}
	})
}
