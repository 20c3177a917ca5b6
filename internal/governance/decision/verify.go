package decision

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
)

// verify tells a delegate whether it may accept a delegation. It stops a sender from skipping its REQUEST, and from
// requesting one thing and sending another. A delegate may repeat its VERIFY for as long as the ALLOW is open.
func (j *judge) verify(signer string, r *protocol.Request) protocol.Ruling {
	d := j.findSentBy(r.DelegationID.Chain(r.AppID).Sender(), r.AppID, r.DelegationID)
	if d == nil || d.Delegate != signer || r.Delegate != signer || r.Granted && !d.Terms.Granted {
		// The reason is the same whether or not the delegation exists, so that a third app learns nothing.
		return j.denyOutsider(signer, r, deny(protocol.ReasonNotRequested,
			"governance has allowed no such delegation to %s; the sender must get an ALLOW before it delegates",
			signer))
	}
	if r.Granted {
		return j.verifyGranted(signer, d, r)
	}
	decision := j.compareWithAllow(d, r)
	allowed := decision.Decision == protocol.Allow
	if r.DryRun || allowed && d.VerifiedAt != 0 {
		return protocol.Ruling{Decision: decision}
	}
	if allowed {
		d.Status = protocol.StatusRunning
		d.VerifiedAt = j.Now.UnixMilli()
	} else if !j.limits.denials.Allow(signer) {
		return throttled(decision)
	}
	j.noteInputs(d, r)
	return j.appendDecision(signer, r, d, decision)
}

// requestAgain is the advice for a sender whose copy of the delegate's manifest is out of date.
const requestAgain = "the sender must request it again, on the terms in the delegate's current manifest"

// omitted is the reason for a VERIFY that leaves out one of the capability's terms.
const omitted = "the REQUEST stated %s and the delegate's manifest does not; " + requestAgain

// compareWithAllow answers a VERIFY by the delegate of d.
func (j *judge) compareWithAllow(d *ledger.Delegation, r *protocol.Request) *protocol.Decision {
	if denial := j.checkNotStopped(d); denial != nil {
		return denial
	}
	if d.Waiting() {
		return deny(protocol.ReasonNotRequested,
			"this delegation waits for approval; the sender must get an ALLOW before it delegates")
	}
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
	if denial := cmp.Or(checkSameWork(d, r), checkSameFacts(d, r)); denial != nil {
		return denial
	}
	return coverNeeds(d, r)
}

// checkSameWork returns a denial if the delegate was sent other work than the REQUEST stated, and otherwise nil.
func checkSameWork(d *ledger.Delegation, r *protocol.Request) *protocol.Decision {
	stated := d.Terms.Stated
	switch {
	case d.CapabilityID != r.CapabilityID:
		return deny(protocol.ReasonNotRequested,
			"the ALLOW is for %s, not %s; "+requestAgain,
			d.CapabilityID, r.CapabilityID)
	case !slices.Equal(d.Terms.ContextTypes, asSet(r.ContextTypes)):
		return deny(protocol.ReasonContextType,
			"the context types that were sent are not those of the ALLOW (%s); "+
				"the sender must request the ones that it sends",
			cmp.Or(policy.ShortList(d.Terms.ContextTypes), "none"))
	case d.ContextSHA256 != "" && !strings.EqualFold(d.ContextSHA256, r.ContextSHA256):
		return deny(protocol.ReasonNotRequested,
			"context_sha256 is not that of the ALLOW; the sender must send the context that it requested")
	case d.Terms.Continues != r.Continues || d.Terms.ConversationID != r.ConversationID:
		return deny(protocol.ReasonNotRequested,
			"the ALLOW is for another place in a conversation; the sender must request the turn that it sends")
	case r.TimeoutSeconds > statedTimeout(d):
		// A shorter timeout agrees, because the delegate is sent the time that is left.
		return deny(protocol.ReasonNotRequested,
			"the ALLOW is for a timeout of %d s, not %d s; the sender must request the time that it gives",
			statedTimeout(d), r.TimeoutSeconds)
	case r.UserID != "" && !isForUser(d, r.UserID):
		// A VERIFY may leave out the user, because a delegate learns the user only from the answer.
		return deny(protocol.ReasonNotRequested, "the ALLOW is for another user; the sender must request a new one")
	case stated.HasMaxTokens && r.MaxTokens == nil:
		return deny(protocol.ReasonBudget, omitted, "max_tokens")
	case stated.HasModels && len(r.Models) == 0:
		return deny(protocol.ReasonModel, omitted, "models")
	case stated.HasConsentTier && r.ConsentTier == 0:
		return deny(protocol.ReasonConsentTier, omitted, "consent_tier")
	}
	return nil
}

// statedTimeout returns the timeout, in seconds, that the REQUEST of an open ALLOW stated. Earlier versions did not
// store it, so for their rows it is derived from the expiry.
func statedTimeout(d *ledger.Delegation) int {
	timeout := time.Duration(d.ExpiresAt-d.CreatedAt) * time.Millisecond
	// A sub-delegation's expiry may have been moved forward to its root's, so it may not include the whole grace.
	if d.Terms.ParentID == "" {
		timeout -= grace
	}
	return cmp.Or(d.Terms.Stated.TimeoutSeconds, int(timeout.Seconds()))
}

// coverNeeds checks that the ALLOW gives what the delegate's own manifest needs, and narrows the ALLOW to that.
func coverNeeds(d *ledger.Delegation, need *protocol.Request) *protocol.Decision {
	terms := &d.Terms
	models, anyModel := rules.AllowedModels(terms.Models, need.Models)
	tokens := cmp.Or(need.MaxTokens, terms.DefaultMaxTokens, terms.MaxTokens)
	switch {
	case need.ConsentTier > terms.ConsentTier:
		return deny(protocol.ReasonConsentTier,
			"%s needs consent tier %d and the ALLOW gives %d; raise the consent_tier of %s",
			d.CapabilityID, need.ConsentTier, terms.ConsentTier, d.Originator)
	case !anyModel:
		return deny(protocol.ReasonModel,
			"the ALLOW gives none of the models of %s (%s); "+requestAgain,
			d.CapabilityID, policy.ShortList(need.Models))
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
