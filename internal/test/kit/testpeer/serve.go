package testpeer

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/test/kit/meshtest"
)

// Peer sends signed requests and serves them. It uses the keys that meshtest.Key returns.
type Peer struct {
	ID, URL string
	// Transport carries what the peer sends. A test may wrap it before the first call.
	Transport http.RoundTripper

	t testing.TB
	*state
}

type state struct {
	mu       sync.Mutex
	scripts  map[string]func(Message) Reply
	received []Message
}

// Reply is how the peer answers. Body is as for Peer.Message.
type Reply struct {
	Status   int
	Body     any
	Header   http.Header
	Unsigned bool
}

// New starts a peer that offers the given capabilities, each from `input` to `output`.
// Until On says otherwise it answers a DELEGATE with 202, sends no result, has no route for WATCH, and answers the
// rest with 200.
func New(t testing.TB, id string, capabilityIDs ...string) *Peer {
	transport := &http.Transport{}
	p := &Peer{ID: id, Transport: transport, t: t, state: &state{scripts: map[string]func(Message) Reply{}}}
	p.Always(Query, Reply{Status: http.StatusOK, Body: Manifest(id, capabilityIDs...)})
	p.Always(Delegate, Reply{Status: http.StatusAccepted})
	p.Always(Watch, Reply{Status: http.StatusNotFound, Unsigned: true})
	server := httptest.NewServer(http.HandlerFunc(p.serve))
	p.URL = server.URL
	t.Cleanup(server.Close)
	t.Cleanup(transport.CloseIdleConnections)
	return p
}

// In returns the same peer, but its methods report failures to the given subtest.
func (p *Peer) In(t testing.TB) *Peer {
	bound := *p
	bound.t = t
	return &bound
}

// App makes the peer a member of a mesh.
func (p *Peer) App() meshtest.App { return meshtest.App{ID: p.ID, URL: p.URL} }

// On scripts the answers to one kind of request. The script runs on the server's goroutines.
func (p *Peer) On(kind string, script func(Message) Reply) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scripts[kind] = script
}

// Always gives one answer to every request of a kind.
func (p *Peer) Always(kind string, reply Reply) { p.On(kind, func(Message) Reply { return reply }) }

// Received lists, oldest first, the requests of a kind with the given X-IMDP-Request-Id, or with any if id is "".
func (p *Peer) Received(kind, id string) []Message {
	p.mu.Lock()
	defer p.mu.Unlock()
	var found []Message
	for _, m := range p.received {
		if m.Kind == kind && (id == "" || m.RequestID == id) {
			found = append(found, m)
		}
	}
	return found
}

// Await waits for the first request that Received would list.
func (p *Peer) Await(kind, id string) Message {
	p.t.Helper()
	meshtest.Eventually(p.t, p.ID+" receives "+kind+" "+id, func() bool { return len(p.Received(kind, id)) > 0 })
	return p.Received(kind, id)[0]
}

func (p *Peer) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil { // The sender was killed, or gave up.
		return
	}
	sender := r.Header.Get(headerApp)
	m := Message{
		Method:    r.Method,
		URL:       p.URL + r.URL.Path,
		Key:       meshtest.Key(p.ID, sender),
		Timestamp: r.Header.Get(headerTimestamp),
		Sender:    sender,
		Recipient: p.ID,
		RequestID: r.Header.Get(headerRequestID),
		Depth:     r.Header.Get(headerDepth),
		Body:      body,
		Header:    r.Header.Clone(),
	}
	for kind, path := range paths {
		if strings.HasSuffix(r.URL.Path, path) {
			m.Kind = kind
		}
	}
	want := signaturePrefix + m.Signature()
	if !assert.Equal(p.t, want, r.Header.Get(headerSignature), "the signature of %s", r.URL.Path) {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	p.mu.Lock()
	p.received = append(p.received, m)
	script := p.scripts[m.Kind]
	p.mu.Unlock()

	reply := Reply{Status: http.StatusOK}
	if script != nil {
		reply = script(m)
	}
	if !reply.Unsigned {
		w.Header().Set(headerSignature, signaturePrefix+m.AnswerSignature(reply.Status, Encode(reply.Body)))
	}
	reply.Write(w)
}

// Write sends the reply, and adds no signature.
func (r Reply) Write(w http.ResponseWriter) {
	content := Encode(r.Body)
	if len(content) > 0 {
		w.Header().Set("Content-Type", "application/json")
	}
	maps.Copy(w.Header(), r.Header)
	w.WriteHeader(r.Status)
	_, _ = w.Write(content)
}
