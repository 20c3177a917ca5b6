// Package users checks the tokens that say on whose behalf work is done. It keeps the issuer's keys in memory, so a
// check needs no call to the issuer. It touches no store.
package users

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/rs/zerolog"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// clockSkew is how far the issuer's clock may be ahead. go-oidc alone would allow five minutes.
const clockSkew = 30 * time.Second

// algorithms has none with a shared secret, and not "none".
var algorithms = []string{
	oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512,
	oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA,
}

// ErrNoKey means that a token can be neither accepted nor refused until the issuer's keys have been fetched.
var ErrNoKey = protocol.Errorf(protocol.CodeIssuerUnavailable,
	"user_token cannot be checked yet: governance is waiting for the keys of users.issuer; its log has any failure",
).RetryAfter(1)

// These errors are for the caller and the audit log, so they quote nothing from the token.
var (
	errNotConfigured = errors.New("governance has no `users` in its config, so it cannot check user_token")
	errMalformed     = errors.New("user_token is not a JWT that is signed with an RSA, ECDSA or Ed25519 key")
	errSignature     = errors.New("user_token is not signed with a key that users.issuer publishes")
	errClaims        = errors.New("the claims of user_token are malformed")
	errIssuer        = errors.New("user_token is from another issuer than users.issuer")
	errAudience      = errors.New("user_token is for another audience than users.audience")
	errExpired       = errors.New("user_token has expired, or has no `exp`; get a new token")
	errNotYetValid   = errors.New("user_token is not valid yet; check the clocks of the issuer and of governance")
	errSubject       = errors.New("user_token needs a subject of " + protocol.LabelRule)
)

// User is the person whom a valid token names.
type User struct {
	ID string
	// Claims is a JSON object. The limit on a token keeps it under 12 KiB.
	Claims protocol.Raw
}

// Checker checks tokens against the settings that it was last given. Its zero value refuses every token.
type Checker struct {
	// Transport carries every call to the issuer.
	Transport http.RoundTripper
	Log       zerolog.Logger

	current atomic.Pointer[setup]
}

type setup struct {
	*config.Users
	keys *keySet
}

// Configure puts the settings in force, which may be nil. It keeps the keys if the issuer stays the same, and does not
// wait for the issuer. It is for one goroutine at a time.
func (c *Checker) Configure(settings *config.Users) {
	old := c.current.Load()
	switch {
	case settings == nil:
		c.current.Store(nil)
	case old != nil && old.Issuer == settings.Issuer && old.AllowPlaintext == settings.AllowPlaintext:
		c.current.Store(&setup{settings, old.keys})
		return
	default:
		c.current.Store(&setup{settings, startKeySet(settings, c.Transport, c.Log)})
	}
	if old != nil {
		old.keys.close()
	}
}

// Close stops fetching keys.
func (c *Checker) Close() {
	if s := c.current.Load(); s != nil {
		s.keys.close()
	}
}

// Configured reports whether tokens are checked at all.
func (c *Checker) Configured() bool { return c.current.Load() != nil }

// Required reports whether every root delegation needs a token.
func (c *Checker) Required() bool {
	s := c.current.Load()
	return s != nil && s.Required
}

// Check returns the user of a valid token. Any error but ErrNoKey says why the token is refused.
func (c *Checker) Check(ctx context.Context, token protocol.UserToken) (User, error) {
	s := c.current.Load()
	if s == nil {
		return User{}, errNotConfigured
	}
	signature := &signatureCheck{keys: s.keys, err: errMalformed}
	verifier := oidc.NewVerifier(s.Issuer, signature,
		&oidc.Config{ClientID: s.Audience, SupportedSigningAlgs: algorithms})
	_, err := verifier.Verify(ctx, string(token))
	switch {
	case err == nil:
		return s.userOf(signature.payload)
	case signature.err != nil:
		return User{}, signature.err
	}
	return User{}, withoutToken(err)
}

// signatureCheck is the oidc.KeySet of one check. It keeps the outcome, because go-oidc passes on only an error's text.
type signatureCheck struct {
	keys    *keySet
	payload []byte
	err     error
}

// VerifySignature implements oidc.KeySet.
func (s *signatureCheck) VerifySignature(ctx context.Context, token string) ([]byte, error) {
	s.payload, s.err = s.keys.verify(ctx, token)
	return s.payload, s.err
}

// withoutToken rewords what go-oidc says of a token's claims, since it quotes them. Only expiry has a type there.
func withoutToken(err error) error {
	_, expired := errors.AsType[*oidc.TokenExpiredError](err)
	switch text := err.Error(); {
	case expired:
		return errExpired
	case strings.HasPrefix(text, "oidc: id token issued by a different provider"):
		return errIssuer
	case strings.HasPrefix(text, "oidc: expected audience"):
		return errAudience
	case strings.HasPrefix(text, "oidc: current time"):
		return errNotYetValid
	}
	return errClaims
}

// userOf reads the claims of a token that go-oidc has accepted. Unlike go-oidc, it refuses a name that comes twice, and
// does not take "Sub" for "sub". So the user is the one whom conditions find in the claims.
func (s *setup) userOf(payload []byte) (User, error) {
	var claims map[string]jsontext.Value
	var known struct {
		Subject   string  `json:"sub"`
		NotBefore float64 `json:"nbf"`
	}
	switch {
	case protocol.First(protocol.Unmarshal(payload, &claims), protocol.Unmarshal(payload, &known)) != nil:
		return User{}, errClaims
	case known.NotBefore > float64(time.Now().Add(clockSkew).Unix()):
		return User{}, errNotYetValid
	case strings.TrimSpace(known.Subject) == "" || !protocol.ValidLabel(known.Subject):
		return User{}, errSubject
	}
	if s.Claims != nil {
		maps.DeleteFunc(claims, func(name string, _ jsontext.Value) bool { return !slices.Contains(s.Claims, name) })
	}
	return User{ID: known.Subject, Claims: protocol.Marshal(claims)}, nil
}
