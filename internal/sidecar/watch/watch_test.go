package watch

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/config"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
	"imdp/internal/protocol/signing"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/memnet"
	"imdp/internal/test/kit/meshtest"
)

const governanceKey = "key-for-tests-only-0123456789-governance"

// reply is how governance answers one watch. Status zero means a broken connection.
type reply struct {
	status   int
	answer   protocol.WatchAnswer
	unsigned bool
	delay    time.Duration
}

// script plays governance.
type script func(protocol.Watch) reply

func down(protocol.Watch) reply { return reply{} }

// serving answers as governance does, with the given directory and orders.
func serving(directory *protocol.Directory, stops ...protocol.Stop) script {
	return func(w protocol.Watch) reply {
		r := reply{status: http.StatusOK}
		switch {
		case directory != nil && w.WantsDirectory && directory.Replaces(w.DirectoryStoreID, w.DirectoryVersion):
			r.answer.Directory = directory
		case len(stops) > 0 && stops[len(stops)-1].Seq > w.StopsAfter:
			r.answer.Stops = stops
		case !w.NoWait:
			r.delay = protocol.WatchHold
		}
		return r
	}
}

func entry(appID string) protocol.DirectoryApp {
	return protocol.DirectoryApp{
		AppID: appID, URL: "https://" + appID, PublicKeys: []string{meshtest.Identity(appID, 1).Public().String()},
	}
}

func listing(version int64, appIDs ...string) *protocol.Directory {
	d := &protocol.Directory{Version: version, StoreID: "store"}
	for _, id := range appIDs {
		d.Apps = append(d.Apps, entry(id))
	}
	return d
}

func configOfA() *config.Sidecar {
	return &config.Sidecar{
		Common: config.Common{Identity: []identity.Private{meshtest.Identity("a", 1)}},
		AppID:  "a", PublicURL: "https://a",
		Governance: config.Endpoint{URL: "https://governance", Keys: []config.Secret{governanceKey}},
	}
}

// fixture is the watch of the app a, on a real store and a fake clock.
type fixture struct {
	*testing.T
	*Service
	store             *store.Store
	config            *config.Sidecar
	peers, governance *signedhttp.Directory

	mu      sync.Mutex
	script  script
	changed chan struct{}
	hosts   []string
	stops   []protocol.Stop
	dropped []string
	policy  *protocol.PolicyPart
	// fault is the error of ApplyStops and DropApps.
	fault error
	log   strings.Builder
}

func (f *fixture) locked(fn func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fn()
}

func (f *fixture) Write(line []byte) (n int, err error) {
	f.locked(func() { n, err = f.log.Write(line) })
	return n, err
}

// RoundTrip answers by the script. A watch that is being held is judged again when the script changes.
func (f *fixture) RoundTrip(request *http.Request) (*http.Response, error) {
	var w protocol.Watch
	body, _ := io.ReadAll(request.Body)
	assert.Nil(f, protocol.First(protocol.Unmarshal(body, &w), w.Validate()))
	f.locked(func() { f.hosts = append(f.hosts, request.Host) })
	var r reply
	for waiting := true; waiting; {
		var changed chan struct{}
		f.locked(func() { r, changed = f.script(w), f.changed })
		select {
		case <-request.Context().Done():
			return nil, request.Context().Err()
		case <-changed:
		case <-time.After(r.delay):
			waiting = false
		}
	}
	if r.status == 0 {
		return nil, errors.New("connection refused")
	}
	recorder, answer := httptest.NewRecorder(), protocol.Marshal(r.answer)
	signature, err := signing.ParseSignature(request.Header.Get(signing.HeaderSignature))
	if !r.unsigned {
		signed := f.governance.Find(protocol.GovernanceID).Keys[0].SignAnswer(signature, r.status, answer)
		recorder.Header().Set(signing.HeaderSignature, signed.Header())
	}
	recorder.WriteHeader(r.status)
	recorder.Body.Write(answer)
	return recorder.Result(), err
}

func (f *fixture) play(s script) {
	f.locked(func() {
		close(f.changed)
		f.script, f.changed = s, make(chan struct{})
	})
	synctest.Wait()
}

// start starts a new process on the same store, in place of the last one.
func (f *fixture) start(s script) {
	if f.Service != nil {
		f.Close()
	}
	f.play(s)
	f.peers, f.governance = &signedhttp.Directory{}, &signedhttp.Directory{}
	var err error
	f.Service, err = Open(f.Context(), Options{
		Transport: f, Store: f.store, Peers: f.peers, Governance: f.governance, Log: zerolog.New(f),
		ApplyStops: func(_ context.Context, stops []protocol.Stop) (err error) {
			f.locked(func() { f.stops, err = append(f.stops, stops...), f.fault })
			return err
		},
		SetPolicy: func(part *protocol.PolicyPart) { f.locked(func() { f.policy = part }) },
		DropApps: func(_ context.Context, appIDs []string) (err error) {
			f.locked(func() { f.dropped, err = append(f.dropped, appIDs...), f.fault })
			return err
		},
	})
	require.NoError(f, err)
	f.Cleanup(f.Close)
	f.Configure(f.config)
	f.Start()
	synctest.Wait()
}

