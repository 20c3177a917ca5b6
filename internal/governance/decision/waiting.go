package decision

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// This file has the life of a delegation that needs approval. What operators see and do is in approvals.go.
//
// Such a delegation is open, so whatever stops or expires open work also finds it. But it reserves nothing until it
// has been approved and its sender asks again. Only then is it allowed, so its time and its budget window do
// not depend on how long a person took, or on how long the sender was down.

const (
	// approvalLimitRetry is the time after which a sender may try again when too many approvals wait, in seconds.
	approvalLimitRetry = 60
	// leastAbandoned is how many approvals an originator may abandon in an hour, however low max_waiting_approvals is.
	leastAbandoned = 100
	// longestWaitSeconds keeps a sender's limit from overflowing. No approval stays open for this long.
	longestWaitSeconds = 366 * 24 * 60 * 60
)

var (
	parentIsOver = appCause("the parent delegation has ended")
	timeIsOver   = appCause("its sender or its parent has no time left to wait")
	userIsErased = governanceCause("its user has been erased")
)

func governanceCause(reason string) cause {
	return cause{signer: protocol.GovernanceID, reason: reason, public: reason}
}

// appCause is for an end that governance notices and an app has brought about.
func appCause(reason string) cause {
	why := governanceCause(reason)
	why.byApp = true
	return why
}

func needsApproval(d *ledger.Delegation, by policy.Approvers) string {
	return fmt.Sprintf("rule %s of %s needs approval by %s", d.RuleID, d.Originator, by)
}

func cannotAsk(d *ledger.Delegation, by policy.Approvers, why string) *protocol.Decision {
	return deny(protocol.ReasonApprovalRequired, "%s, and %s", needsApproval(d, by), why)
}

const cannotWait = "the sender cannot wait for it"

// checkMayWait returns a denial if no approval can be opened for d, and otherwise nil. OverLimit is the denial by a
// budget or the rate, if any. It applies now only if waiting cannot help, so that nobody is asked in vain.
func (j *judge) checkMayWait(
	d *ledger.Delegation, r *protocol.Request, by policy.Approvers, overLimit *protocol.Decision,
) *protocol.Decision {
	most := j.policy.Originator(d.Originator).MaxWaitingApprovals
	switch {
	case overLimit != nil && overLimit.RetryAfterSeconds == 0:
		return overLimit
	case !r.CanWait:
		return cannotAsk(d, by, cannotWait)
	case r.ContextSHA256 == "" || r.InputsSHA256 == "":
		return cannotAsk(d, by, "the REQUEST lacks context_sha256 or inputs_sha256, which tie an approval to what runs")
	case d.User.Erased():
		return cannotAsk(d, by, "its user has been erased, so its facts cannot be kept for an approver")
	case j.WaitingApprovals(d.Originator) >= int64(most):
		denial := deny(protocol.ReasonApprovalLimit,
			"%s already has as many approvals waiting as it may (%d); "+
				"try again when some are decided, or raise max_waiting_approvals",
			d.Originator, most)
		denial.RetryAfterSeconds = approvalLimitRetry
		return denial
	}
	return j.checkAbandoned(d.Originator, max(most, leastAbandoned))
}

// checkAbandoned returns a denial if the originator's chains have abandoned too many approvals in this hour.
// A wait uses no rate and no budget, so an app could otherwise open and withdraw approvals without end, with a
// notification for each.
func (j *judge) checkAbandoned(originator string, most int) *protocol.Decision {
	w := j.abandonedWindow(originator)
	if j.Used(w) < int64(most) {
		return nil
	}
	return j.retryAfter(w, deny(protocol.ReasonApprovalLimit,
		"%s has abandoned as many undecided approvals in this hour as it may (%d); "+
			"wait until %s, or raise max_waiting_approvals",
		originator, most, endOf(w)))
}

func (j *judge) abandonedWindow(originator string) ledger.Window {
	return ledger.WindowAt(originator, ledger.Abandoned, time.Hour, j.Now)
}

// newApproval returns the approval that a REQUEST would open, without an id.
func (j *judge) newApproval(c provenChain, r *protocol.Request, needs *policy.Approval) ledger.Approval {
	a := ledger.Approval{By: needs.By, LastsMS: needs.Expires.Milliseconds()}
	if c.root != nil {
		a.WantedUntil = c.root.ExpiresAt
	}
	if r.MaxWaitSeconds > 0 {
		wait := time.Duration(min(r.MaxWaitSeconds, longestWaitSeconds)) * time.Second
		a.WantedUntil = j.endOfWait(&a, wait.Milliseconds())
	}
	return a
}

