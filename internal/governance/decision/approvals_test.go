package decision_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

const approvalPolicy = `
originators:
  - app_id: a
    budget: {tokens: 300, per: 1h, default_max_tokens: 100}
    rate: {delegations: 3, per: 1h}
    max_waiting_approvals: 5
    may_delegate:
      - {id: plain, to: b, capabilities: [other], context_types: [doc]}
      - id: refunds
        to: "*"
        capabilities: [work]
        context_types: [doc]
        when: facts.amount <= 10000
        approval: {when: facts.amount > 500, by: [finance], expires: 4h}
`

var (
	lead   = operator.Operator{Name: "lead", Subject: "u-7", Groups: []string{"finance"}}
	deputy = operator.Operator{Name: "oidc:deputy@example.com", Subject: "s-9", Groups: []string{"legal", "finance"}}
	lawyer = operator.Operator{Name: "lawyer", Groups: []string{"legal"}}
)

func withApprovals(t *testing.T, test func(t *testing.T, s *server)) {
	withPolicy(t, approvalPolicy, test)
}

// refund is a REQUEST of a's that needs approval, by a sender that can wait.
func refund(id protocol.ID, delegate string, changes ...change) *protocol.Request {
	waits := func(r *protocol.Request) {
		r.CanWait = true
		r.ContextSHA256 = inputsC
	}
	return hop("a", id, delegate, append([]change{stating(`{"amount":900}`), waits}, changes...)...)
}

func waitingAtMost(seconds int) change {
	return func(r *protocol.Request) { r.MaxWaitSeconds = seconds }
}

// await requests r, requires that it must wait, and returns the id of its approval.
func (s *server) await(r *protocol.Request) string {
	s.t.Helper()
	answer := s.ask(senderOf(r), r)
	require.Equal(s.t, protocol.Wait, answer.Decision, answer.Reason)
	return answer.Approval.ID
}

func (s *server) approve(who operator.Operator, id string) {
	s.t.Helper()
	_, err := s.service.Approve(s.t.Context(), who, id, "a private reason")
	require.NoError(s.t, err)
}

// refusalOf tries to approve and to deny, and requires that both are refused alike.
func (s *server) refusalOf(who operator.Operator, id string) protocol.Code {
	s.t.Helper()
	_, approving := s.service.Approve(s.t.Context(), who, id, "")
	_, denying := s.service.Deny(s.t.Context(), who, id, "no")
	require.NotNil(s.t, protocol.AsError(approving), "%s approved: %v", who.Name, approving)
	require.Equal(s.t, approving, denying)
	return protocol.AsError(approving).Code
}

func (s *server) approval(id string) decision.Approval {
	s.t.Helper()
	approval, err := s.service.Approval(s.t.Context(), lead, id)
	require.NoError(s.t, err)
	return approval
}

func (s *server) changePolicy(from, to string) {
	require.Contains(s.t, approvalPolicy, from)
	s.service.SetPolicy(loadPolicy(s.t, strings.Replace(approvalPolicy, from, to, 1)))
}

// notices lists an app's orders as "ask again" or "stop".
func (s *server) notices(appID string) (kinds []string) {
	stops, err := s.store.Stops(s.t.Context(), appID, 0, 100)
	require.NoError(s.t, err)
	for _, stop := range stops {
		if stop.AskAgain {
			kinds = append(kinds, "ask again")
		} else if !stop.Recheck {
			kinds = append(kinds, "stop")
		}
	}
	return kinds
}