func (f *fixture) reload(change func(*config.Sidecar)) {
	f.config = new(*f.config)
	change(f.config)
	f.Configure(f.config)
	synctest.Wait()
}

// pass lets time pass, and returns how many watches were sent in it.
func (f *fixture) pass(d time.Duration) (watches int) {
	f.locked(func() { watches = -len(f.hosts) })
	time.Sleep(d)
	synctest.Wait()
	f.locked(func() { watches += len(f.hosts) })
	return watches
}

func (f *fixture) peerIDs() (ids []string) {
	for _, peer := range f.peers.All() {
		ids = append(ids, peer.AppID)
	}
	return ids
}

func runAll(t *testing.T, tests map[string]func(*fixture)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				test(&fixture{T: t, store: memnet.NewStore(t, "a"), config: configOfA(), changed: make(chan struct{})})
			})
		})
	}
}

func TestTheLoop(t *testing.T) {
	order := protocol.Stop{Seq: 7, Originator: "a", DelegationID: "del-1"}
	runAll(t, map[string]func(*fixture){
		"an idle watch is sent once in each hold": func(f *fixture) {
			f.start(serving(listing(1, "a")))
			assert.Equal(f, agentapi.WatchUp, f.Status().State)
			assert.Equal(f, 3, f.pass(3*protocol.WatchHold))
			assert.Equal(f, 3*protocol.WatchHold, f.WatchedFor())
		},
		"an order arrives within a second of governance being back": func(f *fixture) {
			f.start(down)
			assert.Less(f, f.pass(time.Minute), 200)
			assert.Zero(f, f.WatchedFor())
			assert.Contains(f, f.Status().LastError, "connection refused")
			assert.Equal(f, 1, strings.Count(f.log.String(), "the watch is down"))
			assert.Nil(f, f.governance.Find(protocol.GovernanceID).LastContact())
			f.play(serving(nil, order))
			f.pass(time.Second)
			assert.Equal(f, []protocol.Stop{order}, f.stops)
		},
		"an order that fails is given again": func(f *fixture) {
			f.fault = errors.New("the disk is full")
			f.start(serving(nil, order))
			assert.Equal(f, agentapi.WatchDown, f.Status().State)
			f.locked(func() { f.fault = nil })
			f.pass(time.Minute)
			assert.Len(f, f.stops, 2)
		},
		"answers that come at once do not make it spin": func(f *fixture) {
			answers := []protocol.WatchAnswer{{}, {Stops: []protocol.Stop{order}}, {Directory: listing(1)}}
			for _, answer := range answers {
				f.start(func(protocol.Watch) reply { return reply{status: http.StatusOK, answer: answer} })
				assert.LessOrEqual(f, f.pass(10*time.Second), 21)
			}
		},
		"a proxy that cuts long requests is no outage": func(f *fixture) {
			f.start(func(w protocol.Watch) reply {
				if w.NoWait {
					return reply{status: http.StatusOK}
				}
				return reply{status: http.StatusGatewayTimeout, unsigned: true, delay: 5 * time.Second}
			})
			began := f.Status()
			assert.Equal(f, 24, f.pass(time.Minute))
			assert.Equal(f, began, f.Status())
			assert.Empty(f, f.log.String())
		},
		"a connection that has died is given up": func(f *fixture) {
			f.start(serving(nil))
			f.play(func(protocol.Watch) reply { return reply{delay: time.Hour} })
			assert.Equal(f, 1, f.pass(protocol.WatchHold+10*time.Second))
			f.pass(10 * time.Second)
			assert.Equal(f, agentapi.WatchDown, f.Status().State)
		},
		"a governance server without the route is asked seldom, and logged once": func(f *fixture) {
			f.start(func(protocol.Watch) reply { return reply{status: http.StatusNotFound, unsigned: true} })
			assert.LessOrEqual(f, f.pass(time.Minute), 30)
			assert.Equal(f, agentapi.WatchUnsupported, f.Status().State)
			assert.Equal(f, 1, strings.Count(f.log.String(), "\n"))
			assert.Zero(f, f.WatchedFor())
			assert.False(f, f.governance.Find(protocol.GovernanceID).Down())
		},
		"the rules outlive an outage, but not a governance server without the route": func(f *fixture) {
			part := &protocol.PolicyPart{Digest: "rules-1"}
			f.start(func(protocol.Watch) reply {
				return reply{status: http.StatusOK, answer: protocol.WatchAnswer{Policy: part}}
			})
			f.pass(time.Second)
			f.start(down)
			require.NotNil(f, f.policy)
			f.play(func(protocol.Watch) reply { return reply{status: http.StatusNotFound, unsigned: true} })
			f.pass(2 * time.Second)
			assert.Nil(f, f.policy)
			f.start(down)
			assert.Nil(f, f.policy, "the stored rules are gone too")
		},
		"only a reload that changes governance restarts the watch": func(f *fixture) {
			f.start(serving(nil))
			sent := len(f.hosts)
			f.reload(func(*config.Sidecar) {})
			assert.Len(f, f.hosts, sent)
			f.reload(func(c *config.Sidecar) { c.Governance.URL = "https://moved" })
			assert.Equal(f, []string{"moved", "moved"}, f.hosts[sent:])
		},
	})
}