// endOfWait returns the time that is ms from now, or the earlier one at which the approval is no longer wanted.
func (j *judge) endOfWait(a *ledger.Approval, ms int64) int64 {
	end := j.Now.UnixMilli() + ms
	return min(end, cmp.Or(a.WantedUntil, end))
}

// waitAnswer tells the sender of d to wait for an approval until the given time.
func (j *judge) waitAnswer(d *ledger.Delegation, a *ledger.Approval, until int64) *protocol.Decision {
	approval := onWire(a)
	approval.ExpiresInSeconds = async.Seconds(time.UnixMilli(until).Sub(j.Now))
	return &protocol.Decision{
		Decision: protocol.Wait, Reason: needsApproval(d, a.By), RuleID: d.RuleID, Approval: approval,
	}
}

func onWire(a *ledger.Approval) *protocol.Approval {
	return &protocol.Approval{ID: a.ID, Groups: policy.Approvers(a.By).Groups()}
}

// askApproval opens an approval for a delegation that was just added.
func (j *judge) askApproval(
	signer string, r *protocol.Request, c provenChain, d *ledger.Delegation, a ledger.Approval,
) protocol.Ruling {
	a.ID = "apr-" + strings.ToLower(rand.Text()[:16])
	j.OpenApproval(d, a)
	d.ExpiresAt = j.endOfWait(&a, a.LastsMS)
	j.expiresSoon = j.expiresSoon || d.ExpiresAt < j.Now.Add(sweepPause).UnixMilli()
	if c.root != nil && !c.root.Terms.ChildWaited {
		c.root.Terms.ChildWaited = true
		j.Rewrite(c.root)
	}
	ruling := j.appendDecision(signer, r, d, j.waitAnswer(d, &a, d.ExpiresAt))
	j.Append(j.approvalEntry(d, signer, audit.OutcomeAsked, ruling.Decision.Reason))
	j.notifyApprovers(d)
	return ruling
}

// approvalEntry returns the audit entry for a step of d's approval. Its digests say exactly what is approved.
func (j *judge) approvalEntry(d *ledger.Delegation, signer, outcome, reason string) audit.Entry {
	e := j.entry(audit.EventApproval, signer, d, outcome)
	e.RuleID = d.Terms.Approval.ID
	e.Reason = reason
	e.DurationMS = max(j.Now.UnixMilli()-d.CreatedAt, 0)
	e.ContextSHA256 = d.ContextSHA256
	e.FactsSHA256 = d.FactsSHA256
	return e
}

// changeApproval moves d's approval to another state, and returns the audit entry that must be appended for that.
func (j *judge) changeApproval(d *ledger.Delegation, to ledger.ApprovalState, signer, reason string) audit.Entry {
	e := j.approvalEntry(d, signer, string(to), reason)
	if d.Terms.Approval.State == ledger.ApprovalWaiting {
		j.waits = append(j.waits, endedWait{d.Originator, to, time.Duration(e.DurationMS) * time.Millisecond})
	}
	j.SetApprovalState(d, to)
	return e
}

// answerWaiting answers the repeat of a REQUEST that has been told to wait.
func (j *judge) answerWaiting(d *ledger.Delegation, r *protocol.Request) *protocol.Decision {
	c, proven := j.proveChain(senderOf(d), d.Originator, d.Key.ID())
	a := d.Terms.Approval
	switch {
	case wasStopped(d):
		denial := deny(protocol.ReasonSuspended, "%s", a.Lapse)
		denial.Stopped = true
		return denial
	case !d.Open():
		return deny(protocol.ReasonApprovalExpired, "approval %s was withdrawn: %s", a.ID, a.Lapse)
	case !proven:
		return parentEnded()
	case a.State == ledger.ApprovalApproved:
		j.useApproval(c, d)
		return decisionOf(d)
	case !r.CanWait:
		return cannotAsk(d, a.By, cannotWait)
	}
	return j.waitAnswer(d, a, d.ExpiresAt)
}

