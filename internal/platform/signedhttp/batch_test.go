package signedhttp

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// These depths make the echo route misbehave.
const (
	depthBusy     = "3"
	depthPanics   = "4"
	depthTooLarge = "5"
)

// echoPeer is the app b, which answers each DELEGATE with its body, and the client of the app a.
type echoPeer struct {
	client    *Client
	transport *http.Transport
	party     *Party
	batches   atomic.Int32
}

// startEchoPeer serves the routes. Each request goes first to proxy, which returns true if it has answered.
func startEchoPeer(t *testing.T, offer bool, proxy func(http.ResponseWriter, *http.Request) bool) *echoPeer {
	p := &echoPeer{}
	keys := []string{"a key for this test, long enough to pass"}
	var senders Directory
	senders.Replace(NewParty("a", "", keys))
	router := chi.NewRouter()
	if offer {
		router.Use(OfferBatch)
	}
	route := Route{Kind: protocol.TypeDelegate, Method: http.MethodPost, Path: protocol.PathDelegate, Handle: echo}
	verifier := &Verifier{Self: "b", Parties: &senders, Bodies: httpx.NewBodies(1<<20, 1<<20, time.Minute, nil)}
	cancel := Route{Kind: protocol.TypeCancel, Method: http.MethodPost, Path: protocol.PathCancel, Handle: echo}
	verifier.Mount(router, route, cancel, BatchRoute(zerolog.Nop(), route))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == protocol.PathPeerBatch {
			p.batches.Add(1)
		}
		if proxy == nil || !proxy(w, r) {
			router.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	p.transport = httpx.NewOutbound(nil, time.Minute, "test").Transport
	t.Cleanup(p.transport.CloseIdleConnections)
	p.client = &Client{Self: "a", Transport: p.transport, MaxAnswer: 1 << 20}
	p.party = NewParty("b", server.URL, keys)
	return p
}

func echo(_ context.Context, m Message) (httpx.Answer, error) {
	switch m.Depth {
	case depthBusy:
		return httpx.Answer{}, protocol.Errorf(protocol.CodeOverloaded, "busy").RetryAfter(7)
	case depthPanics:
		panic("a bug")
	case depthTooLarge:
		return httpx.Answer{}, httpx.TooLarge("the context", 1<<10)
	}
	// Other calls queue up in this time.
	time.Sleep(time.Millisecond)
	return httpx.Answer{Status: http.StatusAccepted, Body: m.Body}, nil
}

func (p *echoPeer) call(depth string, body []byte) Call {
	return Call{Kind: protocol.TypeDelegate, URL: p.party.URL + protocol.PathDelegate, Depth: depth, Body: body}
}

// The echo peer's batches take only DELEGATEs, as those of the first release take no CANCEL.
func TestACancelThatABatchRefusesIsSentAlone(t *testing.T) {
	p := startEchoPeer(t, true, nil)
	cancel := func() {
		call := p.call("1", []byte(`{}`))
		call.Kind = protocol.TypeCancel
		call.URL = p.party.URL + protocol.PathCancel
		answer, err := p.client.Share(t.Context(), p.party, call)
		if assert.NoError(t, err) {
			assert.Equal(t, http.StatusAccepted, answer.Status)
		}
	}
	for round := 0; p.batches.Load() == 0; round++ {
		require.Less(t, round, 100, "no batch was sent")
		var calls sync.WaitGroup
		for range 16 {
			calls.Go(cancel)
		}
		calls.Wait()
	}
}

func TestEachSharedCallGetsItsOwnAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		offer bool
		// batchStatus, unless it is zero, is a proxy's answer to each batch.
		batchStatus int
	}{
		"offered":          {offer: true},
		"not offered":      {},
		"404 from a proxy": {offer: true, batchStatus: http.StatusNotFound},
		"413 from a proxy": {offer: true, batchStatus: http.StatusRequestEntityTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			p := startEchoPeer(t, c.offer, func(w http.ResponseWriter, r *http.Request) bool {
				refuse := c.batchStatus != 0 && r.URL.Path == protocol.PathPeerBatch
				if refuse {
					w.WriteHeader(c.batchStatus)
				}
				return refuse
			})
			check := func(i int) {
				call := p.call(fmt.Sprint(1+i%4), fmt.Appendf(nil, `{"n":%d.10}`, i))
				answer, err := p.client.Share(t.Context(), p.party, call)
				if !assert.NoError(t, err) {
					return
				}
				switch call.Depth {
				case depthBusy:
					assert.Equal(t, 7*time.Second, RetryAfter(answer.Err()))
				case depthPanics:
					assert.EqualError(t, answer.Err(), "an internal error occurred; the log has the cause")
				default:
					assert.Equal(t, &Answer{Status: http.StatusAccepted, Body: call.Body}, answer)
				}
			}
			check(0)
			var callers sync.WaitGroup
			for i := range 100 {
				callers.Go(func() { check(i) })
			}
			callers.Wait()
			assert.Equal(t, c.offer, p.batches.Load() > 0)
		})
	}
}

