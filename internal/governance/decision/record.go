package decision

import (
	"strings"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// record stores how a delegation ended (RFC 5.1, step 9) and settles its tokens. It returns a refusal, or nil.
func (j *judge) record(signer string, r *protocol.Record) *protocol.Error {
	d := j.findSentBy(signer, r.AppID, r.DelegationID)
	if d == nil {
		c, ok := j.proveChain(signer, r.AppID, r.DelegationID)
		if !ok {
			return protocol.Errorf(protocol.CodeForbidden,
				"%s may record in the name of %s "+chainRule,
				signer, r.AppID)
		}
		if !j.limits.records.Allow(signer) {
			return ErrThrottled
		}
		// The delegation ended before it was requested. Its row also denies a REQUEST that is still in flight.
		d = c.newDelegation(r.DelegationID, r.Delegate, r.CapabilityID)
		if c.root == nil {
			d.User = j.User(r.UserID)
		}
		j.Add(d)
		d.ClosedAt = d.CreatedAt
	}
	if j.grantIsLive(d) {
		return ErrGrantLive
	}
	if d.Waiting() {
		j.withdraw(d, cause{signer: signer, public: "its sender has ended the delegation", byApp: true})
	}
	tokens := tokensOf(d, r)
	raises := raisesMetered(d, tokens)
	if raises && d.RecordedAt != 0 && !j.limits.records.Allow(signer) {
		return ErrThrottled
	}
	settles := d.Open() || raises || correctsCharge(d, tokens)
	event := audit.EventCorrection
	note := ""
	switch {
	case wasStopped(d):
		// The end that governance gave it stands. The record only settles its tokens.
		event = audit.EventRecord
		d.RecordedAt = j.Now.UnixMilli()
		if r.ErrorCode != protocol.CodeCancelled {
			note = "governance had stopped it; its sender recorded " + string(r.Status)
		}
	case d.RecordedAt == 0:
		event = audit.EventRecord
		d.RecordedAt = j.Now.UnixMilli()
		d.Status = r.Status
		d.ErrorCode = r.ErrorCode.Public()
		d.DurationMS = r.DurationMS
	case !settles:
		return nil
	}
	if settles {
		j.settle(d, tokens)
	}
	e := j.entry(event, signer, d, string(d.Status))
	e.ErrorCode = d.ErrorCode.Public() // An earlier version may have stored an agent's own code.
	e.DurationMS = d.DurationMS
	e.Reason = note
	e.ResultSHA256 = strings.ToLower(r.ResultSHA256)
	j.Append(e)
	return nil
}

// tokensOf returns the tokens of a record, or nil if they cannot be trusted. A sender of the first release repeats its
// REQUEST after a crash. If the work has been stopped by then, it records the denial at 0 tokens, although the delegate
// may have done the work. Such a sender states no facts.
func tokensOf(d *ledger.Delegation, r *protocol.Record) *protocol.Tokens {
	denied := r.Status == protocol.StatusRejected && r.ErrorCode == protocol.CodeGovernanceDenied
	if denied && d.VerifiedAt != 0 && !statedFacts(d) && r.Tokens != nil && r.Tokens.Used() == 0 {
		return nil
	}
	return r.Tokens
}

// correctsCharge reports whether tokens change the charge of a closed delegation. Readable tokens replace an assumed
// or a released charge. Unreadable ones replace only a released charge.
func correctsCharge(d *ledger.Delegation, tokens *protocol.Tokens) bool {
	return d.Settlement == audit.Released && tokens != nil || d.Settlement == audit.Assumed && tokens.Reported() != nil
}
