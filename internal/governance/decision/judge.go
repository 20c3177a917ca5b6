package decision

import (
	"fmt"
	"strings"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// judge answers messages within one transaction, with one version of the policy.
type judge struct {
	*ledger.Batch
	opts    *Options
	policy  *policy.Policy
	limits  refusalLimits
	charges []charge
	waits   []endedWait
	// expiresSoon says that an approval was opened which may expire before the next sweep.
	expiresSoon bool
	// usersChecked says that the config has `users`, and usersRequired is users.required.
	usersChecked, usersRequired bool
}

func (j *judge) decide(signer string, r *protocol.Request, proof userProof) protocol.Ruling {
	if r.MessageType == protocol.TypeVerify {
		return j.verify(signer, r)
	}
	return j.request(signer, r, proof)
}

// find returns a delegation, or nil. It first expires a delegation that is overdue, so that no answer depends on when
// the sweep runs.
func (j *judge) find(key ledger.Key) *ledger.Delegation {
	d := j.Get(key)
	switch {
	case d == nil || !d.Open() || j.Now.UnixMilli() < d.ExpiresAt:
	case d.Waiting():
		j.expireWaiting(d)
	default:
		d.Status = ledger.StatusExpired
		j.settle(d, nil)
		j.Append(j.entry(audit.EventExpiry, protocol.GovernanceID, d, string(d.Status)))
	}
	return d
}

// close ends the time in which d is open.
func (j *judge) close(d *ledger.Delegation) {
	d.ExpiresAt = 0
	d.ClosedAt = j.Now.UnixMilli()
}

// findSentBy returns the delegation with this id if sender is the app that sends it, and otherwise nil.
func (j *judge) findSentBy(sender, originator string, id protocol.ID) *ledger.Delegation {
	if !id.Chain(originator).Links(originator, sender) {
		return nil
	}
	return j.find(ledger.KeyOf(originator, id))
}

// entry returns the audit entry for an event of d.
func (j *judge) entry(event audit.Event, signer string, d *ledger.Delegation, outcome string) audit.Entry {
	return audit.Entry{
		Event: event, Signer: signer, DelegationID: d.Key.ID(), ParentID: d.Terms.ParentID,
		Originator: d.Originator, Delegate: d.Delegate, CapabilityID: d.CapabilityID,
		Outcome: outcome, RuleID: d.RuleID, Settlement: d.Settlement, Tokens: d.Tokens, USD: d.USD,
		PolicySHA256: j.policy.SHA256, User: audit.User{UserHash: d.User.UserHash}, UserVerified: d.Terms.UserVerified,
	}
}

// appendDecision adds the answer to r to the audit log, and returns it as a ruling.
func (j *judge) appendDecision(
	signer string, r *protocol.Request, d *ledger.Delegation, decision *protocol.Decision,
) protocol.Ruling {
	e := j.entry(audit.Event(r.MessageType), signer, d, string(decision.Decision))
	e.ReasonCode = decision.ReasonCode
	e.Reason = decision.Reason
	e.ContextSHA256 = strings.ToLower(r.ContextSHA256)
	if r.MessageType == protocol.TypeRequest {
		e.FactsSHA256 = d.FactsSHA256
		if e.Reason == "" && d.Terms.Continues != "" {
			e.Reason = "continues " + string(d.Terms.Continues)
		}
	}
	j.Append(e)
	return protocol.Ruling{Decision: decision}
}

// denyOutsider denies a signer that has no part in the delegation. The audit entry names no originator, because the
// signer's claim to act for it is not proven.
func (j *judge) denyOutsider(signer string, r *protocol.Request, denial *protocol.Decision) protocol.Ruling {
	if r.DryRun {
		return protocol.Ruling{Decision: denial}
	}
	if !j.limits.denials.Allow(signer) {
		return protocol.Ruling{Error: ErrThrottled}
	}
	d := &ledger.Delegation{
		Key:          ledger.KeyOf(r.AppID, r.DelegationID),
		Delegate:     r.Delegate,
		CapabilityID: r.CapabilityID,
	}
	return j.appendDecision(signer, r, d, denial)
}

func deny(code protocol.ReasonCode, format string, args ...any) *protocol.Decision {
	return &protocol.Decision{Decision: protocol.Deny, ReasonCode: code, Reason: fmt.Sprintf(format, args...)}
}
