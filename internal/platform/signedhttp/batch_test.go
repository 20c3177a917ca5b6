package signedhttp

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echoPeer answers each DELEGATE with its body, and refuses those at depth 3. Front sees each request first, and may answer it.
func echoPeer(t *testing.T, offer bool, front func(http.ResponseWriter, *http.Request) bool) (share func(i int) error) {
	keys := []string{"a key for this test, long enough to pass"}
	var senders Directory
	senders.Replace(NewParty("a", "", keys))
	echo := Route{
		Kind:   protocol.TypeDelegate,
		Method: http.MethodPost,
		Path:   protocol.PathDelegate,
		Handle: func(_ context.Context, m Message) (httpx.Answer, error) {
			if m.Depth == "3" {
				return httpx.Answer{}, protocol.Errorf(protocol.CodeOverloaded, "busy").RetryAfter(7)
			}
			time.Sleep(time.Millisecond) // The time in which others queue up.
			return httpx.Answer{Status: http.StatusAccepted, Body: m.Body}, nil
		},
	}
	router := chi.NewRouter()
	if offer {
		router.Use(OfferBatch)
	}
	verifier := &Verifier{Self: "b", Parties: &senders, Bodies: httpx.NewBodies(1<<20, 1<<20, time.Minute, nil)}
	verifier.Mount(router, echo, BatchRoute(zerolog.Nop(), echo))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !front(w, r) {
			router.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	client, peer := &Client{
		Self:      "a",
		Transport: server.Client().Transport,
		MaxAnswer: 1 << 20,
	}, NewParty(
		"b",
		server.URL,
		keys,
	)
	return func(i int) error {
		call := Call{
			Kind:  protocol.TypeDelegate,
			URL:   server.URL + protocol.PathDelegate,
			Depth: fmt.Sprint(1 + i%3),
			Body:  fmt.Appendf(nil, `{"n":%d.10}`, i),
		}
		answer, err := client.Share(t.Context(), peer, call)
		if err == nil && call.Depth == "3" {
			assert.Equal(t, 7*time.Second, RetryAfter(answer.Err()))
		} else if err == nil {
			assert.Equal(t, &Answer{Status: http.StatusAccepted, Body: call.Body}, answer)
		}
		return err
	}
}

func TestEachSharedCallGetsItsOwnAnswer(t *testing.T) {
	for name, c := range map[string]struct{ offer, refuse bool }{
		"offered": {true, false}, "not offered": {false, false}, "refused by a proxy": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			var batches atomic.Int32
			share := echoPeer(t, c.offer, func(w http.ResponseWriter, r *http.Request) bool {
				if r.URL.Path != protocol.PathPeerBatch {
					return false
				}
				if batches.Add(1); c.refuse {
					w.WriteHeader(http.StatusNotFound)
				}
				return c.refuse
			})
			assert.NoError(t, share(0))
			var callers sync.WaitGroup
			for i := range 100 {
				callers.Go(func() {
					// A sidecar tries again what got no answer.
					if err := share(i); c.refuse && err != nil {
						assert.NoError(t, share(i))
					} else {
						assert.NoError(t, err)
					}
				})
			}
			callers.Wait()
			assert.Equal(t, c.offer, batches.Load() > 0)
		})
	}
}
