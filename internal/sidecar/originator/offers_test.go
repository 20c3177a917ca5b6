package originator

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/memnet"
	"imdp/internal/test/kit/testpeer"
)

// may gives the sidecar a policy in which one originator has the given rules.
func (f *fixture) may(originator string, rules ...protocol.Rule) {
	f.SetPolicy(&protocol.PolicyPart{Originators: []protocol.Permissions{{AppID: originator, Rules: rules}}})
}

func ruleFor(to string, via ...string) protocol.Rule {
	return protocol.Rule{To: to, Via: via, Capabilities: []string{"x"}, ContextTypes: []string{"input"}}
}

// listed returns the peers in the caller's list, each followed by its reason if it is left out.
func (f *fixture) listed(all bool) (peers []string) {
	for _, offer := range f.Capabilities(f.Context(), f.caller, all).Capabilities {
		if offer.LeftOut != nil {
			offer.AppID += ": " + offer.LeftOut.Reason
		}
		peers = append(peers, offer.AppID)
	}
	return peers
}

// changeOffer changes the capability x of a peer that has not been asked yet.
func (f *fixture) changeOffer(peer string, change func(capability testpeer.Object)) {
	offered := testpeer.Manifest(peer, "x")
	change(offered["capabilities"].([]testpeer.Object)[0])
	f.net.Always(peer, protocol.PathCapabilities, memnet.Reply{Status: http.StatusOK, Body: offered})
}

func (f *fixture) queries(peer string) int { return f.net.Tries(peer, protocol.PathCapabilities) }

func TestOffers(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"without rules everything is listed": func(f *fixture) {
			assert.Equal(f, []string{"b", "c"}, f.listed(false))
		},
		"a peer that no rule reaches is not even asked": func(f *fixture) {
			f.may("a", ruleFor("c"))
			assert.Equal(f, []string{"c"}, f.listed(false))
			assert.Equal(f, "c", f.get(f.submit(request(""))).Delegate)
			assert.Zero(f, f.queries("b"))
			assert.Equal(f, []string{"b: no rule of a allows it", "c"}, f.listed(true))
		},
		"only required context types count": func(f *fixture) {
			f.may("a", ruleFor("*"))
			for peer, required := range map[string]bool{"b": true, "c": false} {
				f.changeOffer(peer, func(c testpeer.Object) {
					c["input_context_types"] = []testpeer.Object{{"context_type": "extra", "required": required}}
				})
			}
			assert.Equal(f, []string{"b: no rule of a allows it with the context extra", "c"}, f.listed(true))
		},
		"the tier and the models count": func(f *fixture) {
			f.may("a", ruleFor("*"))
			f.changeOffer("b", func(c testpeer.Object) { c["consent_tier"] = 1 })
			f.changeOffer("c", func(c testpeer.Object) { c["models"] = []string{"large"} })
			assert.Empty(f, f.listed(false))
			want := []string{"b: it needs consent tier 1 and a has 0", "c: a may use none of its models"}
			assert.Equal(f, want, f.listed(true))
		},
		"a task gets what its originator may do via this app": func(f *fixture) {
			f.may("c", ruleFor("*", "*"))
			assert.Empty(f, f.listed(false))
			f.becomeAgent("c")
			assert.Equal(f, []string{"b", "c: c is already in the chain c -> a"}, f.listed(true))
			f.may("c", ruleFor("a"))
			assert.Empty(f, f.listed(false))
			f.may("a")
			assert.Equal(f, []string{"b"}, f.listed(false), "the rules of c are not known any more")
		},
		"what is left out is still put to governance": func(f *fixture) {
			f.may("a")
			f.net.Always(governance, protocol.PathRequest, deny)
			f.is(f.submit(request("b")), protocol.StatusRejected, protocol.CodeGovernanceDenied)
			f.is(f.submit(request("")), protocol.StatusRejected, protocol.CodeGovernanceDenied)
			assert.Zero(f, f.queries("c"), "one known offer is enough for a denial")
			f.net.Always(governance, protocol.PathRequest, allow)
			f.submit(request(""))
			assert.Equal(f, 1, f.atB(protocol.PathDelegate), "the sidecar's rules may be out of date")
		},
		"the other peers are asked to tell a denial from a miss": func(f *fixture) {
			rule := ruleFor("c")
			rule.Capabilities = []string{"*"}
			f.may("a", rule)
			f.changeOffer("c", func(c testpeer.Object) { c["capability_id"] = "y" })
			f.net.Always(governance, protocol.PathRequest, deny)
			f.is(f.submit(request("")), protocol.StatusRejected, protocol.CodeGovernanceDenied)
			misspelt := request("")
			misspelt.CapabilityID = "z"
			d := f.is(f.submit(misspelt), protocol.StatusRejected, protocol.CodeCapabilityNotFound)
			assert.Equal(f, "no peer offers z; on offer: y", d.Error.Message)
		},
		"an allowed peer that is down is the error": func(f *fixture) {
			f.may("a", ruleFor("c"))
			f.net.Always("c", protocol.PathCapabilities, down)
			f.is(f.submit(request("")), protocol.StatusRejected, protocol.CodeCapabilityUnavailable)
			assert.Zero(f, f.queries("b"))
		},
	})
}