func TestTheDirectory(t *testing.T) {
	const newKey = "key-for-tests-only-0123456789-new"
	governanceKeys := func(keys ...config.Secret) func(*config.Sidecar) {
		return func(c *config.Sidecar) { c.Governance.Keys = keys }
	}
	runAll(t, map[string]func(*fixture){
		"a caller waits for the first one, but not for long": func(f *fixture) {
			f.start(down)
			assert.True(f, f.AwaitDirectory(f.Context()).Retryable)
			f.play(serving(listing(1, "a", "b")))
			assert.Nil(f, f.AwaitDirectory(f.Context()))
			assert.Equal(f, []string{"b"}, f.peerIDs())
		},
		"it is stored, and an older or unsigned one is not applied": func(f *fixture) {
			f.start(serving(listing(5, "a", "b")))
			for _, r := range []reply{
				{status: http.StatusOK, answer: protocol.WatchAnswer{Directory: listing(4, "a", "c")}},
				{status: http.StatusOK, answer: protocol.WatchAnswer{Directory: listing(6, "a", "c")}, unsigned: true},
			} {
				f.start(func(protocol.Watch) reply { return r })
				assert.Equal(f, []string{"b"}, f.peerIDs())
				assert.Regexp(f, "not applied|not signed", f.Status().LastError)
				assert.Nil(f, f.AwaitDirectory(f.Context()))
			}
		},
		"one from a new store replaces it, whatever its version": func(f *fixture) {
			f.start(serving(listing(5, "a", "b")))
			other := listing(1, "a", "c")
			other.StoreID = "another"
			f.play(serving(other))
			f.start(down)
			assert.Equal(f, []string{"c"}, f.peerIDs())
		},
		"it outlives a rotation of governance's key": func(f *fixture) {
			f.start(serving(listing(5, "a", "b")))
			f.play(down)
			f.reload(governanceKeys(newKey, governanceKey))
			f.reload(governanceKeys(newKey))
			f.start(down)
			assert.Equal(f, []string{"b"}, f.peerIDs())
		},
		"it is set aside when governance's key is replaced": func(f *fixture) {
			f.start(serving(listing(1<<60, "a", "forged")))
			f.play(down)
			f.reload(governanceKeys(newKey))
			assert.Empty(f, f.peerIDs())
			f.start(serving(listing(5, "a", "b")))
			assert.Contains(f, f.dropped, "forged")
			f.start(down)
			assert.Equal(f, []string{"b"}, f.peerIDs())
		},
		"the work of an app that left ends before the directory is stored": func(f *fixture) {
			f.start(serving(listing(5, "a", "b", "c")))
			f.locked(func() { f.fault = errors.New("the disk is full") })
			f.play(serving(listing(6, "a", "c")))
			f.locked(func() { f.fault, f.dropped = nil, nil })
			f.start(serving(listing(6, "a", "c")))
			assert.Contains(f, f.dropped, "b")
			assert.NotContains(f, f.dropped, "c")
			assert.Equal(f, []string{"c"}, f.peerIDs())
		},
		"an entry in peers gives the URL and the key that signs": func(f *fixture) {
			f.config.Peers = []config.Peer{
				{AppID: "b", Endpoint: config.Endpoint{URL: "https://near", Keys: []config.Secret{newKey}}},
			}
			f.start(serving(listing(5, "a", "b", "c")))
			b := f.peers.Find("b")
			assert.Equal(f, "https://near", b.URL)
			require.Len(f, b.Keys, 2)
			assert.Nil(f, b.SigningKey().From)
			assert.True(f, f.peers.Find("c").FromDirectory)
		},
		"a sidecar asks for one when it gains an identity": func(f *fixture) {
			f.config.Identity = nil
			f.start(serving(listing(5, "a", "b")))
			assert.Empty(f, f.peerIDs())
			assert.Nil(f, f.AwaitDirectory(f.Context()))
			f.reload(func(c *config.Sidecar) { c.Identity = configOfA().Identity })
			assert.Equal(f, []string{"b"}, f.peerIDs())
		},
	})
}
