package decision

import (
	"context"
	"fmt"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
)

// leastReportPause is shorter than the pause that a sidecar leaves between two reports of a running task.
const leastReportPause = time.Second

// Meter stores valid reports of model calls from signer. For each it returns why it was refused, or nil if it is
// durable.
func (s *Service) Meter(
	ctx context.Context, signer string, reports []*protocol.MeterReport,
) ([]*protocol.Error, error) {
	start := time.Now()
	refusals := make([]*protocol.Error, len(reports))
	steps := make([]step, len(reports))
	for i, r := range reports {
		steps[i] = step{
			keys:  keysFor(r.AppID, r.DelegationID),
			apply: func(j *judge) { refusals[i] = j.meter(signer, r) },
			fail:  func(fault *protocol.Error) { refusals[i] = fault },
		}
	}
	if err := s.submit(ctx, signer, steps); err != nil {
		return nil, err
	}
	for i, r := range reports {
		if refusals[i] != nil {
			end := telemetry.SpanEnd{Name: "governance meter", Start: start, DelegationID: r.DelegationID, Peer: signer}
			s.trace("", end, refusals[i], s.limits.records)
		}
	}
	return refusals, nil
}

// meter stores a report from the delegate of an ALLOW (RFC 8.3). The report may come before the VERIFY, or after the
// RECORD. It returns a refusal, or nil.
func (j *judge) meter(signer string, r *protocol.MeterReport) *protocol.Error {
	d := j.findSentBy(r.DelegationID.Chain(r.AppID).Sender(), r.AppID, r.DelegationID)
	if d == nil || d.Delegate != signer || d.Decision != protocol.Allow {
		// The reason is the same whether or not the delegation exists, so that a third app learns nothing.
		return protocol.Errorf(protocol.CodeForbidden, "governance has allowed no such delegation to %s", signer)
	}
	next := &ledger.Meter{Models: protocol.Metered(r.Models), Final: r.Final, At: j.Now.UnixMilli()}
	if last := d.Meter; last != nil {
		ends := next.Final && !last.Final
		if next.Models.Total() <= last.Models.Total() {
			if !ends {
				return nil
			}
			next.Models = last.Models
		}
		next.Final = next.Final || last.Final
		// Each report is an audit entry, so those that a sidecar seldom sends are limited like refusals.
		routine := ends || d.Open() && next.At-last.At >= leastReportPause.Milliseconds()
		if !routine && !j.limits.records.Allow(signer) {
			return ErrThrottled
		}
	}
	// A replica of the first release would replace this charge with the RECORD's.
	j.ShutOutFirstRelease()
	d.Meter = next
	note := fmt.Sprintf("%d tokens are metered", next.Models.Total())
	switch {
	case d.Open():
		j.Charge(d, audit.Reserved, max(reservation(d), next.Models.Total()))
	case d.Settlement == audit.Corrected:
		note += "; an admin's correction stands"
		j.Charge(d, audit.Corrected, d.Tokens)
	default:
		j.chargeMetered(d, nil)
	}
	e := j.entry(audit.EventMeter, signer, d, "")
	e.Reason = note
	j.Append(e)
	return nil
}

// chargeMetered sets the charge of an ALLOW that has a report, and that is closing or closed. It is the greater of the
// report and the RECORD's tokens, which are nil unless they have just arrived. If the RECORD had none and the report is
// not final, more calls may follow, so the reservation is kept.
func (j *judge) chargeMetered(d *ledger.Delegation, recorded *protocol.Tokens) {
	var counted int64
	settled := d.Settlement == audit.Reported || d.Settlement == audit.Metered
	if settled {
		counted = d.Tokens
	}
	tokens := max(counted, d.Meter.Models.Total())
	if recorded != nil {
		tokens = max(tokens, recorded.Used())
	}
	if !settled && recorded == nil && !d.Meter.Final {
		if d.Settlement != audit.Assumed {
			j.charges = append(j.charges, charge{d.Originator, "assumed", max(tokens, reservation(d))})
		}
		j.Charge(d, audit.Assumed, max(tokens, reservation(d)))
		return
	}
	j.Charge(d, audit.Metered, tokens)
	j.charges = append(j.charges, charge{d.Originator, "metered", tokens - counted})
}

// raisesMetered reports whether a RECORD's tokens are more than a metered delegation has been charged.
func raisesMetered(d *ledger.Delegation, tokens *protocol.Tokens) bool {
	return d.Settlement == audit.Metered && tokens.Reported() != nil && tokens.Reported().Used() > d.Tokens
}
