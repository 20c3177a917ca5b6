package console_test

import (
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/console"
	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
)

const approvalPolicy = `
deny: [{id: blocked-coupon, capabilities: [refund], when: 'facts.?coupon.orValue("") == "STAFF"'}]
originators:
  - app_id: "*"
    may_delegate:
      - {id: refunds, to: "*", capabilities: [refund], context_types: [doc], approval: {by: [finance], expires: 4h}}
      - {id: exports, to: "*", capabilities: [export], context_types: [doc], approval: {by: [legal, security]}}
`

// newApprovalSite returns a site whose staff also has two viewers in the group finance.
func newApprovalSite(t testing.TB, source string) *site {
	s, access := newSite(t, source, approvalPolicy, epoch), staff()
	for _, name := range []string{"finance-lead", "finance-deputy"} {
		access.Operators = append(access.Operators, config.Operator{
			Name: name, Token: config.Secret(tokenOf(name)),
			Roles: []config.Role{config.RoleViewer}, Groups: []string{"finance"},
		})
	}
	s.operators.Replace(access)
	return s
}

func (s *site) patientRequest(capability, user, facts string) *protocol.Request {
	r := request("triage", protocol.NewID(s.now()), "billing", capability, user)
	r.CanWait, r.ContextSHA256, r.InputsSHA256 = true, strings.Repeat("a", 64), strings.Repeat("b", 64)
	var fault *protocol.Error
	r.Facts, fault = protocol.ParseFacts(protocol.Raw(facts))
	require.Nil(s.t, fault)
	return r
}

// askApproval makes the requests wait, and returns the ids of their approvals.
func (s *site) askApproval(requests ...*protocol.Request) (ids []string) {
	for _, ruling := range s.decide("triage", requests...) {
		require.Equal(s.t, protocol.Wait, ruling.Decision.Decision, ruling.Decision.Reason)
		ids = append(ids, ruling.Decision.Approval.ID)
	}
	return ids
}

// fillInbox adds n approvals. Those for which forFinance holds are refunds.
func (s *site) fillInbox(n int, forFinance func(i int) bool) (finance, others []string) {
	requests := make([]*protocol.Request, n)
	for i := range requests {
		capability := "export"
		if forFinance(i) {
			capability = "refund"
		}
		requests[i] = s.patientRequest(capability, "u-1", fmt.Sprintf(`{"amount": %d}`, i))
	}
	for i, id := range s.askApproval(requests...) {
		if forFinance(i) {
			finance = append(finance, id)
		} else {
			others = append(others, id)
		}
	}
	return finance, others
}

func onEachWithApprovals(t *testing.T, test func(t *testing.T, s *site)) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) { test(t, newApprovalSite(t, newStore())) })
}

func TestTheInboxListsWhatAnOperatorMayDecideFirst(t *testing.T) {
	onEachWithApprovals(t, func(t *testing.T, s *site) {
		lead := s.as("finance-lead")
		assert.Contains(t, lead.text("approvals"), "Nothing waits for approval")
		own := s.askApproval(s.patientRequest("refund", "finance-lead", `{}`))
		// These take more than one step of the search.
		finance, others := s.fillInbox(520, func(i int) bool { return i%10 == 9 })

		var listed []string
		for address := "approvals"; address != ""; {
			page := lead.page(address)
			listed = append(listed, ids(page)...)
			address = strings.Join(find(`rel="next" href="([^"]*)"`, page), "")
		}
		assert.Equal(t, slices.Concat(finance, own, others), listed)
		assert.Equal(t, "refund triage → billing amount 9 number coupon missing u-1 not verified "+
			"finance rule refunds 4 h Decide…", lead.rows("approvals")[0])
		assert.Contains(t, lead.text("fleet"), "Approvals 521 Fleet")
		assert.NotContains(t, s.text("approvals"), "Decide…", "an admin is in no group")
	})
}

