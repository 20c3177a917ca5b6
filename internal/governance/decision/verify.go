package decision

import (
	"cmp"
	"slices"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// verify tells a delegate whether it may accept, so that a sender can neither skip its REQUEST nor understate it.
func (t *turn) verify(signer string, r *protocol.Request) *protocol.Decision {
	d := t.owned(r.DelegationID.Chain(r.AppID).Sender(), r.AppID, r.DelegationID)
	if d == nil || d.Delegate != signer || r.Delegate != signer {
		// The same words whether or not the delegation exists: a third app learns nothing.
		return t.denyStranger(signer, r, deny(
			protocol.ReasonNotRequested,
			"governance has allowed no such delegation to %s; the sender must get an ALLOW before it delegates",
			signer,
		))
	}
	decision := covers(d, r)
	if d.Open() && d.Terms.ParentID != "" {
		// Else a delegate could stock up on ALLOWs, and use the originator's name after its own task has ended.
		if parent := t.find(ledger.KeyOf(d.Originator, d.Terms.ParentID)); parent == nil || !parent.Open() {
			decision = parentEnded()
		}
	}
	if r.DryRun || decision.Decision == protocol.Allow && d.VerifiedAt != 0 {
		return decision
	}
	if decision.Decision == protocol.Allow {
		d.Status, d.VerifiedAt = protocol.StatusRunning, t.Now.UnixMilli()
	}
	t.appendDecision(signer, r, d, decision)
	return decision
}

// covers compares an ALLOW with what the delegate's own manifest needs, and narrows it to that.
func covers(d *ledger.Delegation, need *protocol.Request) *protocol.Decision {
	const mend = "the sender must request it again, on the terms in the delegate's current manifest"
	terms := &d.Terms
	models, anyModel := (&policy.Originator{Models: terms.Models}).AllowedModels(need.Models)
	tokens := cmp.Or(need.MaxTokens, terms.DefaultMaxTokens, terms.MaxTokens)
	switch {
	case !d.Open():
		return deny(
			protocol.ReasonNotRequested,
			"this delegation was denied or has ended; the sender must get an ALLOW for a new one",
		)
	case d.CapabilityID != need.CapabilityID:
		return deny(
			protocol.ReasonNotRequested,
			"the ALLOW is for %s, not %s; %s",
			d.CapabilityID,
			need.CapabilityID,
			mend,
		)
	case !slices.Equal(terms.ContextTypes, asSet(need.ContextTypes)):
		return deny(
			protocol.ReasonContextType,
			"the context types that were sent are not those of the ALLOW (%s); the sender must request the ones that it sends",
			cmp.Or(listed(terms.ContextTypes), "none"),
		)
	case need.ConsentTier > terms.ConsentTier:
		return deny(
			protocol.ReasonConsentTier,
			"%s needs consent tier %d and the ALLOW gives %d; raise the consent_tier of %s",
			d.CapabilityID,
			need.ConsentTier,
			terms.ConsentTier,
			d.Originator,
		)
	case !anyModel:
		return deny(
			protocol.ReasonModel,
			"the ALLOW gives none of the models of %s (%s); %s",
			d.CapabilityID,
			listed(need.Models),
			mend,
		)
	case terms.MaxTokens != nil && *tokens > *terms.MaxTokens:
		return deny(
			protocol.ReasonBudget,
			"%s needs %d tokens reserved and the ALLOW has %d; %s",
			d.CapabilityID,
			*tokens,
			*terms.MaxTokens,
			mend,
		)
	}
	decision := decisionOf(d)
	decision.Governance.Models, decision.Governance.MaxTokens = models, tokens
	return decision
}
