package users

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/issuertest"
)

type fixture struct {
	*testing.T
	*Checker
	issuer *issuertest.Issuer
}

// run gives the test a checker that has not been configured yet, on a fake clock.
func run(t *testing.T, test func(f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, issuer: &issuertest.Issuer{}}
		f.Checker = &Checker{Transport: f.issuer, Log: zerolog.Nop()}
		defer f.Close()
		test(f)
	})
}

func (f *fixture) start() {
	f.Configure(issuertest.Settings())
	sleep(fetchPause)
}

func (f *fixture) gives(want error, token protocol.UserToken, about ...any) {
	f.Helper()
	user, err := f.Check(f.Context(), token)
	assert.Equal(f, want, err, about...)
	assert.Equal(f, want == nil, user.ID != "", about...)
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func buyer() issuertest.Claims { return issuertest.For("buyer") }

func TestWhichTokensAreRefused(t *testing.T) {
	run(t, func(f *fixture) {
		f.gives(errNotConfigured, buyer().Token())
		f.start()
		in := func(d time.Duration) int64 { return time.Now().Add(d).Unix() }
		encode := base64.RawURLEncoding.EncodeToString
		payload := protocol.Marshal(buyer())
		unsigned := encode([]byte(`{"alg":"none"}`)) + "." + encode(payload) + "."
		first := issuertest.Key("first")
		publicAsSecret := jose.JSONWebKey{KeyID: "first", Key: []byte(first.Public().Key.(ed25519.PublicKey))}
		parts := strings.Split(string(issuertest.For("guest").Token()), ".")
		twice := issuertest.Sign(jose.EdDSA, first, append([]byte(`{"sub":"guest",`), payload[1:]...))
		for name, c := range map[string]struct {
			want  error
			token protocol.UserToken
		}{
			"good":                    {nil, buyer().Token()},
			"one of two audiences":    {nil, buyer().With("aud", []string{"other", issuertest.Audience}).Token()},
			"no key id":               {nil, issuertest.Sign(jose.EdDSA, first.Key, payload)},
			"a clock a little ahead":  {nil, buyer().With("nbf", in(clockSkew)).Token()},
			"not a JWT":               {errMalformed, "opaque"},
			"unsigned":                {errMalformed, protocol.UserToken(unsigned)},
			"HMAC with a public key":  {errMalformed, issuertest.Sign(jose.HS256, publicAsSecret, payload)},
			"another payload":         {errSignature, protocol.UserToken(parts[0] + "." + encode(payload) + "." + parts[2])},
			"expired":                 {errExpired, buyer().With("exp", in(-time.Second)).Token()},
			"no expiry":               {errExpired, buyer().With("exp", nil).Token()},
			"valid in two minutes":    {errNotYetValid, buyer().With("nbf", in(2*time.Minute)).Token()},
			"valid in an hour":        {errNotYetValid, buyer().With("nbf", in(time.Hour)).Token()},
			"another audience":        {errAudience, buyer().With("aud", "other").Token()},
			"no audience":             {errAudience, buyer().With("aud", nil).Token()},
			"another issuer":          {errIssuer, buyer().With("iss", issuertest.URL+"/").Token()},
			"no subject":              {errSubject, buyer().With("sub", nil).Token()},
			"a subject in upper case": {errSubject, buyer().With("sub", nil).With("SUB", "buyer").Token()},
			"a blank subject":         {errSubject, issuertest.For(" ").Token()},
			"a subject of two lines":  {errSubject, issuertest.For("a\nb").Token()},
			"a long subject":          {errSubject, issuertest.For(strings.Repeat("a", 257)).Token()},
			"a number as subject":     {errClaims, buyer().With("sub", 7).Token()},
			"two subjects":            {errClaims, twice},
		} {
			f.gives(c.want, c.token, name)
		}
		sleep(fetchPause)
		assert.EqualValues(f, 1, f.issuer.Fetches.Load(), "none of them is a reason to call the issuer")
	})
}

func TestKeysOfEveryKindWorkWithoutAnIDOrAnAlgorithm(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	ecKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	run(t, func(f *fixture) {
		f.issuer.Publish(protocol.Marshal(jose.JSONWebKeySet{
			Keys: []jose.JSONWebKey{{Key: rsaKey.Public()}, {Key: ecKey.Public()}},
		}))
		f.start()
		for algorithm, key := range map[jose.SignatureAlgorithm]any{
			jose.RS256: rsaKey, jose.PS256: rsaKey, jose.ES256: ecKey,
		} {
			for _, id := range []string{"", "named"} {
				token := issuertest.Sign(algorithm, jose.JSONWebKey{KeyID: id, Key: key}, protocol.Marshal(buyer()))
				f.gives(nil, token, "%s with the key id %q", algorithm, id)
			}
		}
		f.gives(errSignature, buyer().Token())
	})
}

func TestClaimsMayBeLargeAndCanBeChosen(t *testing.T) {
	run(t, func(f *fixture) {
		f.start()
		// Some issuers list up to 200 groups, each as a UUID.
		groups := slices.Repeat([]string{"6f1d3c0e-8a52-4b7e-9c41-2d5e7f90ab13"}, 200)
		token := buyer().With("groups", groups).With("n", protocol.Raw("9007199254740993")).Token()
		require.Nil(f, token.Validate())
		f.gives(nil, token)

		settings := issuertest.Settings()
		settings.Claims = []string{"n", "absent"}
		f.Configure(settings)
		user, err := f.Check(f.Context(), token)
		require.NoError(f, err)
		assert.Equal(f, User{ID: "buyer", Claims: protocol.Raw(`{"n":9007199254740993}`)}, user)
	})
}

func TestANewKeyWorksAtOnceAndAWithdrawnOneStops(t *testing.T) {
	run(t, func(f *fixture) {
		f.start()
		f.issuer.Publish(issuertest.KeySet("first", "second"))
		f.gives(nil, buyer().SignedBy("second"))

		f.issuer.Publish(issuertest.KeySet("second"))
		sleep(refreshEvery + fetchPause)
		f.gives(errSignature, buyer().Token())
		f.gives(nil, buyer().SignedBy("second"))
	})
}

func TestUnknownKeysCannotHammerTheIssuer(t *testing.T) {
	run(t, func(f *fixture) {
		f.start()
		f.gives(errSignature, buyer().SignedBy("forged"))

		// This key is published just after that fetch, so its token must not be refused.
		f.issuer.Publish(issuertest.KeySet("first", "second"))
		sleep(time.Millisecond)
		early, forged := buyer().SignedBy("second"), buyer().SignedBy("forged too")
		f.gives(ErrNoKey, early)
		f.gives(ErrNoKey, forged)
		for i := range 200 {
			_, err := f.Check(f.Context(), buyer().SignedBy(fmt.Sprint(i)))
			require.Error(f, err)
			sleep(fetchPause / 100)
		}
		assert.LessOrEqual(f, f.issuer.Fetches.Load(), int64(4))
		f.gives(nil, early)
		f.gives(errSignature, forged, "other tokens do not keep it waiting")
	})
}

func TestWhileTheIssuerIsDown(t *testing.T) {
	run(t, func(f *fixture) {
		token := buyer().Token()
		f.issuer.Down.Store(true)
		f.start()
		f.gives(ErrNoKey, token)

		f.issuer.Down.Store(false)
		sleep(fetchPause)
		f.issuer.Down.Store(true)
		sleep(keyLife - time.Minute)
		f.Configure(issuertest.Settings())
		f.gives(nil, token, "known keys serve, also after a reload")
		f.gives(ErrNoKey, buyer().SignedBy("second"))

		sleep(time.Minute)
		f.gives(ErrNoKey, token, "the keys are too old")
	})
}

func TestAnAnswerThatIsNoKeySetWithdrawsNoKey(t *testing.T) {
	run(t, func(f *fixture) {
		f.start()
		for _, body := range []string{"<html>", "{}", `{"keys": 1}`, `{"keys": [` + strings.Repeat(" ", 1<<20) + `]}`} {
			f.issuer.Publish([]byte(body))
			sleep(refreshEvery)
			f.gives(nil, buyer().Token())
		}
		odd := `{"keys":[null,{"kty":"new"},{"kty":"oct","k":"c2VjcmV0"},`
		f.issuer.Publish([]byte(strings.Replace(string(issuertest.KeySet("second")), `{"keys":[`, odd, 1)))
		sleep(refreshEvery)
		f.gives(nil, buyer().SignedBy("second"))
		assert.Len(f, f.current.Load().keys.last.Load().keys, 1)
	})
}

func TestAnIssuerThatHangsHoldsUpChecksOnlyOnce(t *testing.T) {
	run(t, func(f *fixture) {
		f.start()
		f.issuer.Hangs.Store(true)
		var waited time.Duration
		for range 60 {
			began := time.Now()
			f.gives(ErrNoKey, buyer().SignedBy("second"))
			f.gives(nil, buyer().Token())
			waited += time.Since(began)
			sleep(time.Second)
		}
		assert.Equal(f, fetchWait, waited)
	})
}

func TestAnotherIssuerDoesNotGetTheOldKeys(t *testing.T) {
	run(t, func(f *fixture) {
		f.start()
		settings := issuertest.Settings()
		settings.Issuer += "/other"
		f.Configure(settings)
		f.gives(ErrNoKey, buyer().With("iss", settings.Issuer).Token())
		f.Configure(nil)
		f.gives(errNotConfigured, buyer().Token())
	})
}

func FuzzParseKeys(f *testing.F) {
	f.Add(issuertest.KeySet("first"))
	f.Fuzz(func(t *testing.T, body []byte) {
		keys, _ := parseKeys(body)
		for _, key := range keys {
			assert.True(t, key.IsPublic())
		}
	})
}
