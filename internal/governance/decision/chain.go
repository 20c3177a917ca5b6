package decision

import (
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// chainRule completes the sentence that tells a signer why it may not act for an originator.
const chainRule = "only for a chain that starts with that app and ends with itself, " +
	"under a delegation to it that was allowed"

// provenChain is a chain in which every hop before the signer's own was allowed.
type provenChain struct {
	apps protocol.Chain
	// root is the ALLOW of the first hop. It is nil if the signer's own hop is the first.
	root     *ledger.Delegation
	parentID protocol.ID
}

// proveChain checks that signer may act for the originator in the delegation with this id. Each earlier hop needs an
// ALLOW, which may be open or closed. Without this proof, nothing is stored under the originator's name.
//
// An id contains its sender, so only one app can pass this check for a given id.
func (j *judge) proveChain(signer, originator string, id protocol.ID) (c provenChain, ok bool) {
	c.apps = id.Chain(originator)
	linked := c.apps.Links(originator, signer)
	if !linked || len(c.apps) == 1 {
		return c, linked
	}
	c.root = j.find(ledger.KeyOf(originator, id.Root()))
	if c.root == nil || c.root.Decision != protocol.Allow || c.root.Delegate != c.apps[1] {
		return c, false
	}
	c.parentID = id.Root()
	if len(c.apps) > protocol.MaxDepth {
		c.parentID = j.FindChild(c.root.Key, c.apps[1], signer)
	}
	return c, c.parentID != ""
}

// newDelegation returns a delegation at the end of the chain. A sub-delegation has the user of its root.
func (c provenChain) newDelegation(id protocol.ID, delegate, capabilityID string) *ledger.Delegation {
	d := &ledger.Delegation{
		Key:          ledger.KeyOf(c.apps[0], id),
		Originator:   c.apps[0],
		Delegate:     delegate,
		CapabilityID: capabilityID,
		Terms:        ledger.Terms{ParentID: c.parentID},
	}
	if c.root != nil {
		d.User = c.root.User
		d.Claims = c.root.Claims
		d.Terms.UserVerified = c.root.Terms.UserVerified
	}
	return d
}

func parentEnded() *protocol.Decision {
	return deny(protocol.ReasonChain,
		"the parent delegation has ended; a sub-delegation must be made while its parent is open")
}
