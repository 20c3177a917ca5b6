package users

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/rs/zerolog"

	"imdp/internal/governance/issuer"
	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

const (
	// refreshEvery is how soon a key that the issuer has withdrawn stops working.
	refreshEvery = 5 * time.Minute
	// keyLife is how long keys serve while the issuer is down.
	keyLife = 24 * time.Hour
	// fetchPause is the least time between two fetches, however many tokens name unknown keys.
	fetchPause = 5 * time.Second
	// fetchWait is how long checks wait for one fetch. It is short because the rest of their batch waits too.
	fetchWait = 250 * time.Millisecond
	// maxWaitingTokens bounds the memory for tokens with unknown keys. One that is forgotten waits for another fetch.
	maxWaitingTokens = 16 << 10
)

var errUnknownKey = errors.New("no known key has the token's key id")

var signatureAlgorithms = func() (list []jose.SignatureAlgorithm) {
	for _, name := range algorithms {
		list = append(list, jose.SignatureAlgorithm(name))
	}
	return list
}()

// keySet holds the keys of one issuer, and fetches them in the background. It replaces oidc.RemoteKeySet, which keeps a
// withdrawn key until some token fails, and calls the issuer for every token that fails.
type keySet struct {
	issuer string
	client *http.Client
	log    zerolog.Logger
	group  *async.Group
	wake   async.Signal
	last   atomic.Pointer[fetched]
	// firstSeen has the time at which each token with an unknown key first came, by the token's digest.
	firstSeen *lru.Cache[[sha256.Size]byte, time.Time]
}

// fetched is the state after a fetch.
type fetched struct {
	// keys are those of the last fetch that succeeded, which began at askedAt.
	keys    []jose.JSONWebKey
	askedAt time.Time
	failed  bool
	// pausedUntil is the earliest time for the next fetch.
	pausedUntil time.Time
	// waitUntil is set by the first check that waits for the next fetch, and holds for all others.
	waitUntil atomic.Pointer[time.Time]
	// replaced is closed when the next fetch has ended.
	replaced chan struct{}
}

func startKeySet(settings *config.Users, transport http.RoundTripper, log zerolog.Logger) *keySet {
	k := &keySet{
		issuer: settings.Issuer,
		client: issuer.NewClient(transport, settings.AllowPlaintext),
		log:    log.With().Str("issuer", settings.Issuer).Logger(),
		group:  async.NewGroup(),
		wake:   async.NewSignal(),
	}
	// New fails only for a size below one.
	k.firstSeen, _ = lru.New[[sha256.Size]byte, time.Time](maxWaitingTokens)
	k.last.Store(&fetched{replaced: make(chan struct{})})
	k.group.Loop(k.wake, k.refresh)
	return k
}

func (k *keySet) close() { k.group.Close() }

// verify checks a token's signature, and returns its payload. It refuses an unknown key only after a fetch that began
// when the token had come, because the issuer may have made the key since an earlier one.
func (k *keySet) verify(ctx context.Context, token string) ([]byte, error) {
	signed, err := jose.ParseSignedCompact(token, signatureAlgorithms)
	if err != nil {
		return nil, errMalformed
	}
	last := k.last.Load()
	if payload, err := last.verify(signed); !errors.Is(err, errUnknownKey) {
		return payload, err
	}
	seenAt := time.Now()
	if earlier, known, _ := k.firstSeen.PeekOrAdd(sha256.Sum256([]byte(token)), seenAt); known {
		seenAt = earlier
	}
	if !last.current() || last.askedAt.Before(seenAt) {
		k.wake.Raise()
		last.awaitNext(ctx)
		last = k.last.Load()
	}
	payload, err := last.verify(signed)
	switch {
	case !errors.Is(err, errUnknownKey):
		return payload, err
	case last.current() && !last.askedAt.Before(seenAt):
		return nil, errSignature
	}
	return nil, ErrNoKey
}

func (f *fetched) current() bool { return time.Since(f.askedAt) < keyLife }

// verify tries every key, except those whose key id differs from the token's. Either may have none.
func (f *fetched) verify(signed *jose.JSONWebSignature) ([]byte, error) {
	failure := errUnknownKey
	if !f.current() {
		return nil, failure
	}
	header := signed.Signatures[0].Header
	for _, key := range f.keys {
		bothHaveIDs := header.KeyID != "" && key.KeyID != ""
		if bothHaveIDs && header.KeyID != key.KeyID {
			continue
		}
		if key.Algorithm == "" || key.Algorithm == header.Algorithm {
			if payload, err := signed.Verify(key); err == nil {
				return payload, nil
			}
		}
		if bothHaveIDs {
			failure = errSignature
		}
	}
	return nil, failure
}

// awaitNext waits for the next fetch, if that can be expected to end soon.
func (f *fetched) awaitNext(ctx context.Context) {
	if f.failed || time.Now().Before(f.pausedUntil) {
		return
	}
	f.waitUntil.CompareAndSwap(nil, new(time.Now().Add(fetchWait)))
	select {
	case <-f.replaced:
	case <-time.After(time.Until(*f.waitUntil.Load())):
	case <-ctx.Done():
	}
}

// refresh fetches the keys, and returns the time until the next fetch that no token asks for.
func (k *keySet) refresh(ctx context.Context) time.Duration {
	last := k.last.Load()
	next := &fetched{askedAt: time.Now(), replaced: make(chan struct{})}
	err := async.Protect(func() (err error) {
		next.keys, err = k.fetch(ctx)
		return err
	})
	pause := refreshEvery - fetchPause
	if err != nil {
		next.keys, next.askedAt, next.failed = last.keys, last.askedAt, true
		pause = 0
	}
	switch {
	case next.failed && !last.failed && ctx.Err() == nil:
		k.log.Warn().Str("error", protocol.Clip(err.Error(), 512)).Int("known_keys", len(last.keys)).
			Msg("cannot fetch the keys of users.issuer; tokens that the known keys cannot check will wait")
	case last.failed && !next.failed:
		k.log.Info().Msg("fetched the keys of users.issuer again")
	}
	next.pausedUntil = time.Now().Add(fetchPause)
	k.last.Store(next)
	close(last.replaced)
	async.Sleep(ctx, fetchPause)
	return pause
}

// fetch reads the issuer's discovery document, and then its keys.
func (k *keySet) fetch(ctx context.Context) ([]jose.JSONWebKey, error) {
	provider, err := oidc.NewProvider(oidc.ClientContext(ctx, k.client), k.issuer)
	if err != nil {
		return nil, err
	}
	var endpoints struct {
		Keys string `json:"jwks_uri"`
	}
	if err := provider.Claims(&endpoints); err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoints.Keys, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Cache-Control", "no-cache")
	response, err := k.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("its jwks_uri answered %d", response.StatusCode)
	}
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	return parseKeys(body)
}

// parseKeys returns the public signing keys of a JWK Set. It ignores keys that it cannot read (RFC 7517, section 5).
func parseKeys(body []byte) (keys []jose.JSONWebKey, err error) {
	var set struct {
		Keys []protocol.Raw `json:"keys"`
	}
	if protocol.Unmarshal(body, &set) != nil || set.Keys == nil {
		return nil, errors.New("its jwks_uri did not answer with a set of keys")
	}
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && (key.Use == "" || key.Use == "sig") {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