func TestAnApprovalIsDecidedOnce(t *testing.T) {
	onEachWithApprovals(t, func(t *testing.T, s *site) {
		lead, deputy := s.as("finance-lead"), s.as("finance-deputy")
		first := s.patientRequest("refund", "u-1", `{"amount": 900}`)
		second := s.patientRequest("refund", "finance-deputy", `{}`)
		waiting := s.askApproval(first, second)
		approved, denied := console.ApprovalPage+waiting[0], console.ApprovalPage+waiting[1]
		chain := "chain?originator=triage&id=" + string(first.DelegationID)
		assert.Contains(t, s.text(chain), "None yet: rule refunds needs approval Approval WAITING")
		assert.Contains(t, s.text(""), "waits for approval")
		assert.NotContains(t, lead.page(approved), "live.js", "a form must not refresh itself")

		refused := func(a answer, status int, text string) {
			t.Helper()
			assert.Equal(t, status, a.StatusCode)
			assert.Contains(t, textOf(a.body), text)
		}
		refused(s.post(approved, "decision", "approve"), http.StatusForbidden, "in the group finance")
		refused(deputy.post(denied, "decision", "approve"), http.StatusForbidden, "done for themselves")
		refused(lead.post(approved), http.StatusBadRequest, "must be approve or deny")
		refused(lead.post(denied, "decision", "deny", "reason", " "), http.StatusBadRequest, "reason")
		refused(lead.do(http.MethodPost, approved, url.Values{"decision": {"approve"}}),
			http.StatusForbidden, "not from this session")
		refused(lead.get(console.ApprovalPage+"apr-none"), http.StatusNotFound, "no such approval")
		assert.NotContains(t, deputy.page(denied), `value="approve"`)

		s.advance(time.Minute)
		assert.Equal(t, approved, lead.post(approved, "decision", "approve").Header.Get("Location"))
		assert.Contains(t, lead.text(approved),
			"Approved By finance-lead at 2027-03-01 09:16:00 Outcome Waiting for the sender")
		refused(deputy.post(approved, "decision", "deny", "reason", "no"), http.StatusConflict,
			"finance-lead has already approved")
		s.ask(first)
		assert.Contains(t, deputy.text(approved), "Outcome Allowed at 2027-03-01 09:16:00")
		assert.Regexp(t, "Approval APPROVED by finance-lead .* Allowed at 1 min", s.text(chain))

		assert.Equal(t, http.StatusSeeOther, lead.post(denied, "decision", "deny", "reason", markup).StatusCode)
		assert.Contains(t, s.text(denied), "Denied By finance-lead at 2027-03-01 09:16:00: "+markup)
		assert.Regexp(t, "Denied refund at billing finance-lead .* Approved refund at billing finance-lead",
			s.text("actions"))
		assert.Contains(t, lead.text("approvals"), "Nothing waits for approval")
	})
}

func TestFactsCannotMisleadAnApprover(t *testing.T) {
	t.Parallel()
	s := newApprovalSite(t, filepath.Join(t.TempDir(), "store.db"))
	long := strings.Repeat("x", 3000) + "end"
	id := s.askApproval(s.patientRequest("refund", "u\u200b1", `{"a": 900, "b": "900", "c": null, "d": ["1"],
		"e": "\u202e009\n\u200b\u00a0", "f": "<img src=x>", "g": "`+long+`"}`))[0]
	for address, shownLong := range map[string]string{
		"approvals":               long[:99] + " and 2,905 more characters",
		console.ApprovalPage + id: long + `"`,
	} {
		assert.Contains(t, s.text(address), `a 900 number b "900" text c null no value d ["1"] list `+
			`e "\u202e009\n\u200b\u00a0" text f "<img src=x>" text g "`+shownLong+` text coupon missing`)
		assert.Contains(t, s.text(address), `u\u200b1 not verified`)
	}
}

// BenchmarkInbox measures the worst case: an operator may decide only the last of 10,000 approvals.
func BenchmarkInbox(b *testing.B) {
	s := newApprovalSite(b, filepath.Join(b.TempDir(), "store.db"))
	s.fillInbox(10_000, func(i int) bool { return i == 9_999 })
	lead := s.as("finance-lead")
	for b.Loop() {
		require.Contains(b, lead.page("approvals"), "For you to decide")
	}
}
