package decision

import (
	"strings"

	"imdp/internal/governance/audit"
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
		// The delegation ended before it was requested. Its row also denies a REQUEST that is still in flight.
		d = c.newDelegation(r.DelegationID, r.Delegate, r.CapabilityID)
		j.Add(d)
		d.ClosedAt = d.CreatedAt
	}
	settles := d.Open() || r.Tokens != nil && d.Decision == protocol.Allow && d.Settlement != audit.Reported
	event := audit.EventCorrection
	if d.RecordedAt == 0 {
		event = audit.EventRecord
		d.RecordedAt = j.Now.UnixMilli()
		d.Status = r.Status
		d.ErrorCode = r.ErrorCode
		d.DurationMS = r.DurationMS
	} else if !settles {
		return nil
	}
	if settles {
		j.settle(d, r.Tokens)
	}
	e := j.entry(event, signer, d, string(d.Status))
	e.ErrorCode = d.ErrorCode
	e.DurationMS = d.DurationMS
	e.ResultSHA256 = strings.ToLower(r.ResultSHA256)
	j.Append(e)
	return nil
}
