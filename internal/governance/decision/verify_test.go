package decision_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func digest(hex string) change   { return func(r *protocol.Request) { r.ContextSHA256 = hex } }
func timeout(seconds int) change { return func(r *protocol.Request) { r.TimeoutSeconds = seconds } }

var otherDigest = protocol.Raw("[]").SHA256()

// verify sends the VERIFY of r's delegate, with some changes.
func (s *server) verify(r *protocol.Request, changes ...change) protocol.Decision {
	s.t.Helper()
	v := asVerify(r)
	for _, change := range changes {
		change(v)
	}
	return s.ask(r.Delegate, v)
}

func TestAVerifyMustAgreeWithItsRequest(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		terms := []change{digest(someDigest), timeout(60), forUser("u-1"), models("small"), reserving(100), tier(1)}
		root := s.allow(hop("a", "r", "b", terms...))
		child := s.allow(hop("a", "r~a~b~1", "c", terms...))
		disagreements := []struct {
			change change
			code   protocol.ReasonCode
			says   string
		}{
			{digest(otherDigest), protocol.ReasonNotRequested, "context_sha256"},
			{digest(""), protocol.ReasonNotRequested, "context_sha256"},
			{timeout(61), protocol.ReasonNotRequested, "timeout of 60 s, not 61 s"},
			{forUser("u-2"), protocol.ReasonNotRequested, "another user"},
			{capability("other"), protocol.ReasonNotRequested, "not other"},
			{types(), protocol.ReasonContextType, "(doc)"},
			{models("medium"), protocol.ReasonModel, "(medium)"},
			{models(), protocol.ReasonModel, "stated models"},
			{func(r *protocol.Request) { r.MaxTokens = nil }, protocol.ReasonBudget, "stated max_tokens"},
			{tier(0), protocol.ReasonConsentTier, "stated consent_tier"},
		}
		// The second round shows that an earlier ALLOW does not let a different VERIFY through.
		for range 2 {
			for _, r := range []*protocol.Request{root, child} {
				for _, c := range disagreements {
					decision := s.verify(r, c.change)
					assert.Equal(t, c.code, decision.ReasonCode, c.says)
					assert.Contains(t, decision.Reason, c.says)
				}
				for _, agrees := range []change{digest(strings.ToUpper(someDigest)), timeout(60), forUser("u-1")} {
					assert.Equal(t, protocol.Allow, s.verify(r, agrees).Decision)
				}
			}
		}
	})
}

func TestAVerifyMayBeRepeatedUntilTheDelegationEnds(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		r := s.run(hop("a", "1", "b", digest(someDigest)))
		s = s.restart()
		assert.Equal(t, protocol.Allow, s.verify(r).Decision)
		s.end(r, 1)
		assert.Equal(t, protocol.ReasonNotRequested, s.verify(r).ReasonCode)
		assert.Equal(t, []string{"REQUEST ALLOW", "VERIFY ALLOW", "RECORD SUCCESS", "VERIFY DENY"}, s.events(""))
	})
}

func TestAnAllowStoredWithoutItsStatedTermsIsStillChecked(t *testing.T) {
	s, db := startWithSecondConnection(t)
	root := s.allow(hop("a", "r", "b", digest(someDigest)))
	child := s.allow(hop("a", "r~a~b~1", "c", digest(someDigest)))
	s.stop()
	// Earlier versions wrote these rows without the member "s".
	_, err := db.Exec(`UPDATE delegations SET terms = CAST(json_remove(CAST(terms AS TEXT), '$.s') AS BLOB)`)
	require.NoError(t, err)

	s = s.start()
	assert.Equal(t, protocol.Deny, s.verify(root, timeout(121)).Decision)
	for _, r := range []*protocol.Request{root, child} {
		assert.Equal(t, protocol.Deny, s.verify(r, digest(otherDigest)).Decision)
		assert.Equal(t, protocol.Deny, s.verify(r, timeout(86_400)).Decision)
		assert.Equal(t, protocol.Allow, s.verify(r, timeout(120)).Decision)
	}
}
