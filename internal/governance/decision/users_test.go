package decision_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/users"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/issuertest"
	"imdp/internal/test/kit/meshtest"
)

func withToken(token protocol.UserToken) change {
	return func(r *protocol.Request) { r.UserToken = token }
}

func tokenOf(subject string) change {
	return withToken(issuertest.For(subject).With("team", "payments").Token())
}

// checkUsers turns `users` on, and waits for the keys.
func (s *server) checkUsers(required bool) {
	settings := issuertest.Settings()
	settings.Required = required
	s.service.SetUsers(settings)
	meshtest.Eventually(s.t, "the issuer's keys", func() bool {
		_, err := s.users.Check(s.t.Context(), issuertest.For("probe").Token())
		return err == nil
	})
}

func TestAVerifiedUserIsKnownDownTheChain(t *testing.T) {
	const rules = `deny: [{when: '!user.verified || user.id != "buyer" || user.claims.team != "payments"'}]` + testPolicy
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		w := newWorld(t, newStore(), rules)
		s := w.start()
		s.checkUsers(false)
		assert.Equal(t, protocol.ReasonDenyRule, s.ask("a", hop("a", "0", "b", forUser("buyer"))).ReasonCode)
		s.allow(hop("a", "1", "b", tokenOf("buyer")))

		// The next process knows no issuer, and reads the user from the store.
		s.stop()
		other := w.start()
		child := other.allow(hop("a", protocol.ID("1").Child(protocol.Chain{"a", "b"}), "c", forUser("guest")))
		terms := other.ask("c", asVerify(child)).Governance
		assert.Equal(t, "buyer", terms.UserID)
		assert.True(t, terms.UserVerified)

		child.UserToken = issuertest.For("guest").Token()
		assert.Equal(t, http.StatusBadRequest, other.post("b", protocol.TypeRequest, protocol.Marshal(child)).Status)
	})
}

func TestARequestIsDeniedForItsUser(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		denied := func(r *protocol.Request, code protocol.ReasonCode, reason string) {
			t.Helper()
			decision := s.ask("a", r)
			assert.Equal(t, code, decision.ReasonCode)
			assert.Contains(t, decision.Reason, reason)
			assert.Equal(t, decision, s.ask("a", r), "a repeat")
		}
		denied(hop("a", "1", "b", tokenOf("buyer")), protocol.ReasonUserToken, "has no `users`")
		s.checkUsers(true)
		denied(hop("a", "2", "b", forUser("buyer")), protocol.ReasonUserRequired, "no user_token")
		denied(hop("a", "3", "b", forUser("guest"), tokenOf("buyer")), protocol.ReasonUserToken, "not the subject")
		expired := issuertest.For("buyer").With("exp", 1).Token()
		denied(hop("a", "4", "b", withToken(expired)), protocol.ReasonUserToken, "expired")
		for _, e := range s.audit("").Entries {
			assert.False(t, e.UserVerified)
		}

		s.allow(hop("a", "5", "b", forUser("buyer"), tokenOf("buyer")))
		s.allow(hop("a", protocol.ID("5").Child(protocol.Chain{"a", "b"}), "c"))
		dry := s.ask("a", hop("a", "6", "d", tokenOf("buyer"), dryRun))
		assert.Equal(t, protocol.ReasonNoRule, dry.ReasonCode)
		assert.Equal(t, "buyer", dry.VerifiedUserID)
	})
}

func TestARepeatNeedsNoValidToken(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.checkUsers(true)
		first := s.ask("a", hop("a", "1", "b", tokenOf("buyer")))
		require.True(t, first.Governance.UserVerified)
		s.issuer.Down.Store(true)
		for _, token := range []protocol.UserToken{
			"", issuertest.For("buyer").With("exp", 1).Token(), issuertest.For("buyer").SignedBy("withdrawn"),
		} {
			assert.Equal(t, first, s.ask("a", hop("a", "1", "b", withToken(token))))
		}
		for _, other := range []change{tokenOf("guest"), forUser("guest")} {
			answer := s.post("a", protocol.TypeRequest, protocol.Marshal(hop("a", "1", "b", other)))
			assert.Equal(t, http.StatusConflict, answer.Status)
		}
	})
}