func TestABatchIsWithdrawnIfACallerGivesUpWhileItConnects(t *testing.T) {
	p := startEchoPeer(t, true, nil)
	ctx, giveUp := context.WithCancel(t.Context())
	p.transport.DialContext = func(_ context.Context, network, address string) (net.Conn, error) {
		giveUp()
		return net.Dial(network, address)
	}
	cancelled := &sharedCall{Call: p.call("1", []byte(`"cancelled"`)), ctx: ctx}
	wanted := &sharedCall{Call: p.call("1", []byte(`"wanted"`)), ctx: t.Context()}
	p.client.sendShared(t.Context(), p.party, peerFormat, []*sharedCall{wanted, cancelled})
	assert.Equal(t, errSendAgain, wanted.err)
	assert.False(t, p.party.Down())

	_, err := p.client.Share(t.Context(), p.party, wanted.Call)
	require.NoError(t, err)
	assert.Zero(t, p.batches.Load())
}

func TestEachRulingOfGovernanceBecomesAnAnswer(t *testing.T) {
	answers := governanceFormat.unpack(protocol.Marshal(protocol.BatchAnswer{Answers: []protocol.Ruling{
		{Decision: &protocol.Decision{Decision: protocol.Allow}},
		{Error: protocol.Errorf(protocol.CodeOverloaded, "too many refusals").RetryAfter(1)},
		{Error: protocol.Errorf(protocol.CodeDelegationConflict, "another request")},
	}}))
	require.Len(t, answers, 3)
	assert.Equal(t, http.StatusOK, answers[0].Status)
	assert.Contains(t, string(answers[0].Body), `"ALLOW"`)
	assert.Equal(t, http.StatusTooManyRequests, answers[1].Status)
	assert.Equal(t, 1, answers[1].RetryAfterSeconds)
	assert.Equal(t, protocol.CodeDelegationConflict, httpx.ReadProblem(answers[2].Status, answers[2].Body).Code)
}

func TestA413NamesTheSizeAndWhoRefusedIt(t *testing.T) {
	// This proxy resets the connection on a large body, unless the client lets it answer first.
	resets := func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Expect") == "" {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		return true
	}
	for name, c := range map[string]struct {
		proxy func(http.ResponseWriter, *http.Request) bool
		size  int
		want  string
	}{
		"signed":   {nil, 2 << 10, "b answered 413 to a message of 2.0 KiB: the context is larger"},
		"unsigned": {nil, 2 << 20, "b, or a proxy in front of it, answered 413 to a message of 2.0 MiB"},
		"reset":    {resets, 8 << 20, "answered 413 to a message of 8.0 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			p := startEchoPeer(t, true, c.proxy)
			call := p.call(depthTooLarge, bytes.Repeat([]byte("x"), c.size))
			answer, err := p.client.Share(t.Context(), p.party, call)
			if err == nil {
				err = answer.Err()
			}
			require.NotNil(t, TooLarge(err), "%v", err)
			assert.Contains(t, TooLarge(err).Message, c.want)
			assert.False(t, p.party.Down())
		})
	}
}
