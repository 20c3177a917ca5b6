package decision

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/governance/users"
	"imdp/internal/protocol"
)

// grace is how long an ALLOW waits for its record after its timeout has passed.
const grace = time.Minute

// maxDeniedNames is the most context types, and the most models, that are stored with a denial.
const maxDeniedNames = 16

// request answers a REQUEST (RFC 5.1, steps 4 and 5).
func (j *judge) request(signer string, r *protocol.Request, proof userProof) protocol.Ruling {
	if d := j.findSentBy(signer, r.AppID, r.DelegationID); d != nil && !r.DryRun {
		return j.answerRepeat(d, r, proof)
	}
	if proof.undecided() {
		return protocol.Ruling{Error: users.ErrNoKey}
	}
	c, ok := j.proveChain(signer, r.AppID, r.DelegationID)
	if !ok {
		denial := deny(protocol.ReasonChain, "%s may ask in the name of %s "+chainRule, signer, r.AppID)
		return j.denyOutsider(signer, r, denial)
	}
	d := c.newDelegation(r.DelegationID, r.Delegate, r.CapabilityID)
	d.Decision = protocol.Allow
	d.ContextSHA256 = strings.ToLower(r.ContextSHA256)
	d.Terms.Fingerprint = fingerprint(r)
	d.Terms.ContextTypes = asSet(r.ContextTypes)
	keepStated(d, r)
	if c.root == nil {
		nameUser(d, r, proof)
	}
	denial := cmp.Or(j.checkNotStopped(d), j.checkUser(c, proof))
	var needs *policy.Approval
	if denial == nil {
		needs, denial = j.checkPolicy(c, d)
	}
	if needs != nil {
		denial = j.checkMayWait(d, r, needs.By, denial)
	}
	if denial != nil {
		setDenial(d, denial)
	}
	if mustAskAgain(r, needs, denial) {
		decision := j.answerDryRun(c, d, r, needs)
		decision.Provisional = true
		return protocol.Ruling{Decision: decision}
	}
	if r.DryRun {
		decision := j.answerDryRun(c, d, r, needs)
		decision.VerifiedUserID = proof.ID
		return protocol.Ruling{Decision: decision}
	}
	if denial != nil && !j.limits.denials.Allow(signer) {
		return throttled(denial)
	}
	if c.root == nil {
		d.User = j.User(d.User.UserID)
	}
	if d.Terms.UserVerified {
		// The first release would treat the rest of the chain as that of an unverified user.
		j.ShutOutFirstRelease()
	}
	j.Add(d)
	if denial != nil {
		j.reject(d)
		if max(len(d.Terms.ContextTypes), len(r.Models)) > maxDeniedNames {
			d.Terms.ContextTypes = d.Terms.ContextTypes[:min(len(d.Terms.ContextTypes), maxDeniedNames)]
			d.Terms.Needs = nil
		}
		return j.appendDecision(signer, r, d, decisionOf(d))
	}
	d.Status = protocol.StatusPending
	d.Terms.Stated = ledger.Stated{
		TimeoutSeconds: r.TimeoutSeconds,
		HasMaxTokens:   r.MaxTokens != nil,
		HasModels:      len(r.Models) > 0,
		HasConsentTier: r.ConsentTier > 0,
	}
	if needs != nil {
		return j.askApproval(signer, r, c, d, j.newApproval(c, r, needs))
	}
	j.start(c, d)
	decision := decisionOf(d)
	decision.Grant = j.grant(d, r)
	return j.appendDecision(signer, r, d, decision)
}

// mustAskAgain reports whether the answer to an early REQUEST is only provisional, so that nothing is stored for it.
// Its sender may not have stored the delegation, so it opens no approval. Its sender may also owe RECORDs, so a budget
// that is full now may have room once those have arrived.
func mustAskAgain(r *protocol.Request, needs *policy.Approval, denial *protocol.Decision) bool {
	if denial == nil {
		return r.Early && needs != nil
	}
	return r.Early && denial.ReasonCode == protocol.ReasonBudget && denial.RetryAfterSeconds > 0
}

// answerDryRun returns what a REQUEST would have been answered. Needs may be nil.
func (j *judge) answerDryRun(
	c provenChain, d *ledger.Delegation, r *protocol.Request, needs *policy.Approval,
) *protocol.Decision {
	if needs == nil || d.Decision == protocol.Deny {
		return decisionOf(d)
	}
	a := j.newApproval(c, r, needs)
	return j.waitAnswer(d, &a, j.endOfWait(&a, a.LastsMS))
}

