package decision

import (
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// grace is how long past its timeout an ALLOW waits for its record.
const grace = time.Minute

// turn is one transaction's view of the ledger and the policy.
type turn struct {
	*ledger.Batch
	policy  *policy.Policy
	charges []charge
}

// find returns a delegation, or nil. One that is overdue expires first, so no answer depends on when the sweep runs.
func (t *turn) find(key ledger.Key) *ledger.Delegation {
	d := t.Get(key)
	if d != nil && d.Open() && t.Now.UnixMilli() >= d.ExpiresAt {
		d.Status = ledger.StatusExpired
		t.settle(d, nil)
		t.Append(t.entry(audit.EventExpiry, protocol.GovernanceID, d, string(d.Status)))
	}
	return d
}

// settle closes an ALLOW. With no tokens reported, work that may have begun is taken to have used all it was given.
func (t *turn) settle(d *ledger.Delegation, reported *protocol.Tokens) {
	switch {
	case reported != nil:
		t.Charge(d, audit.Reported, reported.Used())
		t.charges = append(t.charges, charge{d.Originator, "reported", d.Tokens})
	case d.VerifiedAt != 0:
		t.Charge(d, audit.Assumed, d.Tokens)
		t.charges = append(t.charges, charge{d.Originator, "assumed", d.Tokens})
	default:
		t.Charge(d, audit.Released, 0)
	}
	if d.Open() {
		d.ExpiresAt, d.ClosedAt = 0, t.Now.UnixMilli()
	}
}

// standing is a signer's right to speak of a delegation in an originator's name.
type standing struct {
	chain protocol.Chain
	// root is the ALLOW at the head of the chain, and nil for a root itself.
	root     *ledger.Delegation
	parentID protocol.ID
}

// standing proves each link of the chain by an ALLOW, open or closed. Without it, nothing is stored under
// the originator's name. Since an id names its sender, no two apps ever have standing for the same one.
func (t *turn) standing(signer, originator string, id protocol.ID) (_ standing, ok bool) {
	s := standing{chain: id.Chain(originator)}
	if linked := s.chain.Links(originator, signer); !linked || len(s.chain) == 1 {
		return s, linked
	}
	rootKey := ledger.KeyOf(originator, id.Root())
	if s.root = t.find(rootKey); s.root == nil || s.root.Decision != protocol.Allow || s.root.Delegate != s.chain[1] {
		return s, false
	}
	if s.parentID = id.Root(); len(s.chain) > protocol.MaxDepth {
		s.parentID = t.FindChild(rootKey, s.chain[1], signer)
	}
	return s, s.parentID != ""
}

// owned returns signer's own delegation of that id, or nil.
func (t *turn) owned(signer, originator string, id protocol.ID) *ledger.Delegation {
	if !id.Chain(originator).Links(originator, signer) {
		return nil
	}
	return t.find(ledger.KeyOf(originator, id))
}

// entry is the audit entry for an event in the life of d.
func (t *turn) entry(event audit.Event, signer string, d *ledger.Delegation, outcome string) audit.Entry {
	return audit.Entry{
		Event: event, Signer: signer, DelegationID: d.Key.ID(), ParentID: d.Terms.ParentID,
		Originator: d.Originator, Delegate: d.Delegate, CapabilityID: d.CapabilityID,
		Outcome: outcome, RuleID: d.RuleID, Settlement: d.Settlement, Tokens: d.Tokens, PolicySHA256: t.policy.SHA256,
		User: audit.User{UserHash: d.User.UserHash},
	}
}

// delegation starts the row of a delegation that s gives the right to. Below the root, the user is the root's.
func (s standing) delegation(id protocol.ID, delegate, capabilityID string) *ledger.Delegation {
	d := &ledger.Delegation{
		Key:          ledger.KeyOf(s.chain[0], id),
		Originator:   s.chain[0],
		Delegate:     delegate,
		CapabilityID: capabilityID,
	}
	if s.root != nil {
		d.User, d.Terms.ParentID = s.root.User, s.parentID
	}
	return d
}
