// Package faultproxy is a loopback HTTP proxy for tests. It balances over replicas,
// and drops, delays, duplicates and cuts requests and answers as a Plan says.
package faultproxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// Proxy stands in front of one party. It is closed when the test ends.
type Proxy struct {
	// URL ends in the prefix, which the proxy strips.
	URL string
	// Singly hides the target's offer to take batches, so that a plan sees each message on its own route. Set it before
	// the first request.
	Singly bool
	// Observe, if it is set, gets the bodies of each exchange that the target has answered. Set it before the first
	// request. It is called concurrently.
	Observe func(request, answer []byte)

	prefix    string
	transport *http.Transport
	group     *async.Group

	mu      sync.Mutex
	targets []string
	turn    int
	plan    Plan
	faults  map[Kind]int
	// requests counts by path.
	requests map[string]int
	// underWay counts exchanges and the copies that are yet to be sent.
	underWay int
}

// New starts a proxy that passes everything under prefix, which may be empty, to the targets in turn.
func New(t testing.TB, prefix string, targets ...string) *Proxy {
	p := &Proxy{
		prefix: prefix, targets: targets, faults: map[Kind]int{}, requests: map[string]int{}, group: async.NewGroup(),
		transport: &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true},
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	server.Config.BaseContext = func(net.Listener) context.Context { return p.group.Context() }
	server.Start()
	p.URL = server.URL + prefix
	t.Cleanup(func() {
		p.group.Close()
		server.CloseClientConnections()
		server.Close()
		p.transport.CloseIdleConnections()
	})
	return p
}

// SetTargets replaces the replicas. One that refuses connections is skipped.
func (p *Proxy) SetTargets(targets ...string) { p.locked(func() { p.targets = targets }) }

// SetPlan replaces the plan. Nil passes everything.
func (p *Proxy) SetPlan(plan Plan) { p.locked(func() { p.plan = plan }) }

// Faults counts the exchanges so far by what was done to them.
func (p *Proxy) Faults() (faults map[Kind]int) {
	p.locked(func() { faults = maps.Clone(p.faults) })
	return faults
}

// Requests counts the requests so far for a path, whatever was done to them.
func (p *Proxy) Requests(path string) (n int) {
	p.locked(func() { n = p.requests[path] })
	return n
}

// Idle reports whether nothing is being passed on, held or kept for later.
func (p *Proxy) Idle() (idle bool) {
	p.locked(func() { idle = p.underWay == 0 })
	return idle
}

func (p *Proxy) locked(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fn()
}

func (p *Proxy) begin() (end func()) {
	p.locked(func() { p.underWay++ })
	return func() { p.locked(func() { p.underWay-- }) }
}

func (p *Proxy) decide(path string) (fault Fault) {
	var plan Plan
	p.locked(func() { plan = p.plan })
	if plan != nil {
		fault = plan(path)
	}
	p.locked(func() {
		p.faults[fault.Kind]++
		p.requests[path]++
	})
	return fault
}

// hangUp closes the connection, whatever has been written to it.
func hangUp() { panic(http.ErrAbortHandler) }

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	// As on a real network, a request that has left arrives even if its sender has died. A watch is always open, so it
	// does not count as under way, and it ends with its sender's connection.
	ctx := r.Context()
	if r.URL.Path != p.prefix+protocol.PathWatch {
		ctx = p.group.Context()
		defer p.begin()()
	}
	if !strings.HasPrefix(r.URL.Path, p.prefix+"/") {
		http.NotFound(w, r)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		hangUp()
	}
	m := message{r.Method, strings.TrimPrefix(r.URL.RequestURI(), p.prefix), r.Header.Clone(), body}
	fault := p.decide(strings.TrimPrefix(r.URL.Path, p.prefix))
	switch fault.Kind {
	case DropRequest:
		hangUp()
	case Hang:
		<-r.Context().Done()
		hangUp()
	case Refuse:
		w.WriteHeader(fault.Status)
		return
	case DelayRequest:
		async.Sleep(p.group.Context(), fault.Delay)
	case Duplicate:
		p.repeat(m, fault.Delay)
	}
	response, answer, err := p.forward(ctx, m, fault.Kind == CutRequest)
	if err != nil || fault.Kind == DropAnswer || fault.Kind == CutRequest {
		hangUp()
	}
	if fault.Kind == ReplaceAnswer {
		w.WriteHeader(fault.Status)
		return
	}
	if fault.Kind == DelayAnswer {
		async.Sleep(r.Context(), fault.Delay)
	}
	if p.Singly {
		response.Header.Del(protocol.HeaderBatch)
	}
	maps.Copy(w.Header(), response.Header)
	if fault.Kind != CutAnswer {
		w.WriteHeader(response.StatusCode)
		_, _ = w.Write(answer)
		return
	}
	// Announce one byte more than is sent, so that even an empty answer looks cut off.
	w.Header().Set("Content-Length", strconv.Itoa(max(len(answer), 1)))
	w.WriteHeader(response.StatusCode)
	_, _ = w.Write(answer[:len(answer)/2])
	_ = http.NewResponseController(w).Flush()
	hangUp()
}

type message struct {
	method, uri string
	header      http.Header
	body        []byte
}

func (p *Proxy) repeat(m message, after time.Duration) {
	end := func() {}
	if m.uri != protocol.PathWatch {
		end = p.begin()
	}
	p.group.Go(func(ctx context.Context) {
		defer end()
		if async.Sleep(ctx, after) {
			_, _, _ = p.forward(ctx, m, false)
		}
	})
}

func (p *Proxy) forward(ctx context.Context, m message, cut bool) (response *http.Response, answer []byte, err error) {
	var targets []string
	var turn int
	p.locked(func() {
		p.turn++
		targets, turn = p.targets, p.turn
	})
	err = syscall.ECONNREFUSED
	for i := 0; i < len(targets) && errors.Is(err, syscall.ECONNREFUSED); i++ {
		response, err = p.send(ctx, targets[(turn+i)%len(targets)], m, cut)
	}
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	if err == nil && p.Observe != nil {
		p.Observe(m.body, answer)
	}
	return response, answer, err
}

func (p *Proxy) send(ctx context.Context, target string, m message, cut bool) (*http.Response, error) {
	var body io.Reader = bytes.NewReader(m.body)
	if cut {
		body = io.MultiReader(bytes.NewReader(m.body[:len(m.body)/2]), iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	request, err := http.NewRequestWithContext(ctx, m.method, target+m.uri, body)
	if err != nil {
		return nil, err
	}
	request.Header, request.ContentLength = m.header, int64(len(m.body))
	return p.transport.RoundTrip(request)
}
