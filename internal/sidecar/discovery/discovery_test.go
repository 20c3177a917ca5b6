package discovery

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/memnet"
	"imdp/internal/test/kit/testpeer"
)

var (
	down  = memnet.Reply{}
	hangs = memnet.Reply{Status: http.StatusOK, Delay: time.Hour}
)

// fixture is a catalog with the peers b and c. At first b offers x, and c offers y.
type fixture struct {
	*testing.T
	net     *memnet.Network
	store   *store.Store
	catalog *Catalog
}

func (f *fixture) restart() {
	f.catalog = New(f.net.Peers, f.store, zerolog.Nop())
	f.Cleanup(f.catalog.Close)
}

func (f *fixture) answers(peer string, reply memnet.Reply) {
	f.net.Always(peer, protocol.PathCapabilities, reply)
}

func (f *fixture) offers(peer string, delay time.Duration, ids ...string) {
	f.answers(peer, memnet.Reply{Status: http.StatusOK, Body: testpeer.Manifest(peer, ids...), Delay: delay})
}

func (f *fixture) queries(peer string) int { return f.net.Tries(peer, protocol.PathCapabilities) }

func anyOfferOf(id string) Wanted {
	anyOffer := func(agentapi.Offer) bool { return true }
	return Wanted{CapabilityID: id, Usable: anyOffer, Listed: anyOffer}
}

// finds checks who offers a capability, and how long the search takes.
func (f *fixture) finds(id string, took time.Duration, peers ...string) {
	f.Helper()
	began := time.Now()
	offers, refusal := f.catalog.Find(f.Context(), f.net.Peers.Peers.All(), anyOfferOf(id))
	assert.Nil(f, refusal)
	var found []string
	for _, offer := range offers {
		found = append(found, offer.AppID)
	}
	assert.Equal(f, peers, found)
	assert.Equal(f, took, time.Since(began))
}

func (f *fixture) misses(id string, code protocol.Code, message string) {
	f.Helper()
	_, refusal := f.catalog.Find(f.Context(), f.net.Peers.Peers.All(), anyOfferOf(id))
	if assert.NotNil(f, refusal) {
		assert.Equal(f, code, refusal.Code)
		assert.Contains(f, refusal.Message, message)
	}
}