func TestAnApprovalCoversOneDelegationAndItsTimeStartsAtTheAllow(t *testing.T) {
	withApprovals(t, func(t *testing.T, s *server) {
		r := refund("big", "b", forUser("u-1"))
		first := s.ask("a", r)
		id := first.Approval.ID
		assert.Equal(t, protocol.Decision{
			Decision: protocol.Wait, RuleID: "refunds", Reason: "rule refunds of a needs approval by finance",
			Approval: &protocol.Approval{ID: id, Groups: []string{"finance"}, ExpiresInSeconds: 4 * 3600},
		}, first)
		s = s.restart()
		assert.Equal(t, first, s.ask("a", r))
		assert.Equal(t, protocol.Deny, s.ask("b", asVerify(r)).Decision)
		assert.Equal(t, ledger.Counts{Delegations: 1}, s.usage("").Total)

		heard := make(chan string, 9)
		s.store.OnStops(func(appID string) { heard <- appID })
		s.pass(3 * time.Hour)
		s.replica().approve(lead, id)
		assert.Equal(t, "a", <-heard)
		assert.Equal(t, []string{"ask again"}, s.notices("a"))
		assert.Equal(t, protocol.Deny, s.ask("b", asVerify(r)).Decision, "the sender has no ALLOW yet")
		for _, other := range []change{
			stating(`{"amount":901}`), withInputs(inputsB), reserving(1), forUser("u-2"),
			func(r *protocol.Request) { r.ContextSHA256 = inputsB },
		} {
			body := protocol.Marshal(refund("big", "b", forUser("u-1"), other))
			assert.Equal(t, http.StatusConflict, s.post("a", protocol.TypeRequest, body).Status)
		}
		assert.NotEqual(t, id, s.await(refund("twin", "b", forUser("u-1"))))

		// The sender is down until after the first expiry.
		s.pass(2 * time.Hour)
		s = s.restart()
		allowed := s.ask("a", r)
		require.Equal(t, protocol.Allow, allowed.Decision, allowed.Reason)
		assert.Equal(t, id, allowed.Approval.ID)
		s = s.restart()
		assert.Equal(t, allowed, s.ask("a", r))
		assert.Equal(t, protocol.ReasonBudget,
			s.ask("a", hop("a", "p", "b", capability("other"), reserving(201), dryRun)).ReasonCode)
		s.pass(2 * time.Minute)
		assert.Equal(t, protocol.Deny, s.verify(r, stating(`{"amount":9000}`)).Decision)
		assert.Equal(t, protocol.Allow, s.ask("b", asVerify(r)).Decision)
		s.end(r, 40)
		assert.Equal(t, protocol.Deny, s.ask("b", asVerify(r)).Decision, "it cannot be used twice")
		s.allow(hop("a", "p", "b", capability("other"), reserving(260), dryRun))

		assert.Equal(t, ledger.Counts{Delegations: 2, Allowed: 1, Success: 1, Reported: 40},
			s.usage("user_id=u-1").Total)
		events := slices.DeleteFunc(s.events("delegation_id=big"), func(e string) bool { return e == "VERIFY DENY" })
		assert.Equal(t, []string{
			"REQUEST WAIT", "APPROVAL ASKED", "APPROVAL APPROVED", "REQUEST ALLOW", "VERIFY ALLOW", "RECORD SUCCESS",
		}, events)
		e := s.audit("outcome=APPROVED").Entries[0]
		assert.Equal(t,
			[]string{"operator:lead", "a private reason", id, inputsC, s.audit("outcome=WAIT").Entries[0].FactsSHA256},
			[]string{e.Signer, e.Reason, e.RuleID, e.ContextSHA256, e.FactsSHA256})
		s.wholeChain()
	})
}