// useApproval judges an approved delegation again, and allows or denies it for good.
func (j *judge) useApproval(c provenChain, d *ledger.Delegation) {
	if !j.judgeApproved(senderOf(d), c, d) {
		return
	}
	d.Decision = protocol.Allow
	d.Terms.Approval.UsedAt = j.Now.UnixMilli()
	j.start(c, d)
	j.appendAfterWait(senderOf(d), d)
}

// judgeApproved reports whether an approved delegation could be allowed now. If not, it denies it for good.
func (j *judge) judgeApproved(signer string, c provenChain, d *ledger.Delegation) bool {
	denial := j.checkApproved(c, d)
	if denial != nil {
		d.Terms.Approval.Lapse = denial.Reason
		j.denyWaiting(signer, d, denial)
	}
	return denial == nil
}

func (j *judge) checkApproved(c provenChain, d *ledger.Delegation) *protocol.Decision {
	if denial := j.checkNotStopped(d); denial != nil {
		return denial
	}
	if denial := j.checkUser(c, userProof{}); denial != nil && !d.Terms.UserVerified {
		return denial
	}
	needs, denial := j.checkPolicy(c, d)
	if needs != nil && !needs.By.Admits(d.Terms.Approval.OperatorGroups) {
		return cannotAsk(d, needs.By, "it was approved for other groups before the policy changed; delegate again")
	}
	return denial
}

// denyWaiting gives a waiting delegation its denial, and closes it.
func (j *judge) denyWaiting(signer string, d *ledger.Delegation, denial *protocol.Decision) {
	setDenial(d, denial)
	j.reject(d)
	j.appendAfterWait(signer, d)
}

// appendAfterWait saves the ALLOW or the DENY that ends a wait, and adds it to the audit log.
func (j *judge) appendAfterWait(signer string, d *ledger.Delegation) {
	j.Rewrite(d)
	e := j.entry(audit.EventRequest, signer, d, string(d.Decision))
	e.ReasonCode = d.ReasonCode
	e.Reason = d.Reason
	e.ContextSHA256 = d.ContextSHA256
	e.FactsSHA256 = d.FactsSHA256
	// It is never zero, which tells this entry from a delegation's first.
	e.DurationMS = max(j.Now.UnixMilli()-d.CreatedAt, 1)
	j.Append(e)
}

// tellSender makes the sender of a waiting delegation ask again. After the order is gone, the sender does so by itself.
func (j *judge) tellSender(d *ledger.Delegation) {
	j.OrderAskAgain(d, time.UnixMilli(max(d.ExpiresAt, j.Now.UnixMilli())).Add(grace))
}

// expireWaiting ends a waiting delegation that is overdue.
func (j *judge) expireWaiting(d *ledger.Delegation) {
	j.tellSender(d)
	a := d.Terms.Approval
	if d.ExpiresAt == a.WantedUntil {
		// This is no denial, so that the outcome is the same if the sender's record comes first.
		j.withdraw(d, timeIsOver)
		d.Status = ledger.StatusExpired
		j.Append(j.entry(audit.EventExpiry, protocol.GovernanceID, d, string(d.Status)))
		return
	}
	a.Lapse = "nobody decided in time"
	if a.State == ledger.ApprovalApproved {
		a.Lapse = "it was approved, but its sender did not use it in time"
	}
	j.Append(j.changeApproval(d, ledger.ApprovalExpired, protocol.GovernanceID, a.Lapse))
	j.denyWaiting(protocol.GovernanceID, d, deny(protocol.ReasonApprovalExpired,
		"approval %s by %s has expired: %s", a.ID, policy.Approvers(a.By), a.Lapse))
}

// withdraw closes a waiting delegation with no decision and no charge. The caller sets its status.
func (j *judge) withdraw(d *ledger.Delegation, why cause) {
	if why.byApp && d.Terms.Approval.State == ledger.ApprovalWaiting {
		j.Spend(j.abandonedWindow(d.Originator), 1)
	}
	d.Terms.Approval.Lapse = why.public
	j.Append(j.changeApproval(d, ledger.ApprovalWithdrawn, why.signer, cmp.Or(why.reason, why.public)))
	j.close(d)
}

// stopWaitingBelow stops the sub-delegations of d that wait, and returns how many there were.
func (j *judge) stopWaitingBelow(d *ledger.Delegation, why cause) (stopped int64) {
	for _, child := range j.WaitingBelow(d) {
		stopped += j.stop(child, why)
	}
	return stopped
}
