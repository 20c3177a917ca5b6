package decision

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// request answers a REQUEST (RFC 5.1, steps 4 and 5).
func (t *turn) request(signer string, r *protocol.Request) protocol.Ruling {
	if d := t.owned(signer, r.AppID, r.DelegationID); d != nil && !r.DryRun {
		return repeat(d, r)
	}
	s, ok := t.standing(signer, r.AppID, r.DelegationID)
	if !ok {
		return protocol.Ruling{Decision: t.denyStranger(signer, r, deny(
			protocol.ReasonChain,
			"%s may ask in the name of %s only for a chain that starts with that app and ends with itself, under a delegation to it that was allowed",
			signer,
			r.AppID,
		))}
	}
	d := s.delegation(r.DelegationID, r.Delegate, r.CapabilityID)
	d.Terms.Fingerprint, d.Terms.ContextTypes = fingerprint(r), asSet(r.ContextTypes)
	if s.root == nil && r.DryRun {
		d.User.UserID = r.UserID
	} else if s.root == nil {
		d.User = t.User(r.UserID)
	}
	entry, denial := t.judge(s, r, d)
	if d.Decision = protocol.Allow; denial != nil {
		d.Decision, d.ReasonCode, d.Reason = protocol.Deny, denial.ReasonCode, denial.Reason
		d.Terms.RetryAfterSeconds = denial.RetryAfterSeconds
	}
	if r.DryRun {
		return protocol.Ruling{Decision: decisionOf(d)}
	}

	t.Add(d)
	if denial == nil {
		d.Status = protocol.StatusPending
		d.ExpiresAt = t.Now.Add(time.Duration(r.TimeoutSeconds)*time.Second + grace).UnixMilli()
		if s.root != nil {
			d.ExpiresAt = min(d.ExpiresAt, s.root.ExpiresAt)
		}
		t.reserve(entry, d)
	} else {
		d.Status, d.ErrorCode, d.ClosedAt = protocol.StatusRejected, protocol.CodeGovernanceDenied, d.CreatedAt
	}
	decision := decisionOf(d)
	t.appendDecision(signer, r, d, decision)
	return protocol.Ruling{Decision: decision}
}

// repeat answers a REQUEST for a delegation that is already known, and changes nothing.
func repeat(d *ledger.Delegation, r *protocol.Request) protocol.Ruling {
	sameUser := d.User.UserID == r.UserID || d.User.Erased() || d.Terms.ParentID != ""
	switch {
	case d.Decision == "":
		// Its record overtook it, and is in the audit log.
		return protocol.Ruling{
			Decision: deny(
				protocol.ReasonChain,
				"this delegation is already recorded as ended; new work needs a new delegation_id",
			),
		}
	case d.Terms.Fingerprint != fingerprint(r) || !sameUser:
		return protocol.Ruling{Error: protocol.Errorf(protocol.CodeDelegationConflict,
			"this delegation_id was already requested on other terms; repeat those, or use a new id")}
	}
	return protocol.Ruling{Decision: decisionOf(d)}
}

// decisionOf is the answer to d's REQUEST. It comes from the row alone, so a repeat cannot differ.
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
			AppID:       d.Originator,
			UserID:      d.User.UserID,
			MaxTokens:   d.Terms.MaxTokens,
			Models:      d.Terms.Models,
			ConsentTier: d.Terms.ConsentTier,
		}
	}
	return decision
}

func deny(code protocol.ReasonCode, format string, args ...any) *protocol.Decision {
	return &protocol.Decision{Decision: protocol.Deny, ReasonCode: code, Reason: fmt.Sprintf(format, args...)}
}

func (t *turn) appendDecision(signer string, r *protocol.Request, d *ledger.Delegation, decision *protocol.Decision) {
	e := t.entry(audit.Event(r.MessageType), signer, d, string(decision.Decision))
	e.ReasonCode, e.Reason, e.ContextSHA256 = decision.ReasonCode, decision.Reason, strings.ToLower(r.ContextSHA256)
	t.Append(e)
}

// denyStranger logs the denial of a signer that has no part in the delegation. The entry names no originator.
func (t *turn) denyStranger(signer string, r *protocol.Request, denial *protocol.Decision) *protocol.Decision {
	if !r.DryRun {
		t.appendDecision(
			signer,
			r,
			&ledger.Delegation{
				Key:          ledger.KeyOf(r.AppID, r.DelegationID),
				Delegate:     r.Delegate,
				CapabilityID: r.CapabilityID,
			},
			denial,
		)
	}
	return denial
}

// fingerprint digests a request's terms. The order within a list is not one of them.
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