func TestEveryEndOfAWait(t *testing.T) {
	stopped := ledger.Counts{Delegations: 1, Failed: 1}
	denied := ledger.Counts{Delegations: 1, Denied: 1, Rejected: 1}
	ends := []struct {
		name   string
		end    func(s *server, r *protocol.Request, id string)
		state  ledger.ApprovalState
		code   protocol.ReasonCode
		notice string
		counts ledger.Counts
		// onlyRoot is for an end that takes longer than a parent stays open, and onlyChild for one that needs a parent.
		onlyRoot, onlyChild, onlyUndecided bool
	}{
		{
			name: "denied", state: ledger.ApprovalDenied, code: protocol.ReasonApprovalDenied, notice: "ask again",
			counts: denied, onlyUndecided: true,
			end: func(s *server, _ *protocol.Request, id string) {
				_, err := s.service.Deny(s.t.Context(), lead, id, "a private reason")
				require.NoError(s.t, err)
			},
		},
		{
			name: "expired", state: ledger.ApprovalExpired, code: protocol.ReasonApprovalExpired, notice: "ask again",
			counts: denied, onlyRoot: true,
			end: func(s *server, _ *protocol.Request, _ string) { s.pass(4 * time.Hour) },
		},
		{
			name: "sender's time", code: protocol.ReasonApprovalExpired, notice: "ask again",
			counts: ledger.Counts{Delegations: 1, Expired: 1}, onlyChild: true,
			end: func(s *server, _ *protocol.Request, _ string) { s.pass(30 * time.Second) },
		},
		{
			name: "recorded", code: protocol.ReasonApprovalExpired, counts: ledger.Counts{Delegations: 1, Success: 1},
			end: func(s *server, r *protocol.Request, _ string) { s.end(r, 50) },
		},
		{
			name: "cancelled", code: protocol.ReasonSuspended, notice: "stop", counts: stopped,
			end: func(s *server, r *protocol.Request, _ string) {
				assert.EqualValues(s.t, 1, s.cancel(r.DelegationID).Stopped)
			},
		},
		{
			name: "suspended", code: protocol.ReasonSuspended, notice: "stop", counts: stopped,
			end: func(s *server, _ *protocol.Request, _ string) { s.resume(s.suspend(`"app": "c"`).ID) },
		},
		{
			name: "app removed", code: protocol.ReasonSuspended, notice: "stop", counts: stopped,
			end: func(s *server, _ *protocol.Request, _ string) {
				require.NoError(s.t, s.store.Update(s.now, func(b *ledger.Batch) { b.RemoveApp("c") }))
			},
		},
		{
			name: "user erased", code: protocol.ReasonSuspended, notice: "stop", counts: stopped,
			end: func(s *server, _ *protocol.Request, id string) {
				s.answers(http.StatusOK, "POST /v1/audit/erase-user", `{"user_id": "u-1"}`, "true")
				assert.Empty(s.t, s.approval(id).Facts)
			},
		},
		{
			name: "parent recorded", code: protocol.ReasonSuspended, notice: "stop", counts: stopped, onlyChild: true,
			end: func(s *server, r *protocol.Request, _ string) { s.end(hop("a", r.DelegationID.Root(), "b"), 1) },
		},
		{
			name:      "parent cancelled",
			code:      protocol.ReasonSuspended,
			counts:    stopped,
			onlyChild: true,
			end: func(s *server, r *protocol.Request, _ string) {
				assert.EqualValues(s.t, 2, s.cancel(r.DelegationID.Root()).Stopped)
			},
		},
	}
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		w := newWorld(t, newStore(), approvalPolicy)
		for i, c := range ends {
			// Each end is tried on an approval that nobody has decided, and on one that is approved but not yet used.
			for _, approved := range []bool{false, true} {
				t.Run(fmt.Sprint(c.name, ", approved ", approved), func(t *testing.T) {
					// The cases share a store. Each has an id and a day of its own.
					w.t = t
					w.pass(24 * time.Hour)
					s := w.start()
					s.service.Sweep(t.Context())
					root := protocol.ID(fmt.Sprintf("del-%d-%t", i, approved))
					today := "delegate=c&since=" + s.now().Format(time.DateOnly)
					r := refund(root, "c", forUser("u-1"))
					if approved && !c.onlyRoot || c.onlyChild {
						s.run(hop("a", root, "b", capability("other"), forUser("u-1")))
						r = refund(root+"~a~b~1", "c", waitingAtMost(30))
					}
					id := s.await(r)
					var notices []string
					if approved && !c.onlyUndecided {
						s.approve(lead, id)
						notices = []string{"ask again"}
					}
					c.end(s, r, id)
					s.service.Sweep(t.Context())
					s = s.restart()

					state := c.state
					if state == "" {
						state = ledger.ApprovalWithdrawn
					}
					assert.Equal(t, state, s.approval(id).State)
					assert.Len(t, s.audit(today+"&event=APPROVAL&outcome="+string(state)).Entries, 1)
					if c.notice != "" {
						assert.Equal(t, append(notices, c.notice), s.notices(senderOf(r)))
					}
					assert.Empty(t, s.notices("c"))
					assert.Equal(t, protocol.CodeConflict, s.refusalOf(deputy, id))
					answer := s.ask(senderOf(r), r)
					assert.Equal(t, c.code, answer.ReasonCode)
					assert.Equal(t, c.code == protocol.ReasonSuspended, answer.Stopped)
					assert.NotContains(t, answer.Reason, "private")
					assert.Equal(t, protocol.Deny, s.ask("c", asVerify(r)).Decision)
					assert.Equal(t, c.counts, s.usage(today).Total)
					assert.Equal(t, decision.ApprovalList{Approvals: []decision.Approval{}},
						get[decision.ApprovalList](s, "/v1/approvals"))
					s.end(r, 50)
					assert.Zero(t, s.usage(today).Total.Reported, "work that was never allowed costs nothing")
					s.wholeChain()
				})
			}
		}
	})
}

