// Package issuertest is an OpenID Connect issuer of user tokens. It lives in memory, so it works on a fake clock.
package issuertest

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// URL and Audience are what a good token names. Nothing is ever sent to that URL.
const (
	URL      = "https://issuer.invalid"
	Audience = "mesh"
)

// Settings returns the config for this issuer.
func Settings() *config.Users { return &config.Users{Issuer: URL, Audience: Audience} }

// Issuer is an http.RoundTripper that answers as the issuer. At first it publishes the key "first".
type Issuer struct {
	// Down makes calls fail at once, and Hangs makes them wait until they are given up.
	Down, Hangs atomic.Bool
	// Fetches counts the calls for the discovery document.
	Fetches atomic.Int64
	keys    atomic.Pointer[[]byte]
}

// Key returns the private key with this id.
func Key(id string) jose.JSONWebKey {
	seed := sha256.Sum256([]byte(id))
	return jose.JSONWebKey{KeyID: id, Key: ed25519.NewKeyFromSeed(seed[:])}
}

// KeySet returns the public halves of the keys with these ids, as a JWK Set.
func KeySet(ids ...string) []byte {
	set := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{}}
	for _, id := range ids {
		set.Keys = append(set.Keys, new(Key(id)).Public())
	}
	return protocol.Marshal(set)
}

// Publish replaces the answer at jwks_uri.
func (i *Issuer) Publish(keySet []byte) { i.keys.Store(&keySet) }

// RoundTrip implements http.RoundTripper.
func (i *Issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	body := *cmp.Or(i.keys.Load(), new(KeySet("first")))
	if r.URL.Path != "/keys" {
		i.Fetches.Add(1)
		body = []byte(`{"issuer": "` + URL + `", "jwks_uri": "` + URL + `/keys"}`)
	}
	if i.Hangs.Load() {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	if i.Down.Load() {
		return nil, errors.New("connection refused")
	}
	answer := httptest.NewRecorder()
	answer.Body.Write(body)
	return answer.Result(), nil
}

// Claims are the members of a token.
type Claims map[string]any

// For returns good claims for a subject, which last a week.
func For(subject string) Claims {
	return Claims{"iss": URL, "aud": Audience, "sub": subject, "exp": time.Now().Add(7 * 24 * time.Hour).Unix()}
}

// With sets a claim, or removes it if the value is nil.
func (c Claims) With(name string, value any) Claims {
	c[name] = value
	if value == nil {
		delete(c, name)
	}
	return c
}

// Token signs the claims with the key "first".
func (c Claims) Token() protocol.UserToken { return c.SignedBy("first") }

// SignedBy signs the claims with the key that has this id.
func (c Claims) SignedBy(keyID string) protocol.UserToken {
	return Sign(jose.EdDSA, Key(keyID), protocol.Marshal(c))
}

// Sign signs any payload with any key. It panics if the key does not suit the algorithm.
func Sign(algorithm jose.SignatureAlgorithm, key any, payload []byte) protocol.UserToken {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil))
	return protocol.UserToken(must(must(signer.Sign(payload)).CompactSerialize()))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
