package decision

import (
	"strings"

	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
)

// record notes how a delegation ended (RFC 5.1, step 9) and settles its tokens. It returns why it will not, or nil.
func (t *turn) record(signer string, r *protocol.Record) *protocol.Error {
	d := t.owned(signer, r.AppID, r.DelegationID)
	if d == nil {
		s, ok := t.standing(signer, r.AppID, r.DelegationID)
		if !ok {
			return protocol.Errorf(
				protocol.CodeForbidden,
				"%s may record in the name of %s only for a chain that starts with that app and ends with itself, under a delegation to it that was allowed",
				signer,
				r.AppID,
			)
		}
		// It ended before it was requested. The row also stops a REQUEST that is still on its way.
		d = s.delegation(r.DelegationID, r.Delegate, r.CapabilityID)
		t.Add(d)
		d.ClosedAt = d.CreatedAt
	}
	settles := d.Open() || r.Tokens != nil && d.Decision == protocol.Allow && d.Settlement != audit.Reported
	event := audit.EventCorrection
	if d.RecordedAt == 0 {
		event = audit.EventRecord
		d.RecordedAt, d.Status, d.ErrorCode, d.DurationMS = t.Now.UnixMilli(), r.Status, r.ErrorCode, r.DurationMS
	} else if !settles {
		return nil
	}
	if settles {
		t.settle(d, r.Tokens)
	}
	e := t.entry(event, signer, d, string(d.Status))
	e.ErrorCode, e.DurationMS, e.ResultSHA256 = d.ErrorCode, d.DurationMS, strings.ToLower(r.ResultSHA256)
	t.Append(e)
	return nil
}
