package discovery

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"

	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/memnet"
	"imdp/internal/test/kit/testpeer"
)

// newFleet makes a network of peers that each offer a capability named after themselves.
func newFleet(size int) (*memnet.Network, []*signedhttp.Party) {
	ids := make([]string, size)
	for i := range ids {
		ids[i] = fmt.Sprintf("app-%04d", i)
	}
	net := memnet.New("a", ids...)
	for _, id := range ids {
		net.Always(id, protocol.PathCapabilities, memnet.Reply{Status: http.StatusOK, Body: testpeer.Manifest(id, id)})
	}
	return net, net.Peers.Peers.All()
}

func TestPeersThatHangDelayOnlyTheFirstList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net, peers := newFleet(4 * fetchSlots)
		f := &fixture{T: t, net: net, store: memnet.NewStore(t, "a")}
		f.restart()
		hanging := peers[:2*fetchSlots]
		for _, peer := range hanging {
			f.answers(peer.AppID, hangs)
		}
		queries := func() (n int) {
			for _, peer := range hanging {
				n += f.queries(peer.AppID)
			}
			return n
		}
		f.catalog.refreshOld(hanging)
		synctest.Wait()
		assert.Equal(t, fetchSlots, queries(), "the others wait for a slot")

		began := time.Now()
		last := peers[len(peers)-1:]
		offers, _ := f.catalog.Find(t.Context(), last, anyOfferOf(last[0].AppID))
		assert.Len(t, offers, 1)
		assert.Zero(t, time.Since(began), "a search of one peer needs no slot")

		for _, wait := range []time.Duration{staleWait, 0, 0, 0} {
			began = time.Now()
			list := f.catalog.All(t.Context(), peers)
			assert.Equal(t, wait, time.Since(began))
			assert.Len(t, list.Unavailable, len(hanging))
			assert.Len(t, list.Capabilities, len(peers)-len(hanging))
			time.Sleep(fetchTimeout / 2)
		}
	})
}

func TestListsDoNotFloodPeersThatAreDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net, peers := newFleet(100)
		f := &fixture{T: t, net: net, store: memnet.NewStore(t, "a")}
		f.restart()
		for _, peer := range peers {
			f.answers(peer.AppID, down)
		}
		f.catalog.All(t.Context(), peers)
		first := f.queries(peers[0].AppID)
		f.catalog.All(t.Context(), peers)
		assert.Equal(t, first, f.queries(peers[0].AppID))
	})
}

// BenchmarkList lists the offers of some of 1,000 peers, first with nothing known and then from the cache.
func BenchmarkList(b *testing.B) {
	net, fleet := newFleet(1000)
	stored := memnet.NewStore(b, "a")
	for _, reachable := range []int{10, len(fleet)} {
		b.Run(fmt.Sprint("first/", reachable), func(b *testing.B) {
			for b.Loop() {
				catalog := New(net.Peers, stored, zerolog.Nop())
				assert.Len(b, catalog.All(b.Context(), fleet[:reachable]).Capabilities, reachable)
				catalog.Close()
			}
		})
		b.Run(fmt.Sprint("cached/", reachable), func(b *testing.B) {
			catalog := New(net.Peers, stored, zerolog.Nop())
			defer catalog.Close()
			catalog.All(b.Context(), fleet[:reachable])
			for b.Loop() {
				catalog.All(b.Context(), fleet[:reachable])
			}
		})
	}
}
