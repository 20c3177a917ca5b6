package decision

import (
	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
)

// ErrGrantLive postpones a record. Until the delegate has used the grant or can no longer use it, the ALLOW must keep
// its reservation, or a sender could start many tasks with one.
var ErrGrantLive = protocol.Errorf(protocol.CodeOverloaded,
	"the grant of this delegation can still start its work; send the record again in a moment").RetryAfter(1)

// StartedUnderGrant ends the reason in the audit entry of a VERIFY that was denied after its work had begun.
const StartedUnderGrant = "the work had started under a grant"

// grant returns a sealed grant for a new ALLOW that needed no approval, or "" if it gets none.
func (j *judge) grant(d *ledger.Delegation, r *protocol.Request) string {
	// At depth 2, only a VERIFY can tell whether the parent is still open.
	if !r.WantsGrant || d.Terms.ParentID != "" || r.ContextSHA256 == "" || r.InputsSHA256 == "" ||
		j.opts.KeyOf == nil {
		return ""
	}
	// The grant opens only for a delegate that would state the same work as r, so this is what its VERIFY would get.
	verified := coverNeeds(d, r)
	key := j.opts.KeyOf(d.Delegate)
	if key == nil || verified.Decision != protocol.Allow {
		return ""
	}
	grant := protocol.Grant{IssuedAt: d.CreatedAt, TimeoutSeconds: r.TimeoutSeconds, Governance: *verified.Governance}
	sealed := key.SealGrant(&grant, r)
	if len(sealed) > signing.MaxGrant {
		return ""
	}
	if j.opts.Ledger.Shared() {
		// A replica of the first release would take the RECORD, and free the reservation, while the grant is live.
		j.ShutOutFirstRelease()
	}
	d.Terms.Granted = true
	return sealed
}

// grantIsLive reports whether d is open, and its delegate may start it without governance having heard of that.
func (j *judge) grantIsLive(d *ledger.Delegation) bool {
	return d.Terms.Granted && d.Open() && d.VerifiedAt == 0 &&
		j.Now.UnixMilli() < d.CreatedAt+protocol.GrantLife.Milliseconds()
}

// verifyGranted answers the VERIFY of work that has started under a grant. The delegate has already compared the work
// with the grant. Whatever the answer, and even if the ALLOW has closed, the work has run and is not free.
func (j *judge) verifyGranted(signer string, d *ledger.Delegation, r *protocol.Request) protocol.Ruling {
	decision := j.checkNotStopped(d)
	if decision == nil {
		decision = decisionOf(d)
	}
	if r.DryRun || d.VerifiedAt != 0 {
		return protocol.Ruling{Decision: decision}
	}
	d.VerifiedAt = j.Now.UnixMilli()
	if d.Open() {
		d.Status = protocol.StatusRunning
	} else if d.Settlement == audit.Released {
		j.settle(d, nil)
	}
	confirmed := *r
	confirmed.CapabilityID = d.CapabilityID
	confirmed.ContextSHA256 = d.ContextSHA256
	confirmed.InputsSHA256 = d.Terms.InputsSHA256
	j.noteInputs(d, &confirmed)
	logged := *decision
	if decision.Decision == protocol.Deny {
		logged.Reason += "; " + StartedUnderGrant
	}
	j.appendDecision(signer, &confirmed, d, &logged)
	return protocol.Ruling{Decision: decision}
}