func TestATokenThatCannotBeCheckedLeavesItsBatchAlone(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.issuer.Down.Store(true)
		s.service.SetUsers(issuertest.Settings())
		waiting := hop("a", "1", "b", tokenOf("buyer"))
		rulings, err := s.service.Decide(t.Context(), "a", []*protocol.Request{waiting, hop("a", "2", "b")})
		require.NoError(t, err)
		assert.Equal(t, protocol.Ruling{Error: users.ErrNoKey}, rulings[0])
		assert.Equal(t, protocol.Allow, rulings[1].Decision.Decision)
		answer := s.post("a", protocol.TypeRequest, protocol.Marshal(waiting))
		assert.Equal(t, http.StatusTooManyRequests, answer.Status)
		assert.Equal(t, time.Second, answer.RetryAfter)
		assert.Equal(t, []string{"REQUEST ALLOW"}, s.events(""))

		s.service.SetUsers(nil)
		s.issuer.Down.Store(false)
		s.checkUsers(false)
		s.allow(waiting)
	})
}

func TestAnAssertedUserIsToldApartButStoppedAndErasedAlike(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.checkUsers(false)
		verified := s.allow(hop("a", "1", "b", tokenOf("buyer")))
		asserted := s.allow(hop("a", "2", "b", forUser("buyer")))
		entries := s.audit("user_id=buyer").Entries
		require.Len(t, entries, 2)
		assert.Equal(t, []bool{true, false}, []bool{entries[0].UserVerified, entries[1].UserVerified})

		suspended := s.suspend(`"user_id": "buyer"`)
		assert.EqualValues(t, 2, suspended.Stopped)
		assert.Equal(t, protocol.ReasonSuspended, s.ask("a", hop("a", "3", "b", tokenOf("buyer"))).ReasonCode)
		s.resume(suspended.ID)
		s.end(verified, 7)
		s.end(asserted, 30)
		total := s.usage("user_id=buyer").Total
		assert.Equal(t, []int64{3, 37, 2, 7},
			[]int64{total.Delegations, total.Reported, total.Verified, total.VerifiedTokens})

		withClaims := func() int {
			_, body := s.local(http.MethodGet, "/v1/decisions", "")
			return strings.Count(string(body), "payments")
		}
		assert.Equal(t, 2, withClaims())
		s.answers(http.StatusOK, "POST "+govapi.PathEraseUser, `{"user_id": "buyer"}`, "true")
		assert.Zero(t, withClaims())
		for _, e := range s.audit("").Entries {
			assert.Equal(t, audit.User{UserHash: e.UserHash}, e.User)
		}
		s.wholeChain()
	})
}

func TestUsersShutOutTheFirstRelease(t *testing.T) {
	for _, required := range []bool{true, false} {
		s, db := startWithSecondConnection(t)
		s.checkUsers(required)
		assert.Equal(t, required, firstReleaseIsShutOut(t, db))
		s.allow(hop("a", "1", "b", tokenOf("buyer")))
		assert.True(t, firstReleaseIsShutOut(t, db))
	}
}

func TestAUserStaysVerifiedThroughAnApproval(t *testing.T) {
	withApprovals(t, func(t *testing.T, s *server) {
		s.checkUsers(true)
		id := s.await(refund("1", "b", tokenOf(lead.Subject)))
		assert.Equal(t, protocol.CodeForbidden, s.refusalOf(lead, id), "the work is for the lead")
		s.approve(deputy, id)
		allowed := s.ask("a", refund("1", "b"))
		require.Equal(t, protocol.Allow, allowed.Decision, allowed.Reason)
		assert.Equal(t, lead.Subject, allowed.Governance.UserID)
		assert.True(t, allowed.Governance.UserVerified)
	})
}