// start begins the time of an ALLOW, and reserves its tokens.
func (j *judge) start(c provenChain, d *ledger.Delegation) {
	d.ExpiresAt = j.Now.Add(time.Duration(d.Terms.Stated.TimeoutSeconds)*time.Second + grace).UnixMilli()
	if c.root != nil {
		d.ExpiresAt = min(d.ExpiresAt, c.root.ExpiresAt)
	}
	j.reserve(d)
}

func setDenial(d *ledger.Delegation, denial *protocol.Decision) {
	d.Decision = protocol.Deny
	d.ReasonCode = denial.ReasonCode
	d.Reason = denial.Reason
	d.Terms.RetryAfterSeconds = denial.RetryAfterSeconds
}

// reject ends a delegation that is denied.
func (j *judge) reject(d *ledger.Delegation) {
	d.Status = protocol.StatusRejected
	d.ErrorCode = protocol.CodeGovernanceDenied
	j.close(d)
	if d.ReasonCode == protocol.ReasonBudget {
		j.notifyExhausted(d)
	}
	// A denial is never charged, so it need not store prices or accounts.
	d.Terms.Tariff = nil
	d.SetAccounts(nil)
}

// answerRepeat answers a REQUEST for a delegation that is already known. Unless that was told to wait, it changes
// nothing, and gives the first answer again unless the work has since been suspended or stopped.
func (j *judge) answerRepeat(d *ledger.Delegation, r *protocol.Request, proof userProof) protocol.Ruling {
	switch {
	case d.Decision == "":
		// The delegation's record arrived before its REQUEST.
		const reason = "this delegation is already recorded as ended; new work needs a new delegation_id"
		return protocol.Ruling{Decision: deny(protocol.ReasonChain, reason)}
	case d.Terms.Fingerprint != fingerprint(r) || !repeatsFacts(d, r) ||
		d.Terms.ParentID == "" && !repeatsUser(d, r, proof):
		const message = "this delegation_id was already requested on other terms; repeat those, or use a new id"
		return protocol.Ruling{Error: protocol.Errorf(protocol.CodeDelegationConflict, message)}
	case d.Decision == protocol.Wait:
		return protocol.Ruling{Decision: j.answerWaiting(d, r)}
	case d.Decision == protocol.Allow:
		if denial := j.checkNotStopped(d); denial != nil {
			denial.Stopped = true
			return protocol.Ruling{Decision: denial}
		}
	}
	return protocol.Ruling{Decision: decisionOf(d)}
}

// isForUser reports whether d may be for this user. After an erasure that cannot be checked, so any user matches.
func isForUser(d *ledger.Delegation, userID string) bool {
	return d.User.UserID == userID || d.User.Erased()
}

// decisionOf returns the answer to d's REQUEST. It uses only the stored row, so a repeat gets the same answer.
func decisionOf(d *ledger.Delegation) *protocol.Decision {
	decision := &protocol.Decision{
		Decision:          d.Decision,
		Reason:            d.Reason,
		ReasonCode:        d.ReasonCode,
		RuleID:            d.RuleID,
		RetryAfterSeconds: d.Terms.RetryAfterSeconds,
	}
	if d.Decision == protocol.Allow {
		decision.Governance = &protocol.Governance{
			AppID:        d.Originator,
			UserID:       d.User.UserID,
			UserVerified: d.Terms.UserVerified,
			MaxTokens:    d.Terms.MaxTokens,
			Models:       d.Terms.Models,
			ConsentTier:  d.Terms.ConsentTier,
		}
		if d.Terms.Approval != nil {
			decision.Approval = onWire(d.Terms.Approval)
		}
	}
	return decision
}

// fingerprint returns a digest of a request's terms. The order of the items in a list does not matter.
func fingerprint(r *protocol.Request) string {
	maxTokens := ""
	if r.MaxTokens != nil {
		maxTokens = strconv.FormatInt(*r.MaxTokens, 10)
	}
	sum := sha256.Sum256([]byte(strings.Join([]string{
		r.Delegate,
		r.CapabilityID,
		strconv.Itoa(r.TimeoutSeconds),
		maxTokens,
		strconv.Itoa(r.ConsentTier),
		strings.ToLower(r.ContextSHA256),
		strings.Join(asSet(r.ContextTypes), "\t"),
		strings.Join(asSet(r.Models), "\t"),
	}, "\n")))
	return base64.RawStdEncoding.EncodeToString(sum[:16])
}

func asSet(list []string) []string {
	set := slices.Clone(list)
	slices.Sort(set)
	return slices.Compact(set)
}
