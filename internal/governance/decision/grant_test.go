package decision_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/decision"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
)

func wantingGrant(r *protocol.Request) {
	r.WantsGrant = true
	r.ContextSHA256 = strings.Repeat("c", 64)
	r.InputsSHA256 = strings.Repeat("1", 64)
}

func early(r *protocol.Request) { r.Early = true }

// granted requests a root from a to b, and requires a grant.
func (s *server) granted(id protocol.ID) *protocol.Request {
	s.t.Helper()
	r := hop("a", id, "b", wantingGrant)
	require.NotEmpty(s.t, s.ask("a", r).Grant)
	return r
}

// verifyLate sends the VERIFY of work that has started under a grant.
func (s *server) verifyLate(signer string, r *protocol.Request) protocol.Decision {
	s.t.Helper()
	return s.ask(signer, &protocol.Request{
		Envelope: protocol.NewEnvelope(protocol.TypeVerify), Granted: true,
		DelegationID: r.DelegationID, AppID: r.AppID, Delegate: signer, CapabilityID: r.CapabilityID,
	})
}

func TestAGrantComesOnceAndOnlyForARootThatStatesItsDigests(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		r := hop("a", "root", "b", wantingGrant, models("small", "large"), forUser("u-1"))
		sealed := s.ask("a", r).Grant
		assert.Nil(t, signing.Key(keyOf("a")[0]).OpenGrant(sealed, r), "the sender's key opens it")
		grant := signing.Key(keyOf("b")[0]).OpenGrant(sealed, asVerify(r))
		require.NotNil(t, grant)
		assert.Equal(t, epoch.UnixMilli(), grant.IssuedAt)
		assert.Equal(t, *s.ask("b", asVerify(r)).Governance, grant.Governance)

		for name, other := range map[string]*protocol.Request{
			"a repeat":  r,
			"a dry run": hop("b", "dry", "c", wantingGrant, dryRun),
			"a child":   hop("a", "root~a~b~x", "c", wantingGrant),
			"not asked": hop("b", "1", "c", wantingGrant, func(r *protocol.Request) { r.WantsGrant = false }),
			"no inputs": hop("b", "2", "c", wantingGrant, func(r *protocol.Request) { r.InputsSHA256 = "" }),
			"no digest": hop("b", "3", "c", wantingGrant, func(r *protocol.Request) { r.ContextSHA256 = "" }),
		} {
			answer := s.ask(senderOf(other), other)
			assert.Equal(t, protocol.Allow, answer.Decision, name)
			assert.Empty(t, answer.Grant, name)
		}
	})
}

func TestAGrantKeepsItsReservationUntilItIsUsedOrHasLapsed(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		used, unused := s.granted("used"), s.granted("unused")
		message := protocol.Records{
			Envelope: protocol.NewEnvelope(protocol.TypeRecord),
			Records:  []protocol.Record{ended(used, 10), ended(unused, unreported)},
		}
		send := func() []int {
			answer := s.post("a", protocol.TypeRecord, protocol.Marshal(message))
			return decode[protocol.Receipt](t, answer.Status, answer.Body).Later
		}
		assert.Equal(t, http.StatusTooManyRequests, s.post("a", protocol.TypeRecord, protocol.Marshal(message)).Status,
			"a sender that knows nothing of `later` must keep its records")
		message.CanWait = true
		assert.Equal(t, []int{0, 1}, send())
		s.hasLeft(100)

		assert.Equal(t, protocol.Allow, s.verifyLate("b", used).Decision)
		assert.Equal(t, []int{1}, send())
		s.hasLeft(190)
		assert.Equal(t, []string{"REQUEST ALLOW", "VERIFY ALLOW", "RECORD SUCCESS"}, s.events("delegation_id=used"))
		assert.Equal(t, used.ContextSHA256, s.audit("delegation_id=used").Entries[1].ContextSHA256)

		s.pass(protocol.GrantLife)
		assert.Empty(t, send())
		s.hasLeft(290)
	})
}

func TestWorkThatRanUnderAGrantIsNeverFree(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		recorded, stopped := s.granted("recorded"), s.granted("stopped")
		plain := s.allow(hop("a", "plain", "b"))
		s.pass(protocol.GrantLife)
		s.end(recorded, unreported)
		s.end(plain, unreported)
		assert.Equal(t, protocol.ReasonNotRequested, s.verifyLate("c", recorded).ReasonCode, "another app")
		assert.Equal(t, protocol.ReasonNotRequested, s.verifyLate("b", plain).ReasonCode, "it had no grant")
		assert.Equal(t, [3]int64{100, 0, 0}, s.tokens("a"))

		for range 2 {
			assert.Equal(t, protocol.Allow, s.verifyLate("b", recorded).Decision)
		}
		assert.Equal(t, [3]int64{100, 0, 100}, s.tokens("a"))

		_, err := s.service.Suspend(t.Context(), "local", decision.SuspendRequest{All: true, Reason: "a drill"})
		require.NoError(t, err)
		assert.Equal(t, protocol.ReasonSuspended, s.verifyLate("b", stopped).ReasonCode)
		assert.Equal(t, [3]int64{0, 0, 200}, s.tokens("a"))
		entries := s.audit("delegation_id=stopped").Entries
		assert.Contains(t, entries[len(entries)-1].Reason, decision.StartedUnderGrant)
		s.wholeChain()
	})
}

func TestAnEarlyRequestStoresNoAnswerThatMayChange(t *testing.T) {
	const rules = testPolicy + `
  - app_id: planner
    may_delegate: [{to: b, capabilities: [work], context_types: [doc], approval: {by: [finance]}}]
`
	withPolicy(t, rules, func(t *testing.T, s *server) {
		holder := s.run(hop("a", "holder", "b", reserving(300)))
		before := s.wholeChain()

		full := s.ask("a", hop("a", "next", "b", early))
		assert.Equal(t, protocol.ReasonBudget, full.ReasonCode)
		assert.True(t, full.Provisional)
		waits := hop("planner", "waits", "b", early, wantingGrant, func(r *protocol.Request) { r.CanWait = true })
		answer := s.ask("planner", waits)
		assert.True(t, answer.Provisional)
		assert.Empty(t, answer.Approval.ID)
		assert.Equal(t, before, s.wholeChain())

		s.pass(time.Second)
		s.end(holder, 1)
		s.allow(hop("a", "next", "b"))
		waits.Early = false
		assert.NotEmpty(t, s.ask("planner", waits).Approval.ID)
		assert.False(t, s.ask("a", hop("a", "no-rule", "d", early)).Provisional)
		assert.Equal(t, []string{"REQUEST DENY"}, s.events("delegation_id=no-rule"))
	})
}
