package decision

import (
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/users"
	"imdp/internal/platform/async"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
)

// charge is a settlement, kept for the metrics until it is committed.
type charge struct {
	originator, kind string
	tokens           int64
}

// endedWait is an approval that has stopped waiting for a person, kept for the metrics until it is committed.
type endedWait struct {
	originator string
	state      ledger.ApprovalState
	took       time.Duration
}

// observe logs and counts what was committed. Repeats and dry runs commit nothing, so they are not counted.
func (s *Service) observe(j *judge) {
	for _, c := range j.charges {
		s.opts.Metrics.Tokens(c.originator, c.kind, c.tokens)
	}
	for _, w := range j.waits {
		s.opts.Metrics.ApprovalEnded(w.originator, string(w.state), w.took)
	}
	entries := j.Entries()
	for i := range entries {
		e := &entries[i]
		switch e.Event {
		case audit.EventThrottled:
			continue // It has a log line of its own.
		case audit.EventSuspend, audit.EventResume, audit.EventLapse, audit.EventCancel, audit.EventCharge,
			audit.EventErasure:
			s.logAction(e)
			continue
		case audit.EventApproval:
			s.opts.Log.Info().Str("by", e.Signer).Str("delegation_id", string(e.DelegationID)).
				Str("approval_id", e.RuleID).Msg(string(e.Event) + " " + e.Outcome)
			continue
		case audit.EventRequest, audit.EventVerify:
			if e.Outcome == string(protocol.Wait) {
				continue // It is counted when it is allowed or denied.
			}
			s.opts.Metrics.Decided(protocol.MessageType(e.Event), e.Originator, e.ReasonCode)
		case audit.EventStop:
			s.opts.Metrics.Stopped(e.Originator)
		}
		level := zerolog.DebugLevel
		if e.ReasonCode != "" || e.Event == audit.EventExpiry {
			level = zerolog.InfoLevel
		}
		if line := s.opts.Log.WithLevel(level); line.Enabled() {
			line.Str("delegation_id", string(e.DelegationID)).Str("peer", e.Signer).Str("originator", e.Originator).
				Str("delegate", e.Delegate).Str("capability_id", e.CapabilityID)
			if e.ReasonCode != "" {
				line.Str("reason_code", string(e.ReasonCode)).Str("reason", e.Reason)
			} else {
				line.Int64("tokens", e.Tokens)
			}
			line.Msg(string(e.Event) + " " + e.Outcome)
		}
	}
}

// logAction leaves the reason to the audit log, because an operator may have named a user in it.
func (s *Service) logAction(e *audit.Entry) {
	line := s.opts.Log.Info().Str("by", e.Signer).Int64("audit_seq", e.Seq)
	if e.DelegationID != "" {
		line.Str("delegation_id", string(e.DelegationID))
	} else if e.RuleID != "" {
		line.Str("suspension_id", e.RuleID)
	}
	line.Msg(string(e.Event))
}

func (s *Service) traceDecision(start time.Time, signer string, r *protocol.Request, ruling protocol.Ruling) {
	end := telemetry.SpanEnd{
		Name:         "governance request",
		Start:        start,
		DelegationID: r.DelegationID,
		Peer:         signer,
		Capability:   r.CapabilityID,
	}
	if r.MessageType == protocol.TypeVerify {
		end.Name = "governance verify"
	}
	if ruling.Decision != nil {
		end.Outcome = string(ruling.Decision.Decision)
		end.Code = string(ruling.Decision.ReasonCode)
	}
	s.trace(r.Traceparent, end, ruling.Error, s.limits.denials)
}

func (s *Service) traceRecord(start time.Time, signer string, r *protocol.Record, refusal *protocol.Error) {
	s.trace(r.Traceparent, telemetry.SpanEnd{
		Name:         "governance record",
		Start:        start,
		DelegationID: r.DelegationID,
		Peer:         signer,
		Capability:   r.CapabilityID,
		Outcome:      string(r.Status),
	}, refusal, s.limits.records)
}

// trace records a message's span. A refusal leaves no audit entry, so it is logged here, within the signer's limit.
func (s *Service) trace(traceparent string, end telemetry.SpanEnd, refusal *protocol.Error, limit *async.Throttle) {
	if refusal != nil {
		end.Code = string(refusal.Code)
		switch {
		case refusal == ErrThrottled:
			s.opts.Metrics.Shed("refusals")
		case refusal == users.ErrNoKey:
			s.opts.Metrics.Shed("users.issuer")
		case limit.Allow(end.Peer):
			s.opts.Log.Warn().Str("delegation_id", string(end.DelegationID)).Str("peer", end.Peer).Err(refusal).
				Msg(end.Name + " refused")
		}
	}
	s.opts.Tracer.Close(s.opts.Tracer.Open(traceparent), end)
}