func TestNoApprovalIsOpenedThatCouldNotBeUsed(t *testing.T) {
	withApprovals(t, func(t *testing.T, s *server) {
		for i, c := range []struct {
			change change
			code   protocol.ReasonCode
			reason string
		}{
			{func(r *protocol.Request) { r.CanWait = false }, protocol.ReasonApprovalRequired, "cannot wait"},
			{func(r *protocol.Request) { r.ContextSHA256 = "" }, protocol.ReasonApprovalRequired, "context_sha256"},
			{withInputs(""), protocol.ReasonApprovalRequired, "inputs_sha256"},
			{reserving(301), protocol.ReasonBudget, "whole budget"},
			{stating(`{"amount":"900"}`), protocol.ReasonCondition, "cannot be evaluated"},
		} {
			answer := s.ask("a", refund(numbered(i), "b", c.change))
			assert.Equal(t, c.code, answer.ReasonCode)
			assert.Contains(t, answer.Reason, c.reason)
		}
		assert.Equal(t, &protocol.Approval{Groups: []string{"finance"}, ExpiresInSeconds: 9},
			s.ask("a", refund("dry", "b", dryRun, waitingAtMost(9))).Approval)
		assert.Equal(t, 4*3600, s.ask("a", refund("dry", "b", dryRun, waitingAtMost(1<<62))).Approval.ExpiresInSeconds)
		assert.Empty(t, s.events("event=APPROVAL"))

		r := refund("big", "b")
		s.await(r)
		r.CanWait = false
		assert.Equal(t, protocol.ReasonApprovalRequired, s.ask("a", r).ReasonCode,
			"only a sender that can wait sees WAIT")
	})
}

func TestOnlyAMemberWhoIsNotTheUserMayDecide(t *testing.T) {
	withApprovals(t, func(t *testing.T, s *server) {
		for i, c := range []struct {
			user        string
			self, other operator.Operator
		}{{"LEAD", lead, deputy}, {"u-7", lead, deputy}, {"Deputy@example.com", deputy, lead}, {"s-9", deputy, lead}} {
			id := s.await(refund(numbered(i), "b", forUser(c.user)))
			assert.Equal(t, protocol.CodeForbidden, s.refusalOf(c.self, id))
			assert.Equal(t, protocol.CodeForbidden, s.refusalOf(lawyer, id))
			s.answers(http.StatusForbidden, "POST /v1/approvals/"+id+"/approve", "", "in the group finance")
			s.answers(http.StatusBadRequest, "POST /v1/approvals/"+id+"/deny", "", "reason is required")
			s.approve(c.other, id)
		}
		s.run(hop("a", "root", "b", capability("other"), forUser("lead")))
		assert.Equal(t, protocol.CodeForbidden, s.refusalOf(lead, s.await(refund("root~a~b~1", "c", forUser("u-1")))))
		s.answers(http.StatusNotFound, "GET /v1/approvals/root", "", "no such approval")
		s.answers(http.StatusNotFound, "POST /v1/approvals/%00/approve", "", "no such approval")
	})
}

func TestTwoOperatorsAtOnceGetOneDecision(t *testing.T) {
	withApprovals(t, func(t *testing.T, s *server) {
		other := s.replica()
		for i := range 10 {
			r := refund(numbered(i), "b")
			id := s.await(r)
			var approving, denying error
			var both sync.WaitGroup
			both.Go(func() { _, approving = s.service.Approve(t.Context(), lead, id, "") })
			both.Go(func() { _, denying = other.service.Deny(t.Context(), deputy, id, "no") })
			both.Wait()
			lost, verdict := denying, protocol.Allow
			if approving != nil {
				require.NoError(t, denying)
				lost, verdict = approving, protocol.Deny
			}
			require.Error(t, lost)
			assert.Equal(t, protocol.CodeConflict, protocol.AsError(lost).Code)
			assert.Equal(t, verdict, other.ask("a", r).Decision)
			assert.Len(t, s.events("event=APPROVAL&delegation_id="+string(r.DelegationID)), 2)
			s.pass(time.Hour)
		}
	})
}

