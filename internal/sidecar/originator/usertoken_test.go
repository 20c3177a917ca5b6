package originator

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/issuertest"
	"imdp/internal/test/kit/memnet"
)

func requestFor(token protocol.UserToken, idempotencyKey string) *Submission {
	sub := request("b")
	sub.UserToken = token
	sub.IdempotencyKey = idempotencyKey
	return sub
}

func buyer() issuertest.Claims { return issuertest.For("buyer") }

// accepts makes governance verify the given tokens, deny all others, and allow a request that has none.
func (f *fixture) accepts(tokens ...protocol.UserToken) {
	f.net.On(governance, protocol.PathRequest, func(body []byte) memnet.Reply {
		var r protocol.Request
		assert.Nil(f, protocol.Unmarshal(body, &r))
		decision := protocol.Decision{
			Decision:   protocol.Deny,
			ReasonCode: protocol.ReasonUserToken,
			Reason:     "bad token",
		}
		if r.UserToken == "" {
			return allow
		}
		if slices.Contains(tokens, r.UserToken) {
			decision = protocol.Decision{
				Decision:       protocol.Allow,
				Governance:     &protocol.Governance{UserVerified: true},
				VerifiedUserID: r.UserToken.ClaimedSubject(),
			}
		}
		return memnet.Reply{Status: http.StatusOK, Body: decision}
	})
}

func (f *fixture) storedToken(id protocol.ID) []byte {
	d, err := f.store.DelegationToSend(f.Context(), id)
	require.NoError(f, err)
	return d.SealedUserToken
}

func TestUserTokens(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"a token is kept encrypted until governance has answered": func(f *fixture) {
			token := buyer().Token()
			f.net.Always(governance, protocol.PathRequest, down)
			f.net.Always("b", protocol.PathDelegate, down)
			id := f.submit(requestFor(token, ""))
			require.NotEmpty(f, f.storedToken(id))
			assert.NotContains(f, string(f.storedToken(id)), string(token))

			f.accepts(token)
			sleep(6 * time.Second)
			assert.Nil(f, f.storedToken(id))
			f.net.Always("b", protocol.PathDelegate, accepted)
			sleep(6 * time.Second)
			f.is(id, protocol.StatusRunning, "")
			assert.NotContains(f, string(f.net.Received("b", protocol.PathDelegate)[0]), string(token))
		},
		"every other step deletes it too": func(f *fixture) {
			token := buyer().Token()
			f.accepts(token)
			running, denied := f.submit(requestFor(token, "")), f.submit(requestFor("other", ""))
			f.net.Always(governance, protocol.PathRequest, memnet.Reply{Status: http.StatusOK, Body: protocol.Decision{
				Decision: protocol.Wait,
				Approval: &protocol.Approval{ID: "1", Groups: []string{"g"}, ExpiresInSeconds: 60},
			}})
			waiting := f.submit(requestFor(token, ""))
			unoffered := requestFor(token, "")
			unoffered.CapabilityID = "none"
			refused := f.submit(unoffered)
			sleep(time.Second)
			for _, id := range []protocol.ID{running, denied, waiting, refused} {
				assert.Nil(f, f.storedToken(id), f.get(id).Status)
			}
		},
		"an ALLOW that ignores the token is refused and released": func(f *fixture) {
			id := f.submit(requestFor(buyer().Token(), ""))
			d := f.is(id, protocol.StatusRejected, protocol.CodeGovernanceDenied)
			assert.Contains(f, d.Error.Message, "must be upgraded")
			assert.Zero(f, f.atB(protocol.PathDelegate))
			assert.Equal(f, &protocol.Tokens{}, f.records(id)[0].Tokens)

			dry, err := f.DryRun(f.Context(), f.caller, requestFor(buyer().Token(), ""))
			require.NoError(f, err)
			assert.Equal(f, protocol.ReasonUserToken, dry.Error.ReasonCode)
		},
		"a token that waits for the issuer holds up no other work": func(f *fixture) {
			f.net.On(governance, protocol.PathRequest, func(body []byte) memnet.Reply {
				if strings.Contains(string(body), "user_token") {
					return problem(http.StatusTooManyRequests, protocol.CodeIssuerUnavailable, "no keys")
				}
				return allow
			})
			token := buyer().Token()
			var waiting protocol.ID
			for range f.opts.Limits.MaxPending {
				waiting = f.submit(requestFor(token, ""))
			}
			sleep(2 * time.Second)
			assert.Equal(f, "no keys", f.is(waiting, protocol.StatusPending, "").WaitingReason)
			_, err := f.Create(f.Context(), f.caller, requestFor(token, ""))
			assert.Equal(f, protocol.CodeOverloaded, codeOf(err))
			f.ask()
			assert.Equal(f, 1, f.atB(protocol.PathDelegate))

			f.accepts(token)
			sleep(6 * time.Second)
			f.is(waiting, protocol.StatusRunning, "")
		},
		"a repeat needs the same token, or a valid one for the same user": func(f *fixture) {
			first, refreshed, guests := buyer().Token(), buyer().With("jti", 2).Token(), issuertest.For("guest").Token()
			f.accepts(first, refreshed, guests)
			id := f.submit(requestFor(first, "key"))
			assert.Equal(f, id, f.submit(requestFor(refreshed, "key")))
			refusal := func(sub *Submission) protocol.Code {
				d, err := f.Create(f.Context(), f.caller, sub)
				assert.Nil(f, d)
				return codeOf(err)
			}
			asserted := requestFor("", "key")
			asserted.UserID = "buyer"
			assert.Equal(f, protocol.CodeDelegationConflict, refusal(asserted))
			assert.Equal(f, protocol.CodeDelegationConflict, refusal(requestFor(guests, "key")))
			assert.Equal(f, protocol.CodeForbidden, refusal(requestFor(buyer().SignedBy("forged"), "key")))

			f.net.Always(governance, protocol.PathRequest, down)
			assert.Equal(f, protocol.CodeUnavailable, refusal(requestFor(refreshed, "key")))
			assert.Equal(f, id, f.submit(requestFor(first, "key")))
		},
		"a refused token frees its idempotency key": func(f *fixture) {
			fresh := buyer().Token()
			f.accepts(fresh)
			expired := f.submit(requestFor(buyer().With("exp", 1).Token(), "key"))
			f.is(expired, protocol.StatusRejected, protocol.CodeGovernanceDenied)
			assert.NotEqual(f, expired, f.submit(requestFor(fresh, "key")))
			assert.Equal(f, 1, f.atB(protocol.PathDelegate))
		},
		"a token must fit, and be for a root": func(f *fixture) {
			for _, token := range []string{"Bearer x", strings.Repeat("x", protocol.MaxUserToken+1)} {
				_, err := f.Create(f.Context(), f.caller, requestFor(protocol.UserToken(token), ""))
				assert.Equal(f, protocol.CodeInvalidMessage, codeOf(err))
			}
			f.becomeAgent("c")
			_, err := f.Create(f.Context(), f.caller, requestFor(buyer().Token(), ""))
			assert.ErrorContains(f, err, "user_token must be left out")
		},
	})
}
