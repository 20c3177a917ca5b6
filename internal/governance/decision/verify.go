package decision

import (
	"cmp"
	"slices"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// verify tells a delegate whether it may accept a delegation. It stops a sender from skipping its REQUEST, and from
// requesting one thing and sending another.
func (j *judge) verify(signer string, r *protocol.Request) protocol.Ruling {
	d := j.findSentBy(r.DelegationID.Chain(r.AppID).Sender(), r.AppID, r.DelegationID)
	if d == nil || d.Delegate != signer || r.Delegate != signer {
		// The reason is the same whether or not the delegation exists, so that a third app learns nothing.
		return j.denyOutsider(signer, r, deny(protocol.ReasonNotRequested,
			"governance has allowed no such delegation to %s; the sender must get an ALLOW before it delegates",
			signer))
	}
	decision := j.compareWithAllow(d, r)
	allowed := decision.Decision == protocol.Allow
	if r.DryRun || allowed && d.VerifiedAt != 0 {
		return protocol.Ruling{Decision: decision}
	}
	if allowed {
		d.Status = protocol.StatusRunning
		d.VerifiedAt = j.Now.UnixMilli()
	}
	return j.appendDecision(signer, r, d, decision)
}

// requestAgain is the advice for a sender whose copy of the delegate's manifest is out of date.
const requestAgain = "the sender must request it again, on the terms in the delegate's current manifest"

// compareWithAllow answers a VERIFY by the delegate of d.
func (j *judge) compareWithAllow(d *ledger.Delegation, r *protocol.Request) *protocol.Decision {
	if !d.Open() {
		return deny(protocol.ReasonNotRequested,
			"this delegation was denied or has ended; the sender must get an ALLOW for a new one")
	}
	if d.Terms.ParentID != "" {
		// Without this check, a delegate could collect ALLOWs and use them after its own task has ended.
		if parent := j.find(ledger.KeyOf(d.Originator, d.Terms.ParentID)); parent == nil || !parent.Open() {
			return parentEnded()
		}
	}
	if denial := j.checkSameWork(d, r); denial != nil {
		return denial
	}
	return coverNeeds(d, r)
}

// checkSameWork returns a denial if the delegate was sent other work than the REQUEST stated, and otherwise nil.
func (j *judge) checkSameWork(d *ledger.Delegation, r *protocol.Request) *protocol.Decision {
	switch {
	case d.CapabilityID != r.CapabilityID:
		return deny(protocol.ReasonNotRequested,
			"the ALLOW is for %s, not %s; "+requestAgain,
			d.CapabilityID, r.CapabilityID)
	case !slices.Equal(d.Terms.ContextTypes, asSet(r.ContextTypes)):
		return deny(protocol.ReasonContextType,
			"the context types that were sent are not those of the ALLOW (%s); "+
				"the sender must request the ones that it sends",
			cmp.Or(shortList(d.Terms.ContextTypes), "none"))
	}
	return nil
}

// coverNeeds checks that the ALLOW gives what the delegate's own manifest needs, and narrows the ALLOW to that.
func coverNeeds(d *ledger.Delegation, need *protocol.Request) *protocol.Decision {
	terms := &d.Terms
	models, anyModel := (&policy.Originator{Models: terms.Models}).AllowedModels(need.Models)
	tokens := cmp.Or(need.MaxTokens, terms.DefaultMaxTokens, terms.MaxTokens)
	switch {
	case need.ConsentTier > terms.ConsentTier:
		return deny(protocol.ReasonConsentTier,
			"%s needs consent tier %d and the ALLOW gives %d; raise the consent_tier of %s",
			d.CapabilityID, need.ConsentTier, terms.ConsentTier, d.Originator)
	case !anyModel:
		return deny(protocol.ReasonModel,
			"the ALLOW gives none of the models of %s (%s); "+requestAgain,
			d.CapabilityID, shortList(need.Models))
	case terms.MaxTokens != nil && *tokens > *terms.MaxTokens:
		return deny(protocol.ReasonBudget,
			"%s needs %d tokens reserved and the ALLOW has %d; "+requestAgain,
			d.CapabilityID, *tokens, *terms.MaxTokens)
	}
	decision := decisionOf(d)
	decision.Governance.Models = models
	decision.Governance.MaxTokens = tokens
	return decision
}