var transitions = map[string]func(f *fixture){
	"a manifest is cached for a minute": func(f *fixture) {
		f.finds("x", 0, "b")
		f.offers("c", 0, "x")
		time.Sleep(maxAge)
		f.finds("x", 0, "b")
		assert.Equal(f, 1, f.queries("c"))
		time.Sleep(time.Second)
		f.finds("x", 0, "b", "c")
	},
	"simultaneous searches share one query": func(f *fixture) {
		f.offers("b", time.Second, "x")
		var searches sync.WaitGroup
		for range 10 {
			searches.Go(func() { f.finds("x", time.Second, "b") })
		}
		searches.Wait()
		assert.Equal(f, 1, f.queries("b"))
	},
	"a miss asks again, but not without pause": func(f *fixture) {
		f.misses("z", protocol.CodeCapabilityNotFound, "no peer offers z; on offer: x, y")
		f.offers("c", 0, "z")
		f.misses("z", protocol.CodeCapabilityNotFound, "")
		time.Sleep(2 * missInterval)
		f.finds("z", 0, "c")
		assert.Equal(f, 2, f.queries("c"))
	},
	"an invalidated manifest is fetched first": func(f *fixture) {
		f.finds("x", 0, "b")
		f.offers("c", 0, "x")
		f.catalog.Invalidate("c")
		f.finds("x", 0, "b", "c")
		assert.Equal(f, 1, f.queries("b"))
	},
	"a peer that hangs is waited for once, briefly": func(f *fixture) {
		f.answers("c", hangs)
		f.finds("x", slowPeerWait, "b")
		f.finds("x", 0, "b")
		time.Sleep(2 * maxAge)
		f.finds("x", 0, "b")
	},
	"a slow peer is waited for if no other offer is usable": func(f *fixture) {
		f.offers("c", 3*time.Second, "x")
		onlyC := func(o agentapi.Offer) bool { return o.AppID == "c" }
		offers, _ := f.catalog.Find(f.Context(), f.net.Peers.Peers.All(), Wanted{CapabilityID: "x", Usable: onlyC})
		assert.Len(f, offers, 2)
	},
	"an old manifest is used if its peer hangs": func(f *fixture) {
		f.finds("x", 0, "b")
		f.answers("b", hangs)
		time.Sleep(2 * maxAge)
		f.finds("x", staleWait, "b")
	},
	"a peer that comes up becomes a candidate": func(f *fixture) {
		f.answers("c", down)
		f.finds("x", 0, "b")
		f.offers("c", time.Millisecond, "x")
		time.Sleep(retryAge + time.Second)
		f.finds("x", 0, "b")
		time.Sleep(time.Second)
		f.finds("x", 0, "b", "c")
	},
	"the last manifest survives an outage and a restart": func(f *fixture) {
		f.finds("x", 0, "b")
		f.answers("b", down)
		time.Sleep(2 * maxAge)
		f.finds("x", 0, "b")
		f.restart()
		f.finds("x", 0, "b")
	},
	"a miss names a peer that is down": func(f *fixture) {
		f.answers("b", down)
		f.misses("x", protocol.CodeCapabilityUnavailable, "connection refused")
	},
	"a miss names a wrong key": func(f *fixture) {
		f.answers("b", memnet.Reply{Status: http.StatusUnauthorized, Unsigned: true})
		f.misses("x", protocol.CodeAuthenticationFailed, "401")
	},
	"a miss names a capability that cannot be used": func(f *fixture) {
		f.offers("b", 0, "x", "x")
		f.misses("x", protocol.CodeCapabilityUnavailable, "twice")
	},
	"a panic fails only its own fetch": func(f *fixture) {
		f.net.On("c", protocol.PathCapabilities, func([]byte) memnet.Reply { panic("a bug") })
		f.finds("x", 0, "b")
		f.misses("y", protocol.CodeCapabilityUnavailable, "see the log")
	},
	"a peer that moves is asked at once, even if it hung before": func(f *fixture) {
		f.offers("b", time.Hour, "x")
		f.finds("y", slowPeerWait, "c")
		f.answers("new-b", memnet.Reply{Status: http.StatusOK, Body: testpeer.Manifest("b", "y")})
		peers := f.net.Peers.Peers
		moved := *peers.Find("b")
		moved.URL = "memnet://new-b"
		peers.Replace(&moved, peers.Find("c"))
		f.finds("y", 0, "b", "c")
		time.Sleep(2 * fetchTimeout)
		assert.NoError(f, f.catalog.entry(&moved).err, "the fetch from the old address must not count")
	},
	"a peer that has left is forgotten": func(f *fixture) {
		f.finds("x", 0, "b")
		f.net.Peers.Peers.Replace(f.net.Peers.Peers.Find("c"))
		f.misses("x", protocol.CodeCapabilityNotFound, "on offer: y")
		time.Sleep(maxAge + time.Second)
		synctest.Wait()
		assert.Len(f, f.catalog.entries, 1)
		for peer, kept := range map[string]bool{"b": false, "c": true} {
			stored, err := f.store.Manifest(f.Context(), peer)
			assert.NoError(f, err)
			assert.Equal(f, kept, stored != nil, peer)
		}
	},
	"a large manifest is refused once memory is used up, and a small one is not": func(f *fixture) {
		f.catalog.maxMemory = 0
		large := testpeer.Manifest("c", "y")
		large["padding"] = strings.Repeat("x", smallManifest)
		f.answers("c", memnet.Reply{Status: http.StatusOK, Body: large})
		f.finds("x", 0, "b")
		f.misses("y", protocol.CodeCapabilityUnavailable, "the manifests of all peers may take only")
	},
	"the list of all names the peers that it lacks": func(f *fixture) {
		f.answers("c", down)
		all := f.catalog.All(f.Context(), f.net.Peers.Peers.All())
		assert.Len(f, all.Capabilities, 1)
		assert.Equal(f, "c", all.Unavailable[0].AppID)
		f.offers("c", 0, "y")
		all = f.catalog.All(f.Context(), f.net.Peers.Peers.All())
		assert.Len(f, all.Capabilities, 2)
		assert.Empty(f, all.Unavailable)
	},
}

func TestCatalog(t *testing.T) {
	for name, test := range transitions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				f := &fixture{T: t, net: memnet.New("a", "b", "c"), store: memnet.NewStore(t, "a")}
				f.offers("b", 0, "x")
				f.offers("c", 0, "y")
				f.restart()
				test(f)
			})
		})
	}
}
