package signedhttp

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
)

func newSelf(appID string, identities int) Self {
	self := Self{AppID: appID}
	for range identities {
		self.Identity = append(self.Identity, identity.Generate())
	}
	return self
}

func TestSharedKeysComeFirstAndThenEveryPair(t *testing.T) {
	a, b := newSelf("a", 2), newSelf("b", 2)
	ours, theirs := identity.PublicKeys(a.Identity), identity.PublicKeys(b.Identity)
	party := a.Party("b", config.Endpoint{Keys: []config.Secret{"shared"}, PublicKeys: theirs}, nil)
	var from []*Pair
	for _, key := range party.Keys {
		from = append(from, key.From)
	}
	assert.Equal(t,
		[]*Pair{nil, {ours[0], theirs[0]}, {ours[0], theirs[1]}, {ours[1], theirs[0]}, {ours[1], theirs[1]}}, from)

	assert.Nil(t, a.Party("b", config.Endpoint{}, nil))
	assert.Nil(t, newSelf("a", 0).Party("b", config.Endpoint{PublicKeys: theirs}, nil))
}

func TestAKeyIsDerivedOnce(t *testing.T) {
	a, theirs := newSelf("a", 1), identity.PublicKeys(newSelf("b", 2).Identity)
	var known Directory
	known.Replace(a.Party("b", config.Endpoint{PublicKeys: theirs[1:]}, &known))
	first := known.Find("b").Keys[0]
	assert.Same(t, first, a.Party("b", config.Endpoint{PublicKeys: theirs}, &known).Keys[1])
	assert.NotEqual(t, first.Key, a.Party("c", config.Endpoint{PublicKeys: theirs[1:]}, &known).Keys[0].Key)
}

func TestASenderFollowsItsPeerFromOneFormOfKeyToTheOther(t *testing.T) {
	a, b := newSelf("a", 1), newSelf("b", 1)
	shared := []config.Secret{"shared"}
	var senders, peers Directory
	var refusals atomic.Int32
	router := chi.NewRouter()
	verifier := &Verifier{
		Self:    "b",
		Parties: &senders,
		Bodies:  httpx.NewBodies(1<<20, 1<<20, time.Minute, nil),
		Refused: func(string) { refusals.Add(1) },
	}
	verifier.Mount(router, Route{Kind: protocol.TypeDelegate, Method: http.MethodPost, Path: "/", Handle: echo})
	server := httptest.NewServer(router)
	defer server.Close()
	client := &Client{Self: "a", Transport: server.Client().Transport, MaxAnswer: 1 << 20}
	both := config.Endpoint{URL: server.URL, Keys: shared, PublicKeys: identity.PublicKeys(b.Identity)}

	// callWhile makes a call while b knows a by the given keys, and returns how often b refused it.
	callWhile := func(known config.Endpoint) (int, error) {
		senders.Replace(b.Party("a", known, nil))
		// A reload must not make the sender forget which form works.
		peers.Replace(a.Party("b", both, &peers))
		call := Call{Kind: protocol.TypeDelegate, URL: server.URL, Body: []byte("{}")}
		_, err := client.Do(t.Context(), peers.Find("b"), call)
		return int(refusals.Swap(0)), err
	}
	public := identity.PublicKeys(a.Identity)
	for i, step := range []struct {
		known    config.Endpoint
		refusals int
		derived  bool
	}{
		{config.Endpoint{Keys: shared, PublicKeys: public}, 0, false},
		{config.Endpoint{PublicKeys: public}, 1, true},
		{config.Endpoint{PublicKeys: public}, 0, true},
		{config.Endpoint{Keys: shared}, 1, false},
		{config.Endpoint{Keys: shared}, 0, false},
	} {
		refused, err := callWhile(step.known)
		require.NoError(t, err, "step %d", i)
		assert.Equal(t, step.refusals, refused, "step %d", i)
		assert.Equal(t, step.derived, peers.Find("b").SigningKey().From != nil, "step %d", i)
	}

	refused, err := callWhile(config.Endpoint{PublicKeys: []identity.Public{identity.Generate().Public()}})
	assert.Equal(t, 2, refused)
	assert.NotNil(t, Unauthenticated(err))
	assert.ErrorContains(t, err, "does not list a with the public key "+public[0].String())
}