func TestAnApprovedDelegationIsJudgedAgain(t *testing.T) {
	withApprovals(t, func(t *testing.T, s *server) {
		approved := func(id protocol.ID, changes ...change) *protocol.Request {
			s.service.SetPolicy(s.policy)
			r := refund(id, "b", changes...)
			s.approve(lead, s.await(r))
			return r
		}
		r := approved("stricter")
		s.changePolicy("<= 10000", "<= 800")
		assert.Equal(t, protocol.ReasonCondition, s.ask("a", r).ReasonCode)
		s.service.SetPolicy(s.policy)
		assert.Equal(t, protocol.ReasonCondition, s.ask("a", r).ReasonCode, "the denial is final")

		r = approved("other-groups")
		s.changePolicy("[finance]", "[legal]")
		assert.Equal(t, protocol.ReasonApprovalRequired, s.ask("a", r).ReasonCode)

		// This one is asked of legal. While it waits, the policy in force says who may decide, if it names anybody.
		r = refund("corrected", "b", reserving(1))
		id := s.await(r)
		s.service.SetPolicy(s.policy)
		assert.Equal(t, []string{"finance"}, s.approval(id).Groups)
		assert.Equal(t, protocol.CodeForbidden, s.refusalOf(lawyer, id))
		s.changePolicy("> 500", "> 5000")
		assert.Equal(t, id, s.await(r), "an approval that was asked for is still needed")
		s.approve(lawyer, id)
		s.allow(r)

		r = approved("unverified")
		s.service.SetUsers(&config.Users{Issuer: s.http.URL, Audience: "imdp", Required: true})
		assert.Equal(t, protocol.ReasonUserRequired, s.ask("a", r).ReasonCode)
		s.service.SetUsers(nil)

		r = approved("over-budget")
		s.allow(hop("a", "large", "b", capability("other"), reserving(250)))
		assert.Equal(t, protocol.ReasonBudget, s.ask("a", r).ReasonCode)
		r = approved("over-rate", reserving(1))
		s.allow(hop("a", "third", "b", capability("other"), reserving(1)))
		assert.Equal(t, protocol.ReasonRate, s.ask("a", r).ReasonCode)
		total := s.usage("").Total
		assert.Equal(t, []int64{8, 3, 5, 252}, []int64{total.Delegations, total.Allowed, total.Denied, total.Reserved})
	})
}

func TestAnApproverLearnsAtOnceThatTheWorkIsDenied(t *testing.T) {
	withApprovals(t, func(t *testing.T, s *server) {
		for i, c := range []struct {
			during func()
			code   protocol.ReasonCode
		}{
			{func() { s.changePolicy("<= 10000", "<= 800") }, protocol.ReasonCondition},
			{func() { s.allow(hop("a", "large", "b", capability("other"), reserving(250))) }, protocol.ReasonBudget},
		} {
			r := refund(numbered(i), "b")
			id := s.await(r)
			c.during()
			approval, err := s.service.Approve(t.Context(), lead, id, "")
			require.NoError(t, err)
			assert.Len(t, s.notices("a"), i+1)

			s.service.SetPolicy(s.policy)
			answer := s.ask("a", r)
			assert.Equal(t, c.code, answer.ReasonCode)
			assert.Equal(t, answer.Reason, approval.Lapse)
			assert.Equal(t, []string{"REQUEST WAIT", "APPROVAL ASKED", "APPROVAL APPROVED", "REQUEST DENY"},
				s.events("delegation_id="+string(r.DelegationID)))
		}
		s.wholeChain()
	})
}

func TestAnAppCannotOpenAndAbandonApprovalsWithoutEnd(t *testing.T) {
	withApprovals(t, func(t *testing.T, s *server) {
		s.changePolicy("max_waiting_approvals: 5", "max_waiting_approvals: 100")
		var records []*protocol.Record
		var requests []*protocol.Request
		for i := range 98 {
			requests = append(requests, refund(numbered(i), "b"))
			records = append(records, new(ended(requests[i], 0)))
		}
		s.batch("a", requests...)
		_, err := s.service.Record(t.Context(), "a", records)
		require.NoError(t, err)
		s.service.SetPolicy(s.policy)

		// The end of a parent counts, and what operators do does not.
		parent := s.run(hop("a", "root", "b", capability("other")))
		s.await(refund("root~a~b~1", "c"))
		s.end(parent, 1)
		s.await(refund("stopped", "b"))
		s.cancel("stopped")
		s.approve(lead, s.await(refund("approved", "b")))
		s.end(refund("approved", "b"), 0)
		s.await(refund("hurried", "b", waitingAtMost(1)))
		s.pass(time.Second)
		s.service.Sweep(t.Context())

		s = s.restart()
		denial := s.ask("a", refund("over", "b"))
		require.Equal(t, protocol.ReasonApprovalLimit, denial.ReasonCode)
		assert.Contains(t, denial.Reason, "abandoned")
		s.allow(hop("a", "plain", "b", capability("other")))
		s.pass(time.Duration(denial.RetryAfterSeconds) * time.Second)
		s.await(refund("later", "b"))
	})
}

