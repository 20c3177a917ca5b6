// Package memnet plays a sidecar's peers and governance in memory. It opens no sockets, so it works under the fake
// clock of testing/synctest, with the real signing and the real clients.
package memnet

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/platform/signedhttp"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
	"imdp/internal/sidecar/govclient"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
)

const key = "key-for-tests-only-0123456789-memnet"

// Reply says how a party answers one request.
type Reply struct {
	// Status zero means that the connection is refused, and the request does not arrive.
	Status int
	// Body is encoded as JSON.
	Body       any
	Unsigned   bool
	RetryAfter int
	// Connect is how long the request takes to arrive, and Delay is how long the answer takes after that.
	Connect, Delay time.Duration
}

// Network is the other parties of one sidecar. They answer 200 with no body until On says otherwise.
type Network struct {
	Peers      *peerclient.Client
	Governance *govclient.Client

	mu       sync.Mutex
	scripts  map[route]func(body []byte) Reply
	tries    map[route]int
	received map[route][][]byte
}

type route struct{ party, path string }

// New makes the network of the app self, with governance and the given peers.
func New(self string, peerIDs ...string) *Network {
	n := &Network{scripts: map[route]func([]byte) Reply{}, tries: map[route]int{}, received: map[route][][]byte{}}
	signed := &signedhttp.Client{Self: self, Transport: n, MaxAnswer: 16 << 20}
	n.Peers = &peerclient.Client{Signed: signed, Peers: directory(peerIDs...)}
	n.Governance = govclient.New(signed, directory(protocol.GovernanceID))
	return n
}

func directory(appIDs ...string) *signedhttp.Directory {
	var parties []*signedhttp.Party
	for _, id := range appIDs {
		parties = append(parties, signedhttp.NewParty(id, "memnet://"+id, []string{key}))
	}
	all := &signedhttp.Directory{}
	all.Replace(parties...)
	return all
}

// On sets how a party answers requests for a path. The script may be called concurrently.
func (n *Network) On(party, path string, script func(body []byte) Reply) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.scripts[route{party, path}] = script
}

// Always makes a party give the same reply to every request for a path.
func (n *Network) Always(party, path string, reply Reply) {
	n.On(party, path, func([]byte) Reply { return reply })
}

// Tries counts the requests for a party's path, including those that did not arrive.
func (n *Network) Tries(party, path string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.tries[route{party, path}]
}

// Received returns the bodies of the requests that arrived at a party's path.
func (n *Network) Received(party, path string) [][]byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.received[route{party, path}]
}

// RoundTrip answers a request as its party's script says.
func (n *Network) RoundTrip(r *http.Request) (*http.Response, error) {
	at := route{r.URL.Host, r.URL.Path}
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	n.mu.Lock()
	n.tries[at]++
	script := n.scripts[at]
	n.mu.Unlock()
	reply := Reply{Status: http.StatusOK}
	if script != nil {
		reply = script(body)
	}
	if err := sleep(r.Context(), reply.Connect); err != nil {
		return nil, err
	}
	if reply.Status == 0 {
		return nil, errors.New("connection refused")
	}
	n.mu.Lock()
	n.received[at] = append(n.received[at], body)
	n.mu.Unlock()
	if trace := httptrace.ContextClientTrace(r.Context()); trace != nil && trace.WroteRequest != nil {
		trace.WroteRequest(httptrace.WroteRequestInfo{})
	}
	if err := sleep(r.Context(), reply.Delay); err != nil {
		return nil, err
	}
	return reply.response(r)
}

func (reply Reply) response(r *http.Request) (*http.Response, error) {
	w := &httptest.ResponseRecorder{Code: reply.Status, Body: &bytes.Buffer{}}
	if reply.Body != nil {
		w.Body.Write(protocol.Marshal(reply.Body))
	}
	if reply.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(reply.RetryAfter))
	}
	signature, err := signing.ParseSignature(r.Header.Get(signing.HeaderSignature))
	if !reply.Unsigned {
		answer := signing.Key(key).SignAnswer(signature, reply.Status, w.Body.Bytes())
		w.Header().Set(signing.HeaderSignature, answer.Header())
	}
	return w.Result(), err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

// NewStore opens an empty SQLite store for the app self, and closes it when the test ends.
func NewStore(t testing.TB, self string) *store.Store {
	opts := sqldb.Options{Source: filepath.Join(t.TempDir(), "store.db"), Owner: self, Lease: time.Minute}
	require.NoError(t, os.WriteFile(opts.Source, emptyStore(t, opts), 0o600))
	s, err := store.Open(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

// emptyStores holds the bytes of a migrated store for each owner. Copying them is much faster than migrating.
var emptyStores sync.Map

func emptyStore(t testing.TB, opts sqldb.Options) []byte {
	if file, ok := emptyStores.Load(opts.Owner); ok {
		return file.([]byte)
	}
	s, err := store.Open(t.Context(), opts)
	require.NoError(t, err)
	s.Close()
	file, err := os.ReadFile(opts.Source)
	require.NoError(t, err)
	emptyStores.Store(opts.Owner, file)
	return file
}