func TestAWaitIsNotOpenWorkOfItsDelegate(t *testing.T) {
	withApprovals(t, func(t *testing.T, s *server) {
		apps := []protocol.DirectoryApp{{AppID: "a"}, {AppID: "b"}}
		require.NoError(t, s.store.Update(s.now, func(b *ledger.Batch) { b.PutDirectory(1, apps) }))
		s.await(refund("big", "b"))
		s.allow(hop("a", "plain", "b", capability("other")))
		fleet, err := s.store.Fleet(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []int64{2, 1}, []int64{fleet.Apps[0].OpenOriginated, fleet.Apps[1].OpenReceived})
	})
}

func TestWaitingApprovalsAreLimitedListedAndKept(t *testing.T) {
	withApprovals(t, func(t *testing.T, s *server) {
		other := s.replica()
		requests := make([]*protocol.Request, 6)
		for i := range requests {
			requests[i] = refund(numbered(i), "b", forUser("u-1"))
		}
		rulings, err := s.service.Decide(t.Context(), "a", requests)
		require.NoError(t, err)
		assert.Equal(t, protocol.ReasonApprovalLimit, rulings[5].Decision.ReasonCode)
		assert.True(t, rulings[5].Decision.Denial().Retryable)
		gone := rulings[0].Decision.Approval.ID
		other.end(requests[0], unreported)
		s.await(refund("room", "b"))
		assert.Equal(t, protocol.ReasonApprovalLimit, other.ask("a", refund("full", "b")).ReasonCode)

		s.pass(time.Hour)
		require.NoError(t, s.store.Prune(t.Context(), s.now()))
		assert.Equal(t, protocol.CodeNotFound, s.refusalOf(lead, gone))
		page := get[decision.ApprovalList](s, "/v1/approvals?limit=3&originator=a")
		assert.Equal(t, 5, page.Waiting)
		assert.Equal(t, decision.Approval{
			ID: rulings[1].Decision.Approval.ID, State: ledger.ApprovalWaiting, DelegationID: "del-1", Originator: "a",
			Chain: []string{"a", "b"}, Delegate: "b", CapabilityID: "work", ContextSHA256: inputsC, UserID: "u-1",
			Facts: `{"amount":900}`, RuleID: "refunds", By: [][]string{{"finance"}}, Groups: []string{"finance"},
			AskedAt: epoch, ExpiresAt: epoch.Add(4 * time.Hour), SecondsLeft: 3 * 3600,
			WhyNot: "this needs an operator in the group finance, which local is not",
		}, page.Approvals[0])
		rest := get[decision.ApprovalList](s, fmt.Sprint("/v1/approvals?after=", page.Next))
		assert.Len(t, rest.Approvals, 2)
		assert.Zero(t, rest.Next)
		assert.Len(t, get[decision.ApprovalList](s, "/v1/approvals?delegation_id=room").Approvals, 1)
		s.answers(http.StatusBadRequest, "GET /v1/approvals?limit=501", "", "limit")

		s.approve(lead, page.Approvals[0].ID)
		s.answers(http.StatusOK, "GET /metrics", "", "imdp_approvals_waiting 4\n")
		s.answers(http.StatusOK, "GET /metrics", "", `imdp_approvals_total{originator="a",outcome="APPROVED"} 1`)
		s.answers(http.StatusOK, "GET /metrics", "", `imdp_approval_wait_seconds_sum{originator="a"} 3600`)
		assert.NotContains(t, s.log.text(), "private")
	})
}

func TestAShortWaitEndsOnTimeWithoutAMessage(t *testing.T) {
	withApprovals(t, func(t *testing.T, s *server) {
		s.changePolicy("4h", "1s")
		s.await(refund("big", "b"))
		s.pass(time.Second)
		meshtest.Eventually(t, "the sender is told", func() bool { return len(s.notices("a")) == 1 })
	})
}

func TestAnErasureWithdrawsMoreApprovalsThanOneCommitHolds(t *testing.T) {
	s := newWorld(t, filepath.Join(t.TempDir(), "store.db"), approvalPolicy).start()
	s.changePolicy("max_waiting_approvals: 5", "")
	requests := []*protocol.Request{refund("kept", "b", forUser("u-2"))}
	for i := range 1030 {
		requests = append(requests, refund(numbered(i), "b", forUser("u-1")))
	}
	_, err := s.service.Decide(t.Context(), "a", requests)
	require.NoError(t, err)
	s.answers(http.StatusOK, "POST /v1/audit/erase-user", `{"user_id": "u-1"}`, "true")
	assert.Equal(t, 1, get[decision.ApprovalList](s, "/v1/approvals").Waiting)
}
