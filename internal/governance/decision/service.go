// Package decision judges each delegation against its originator's policy (RFC 8.3),
// reserves and settles its tokens, and writes all of that to the audit log.
package decision

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/async"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
)

// Options are a Service's parts.
type Options struct {
	Ledger *ledger.Store
	Policy *policy.Policy
	// Retention is how long closed delegations stay in the ledger. Zero means for ever.
	Retention time.Duration
	Metrics   *telemetry.Metrics
	Tracer    *telemetry.Tracer
	Log       zerolog.Logger
	// Clock is nil for the system's.
	Clock func() time.Time
}

// Service is the governance server, less its transport.
type Service struct {
	opts   Options
	policy atomic.Pointer[policy.Policy]
	// jobs has no buffer, so a job that was taken is sure to be answered, even at Close.
	jobs  chan *job
	group *async.Group
}

// New starts a service.
func New(opts Options) *Service {
	if opts.Clock == nil {
		opts.Clock = time.Now
	}
	s := &Service{opts: opts, jobs: make(chan *job), group: async.NewGroup()}
	s.SetPolicy(opts.Policy)
	s.group.Go(s.commitLoop)
	s.group.Loop(nil, s.sweep)
	return s
}

// SetPolicy applies p to new requests. What was allowed keeps its terms.
func (s *Service) SetPolicy(p *policy.Policy) { s.policy.Store(p) }

// Policy is the policy in force.
func (s *Service) Policy() *policy.Policy { return s.policy.Load() }

// Close finishes the commit under way and stops. It leaves the ledger open.
func (s *Service) Close() { s.group.Close() }

// Decide judges valid REQUESTs and VERIFYs from signer, each alone and in order. It returns once the decisions are durable.
func (s *Service) Decide(ctx context.Context, signer string, requests []*protocol.Request) ([]protocol.Ruling, error) {
	start, rulings := time.Now(), make([]protocol.Ruling, len(requests))
	j := &job{size: len(requests), apply: func(t *turn) {
		for i, r := range requests {
			if r.MessageType == protocol.TypeVerify {
				rulings[i] = protocol.Ruling{Decision: t.verify(signer, r)}
			} else {
				rulings[i] = t.request(signer, r)
			}
		}
	}}
	for _, r := range requests {
		j.concerns(r.AppID, r.DelegationID)
	}
	if err := s.submit(ctx, j); err != nil {
		return nil, err
	}
	for i, r := range requests {
		s.traceDecision(start, signer, r, rulings[i])
	}
	return rulings, nil
}

// Record takes valid records from signer, and returns for each why it was refused, or nil once it is durable.
func (s *Service) Record(ctx context.Context, signer string, records []*protocol.Record) ([]*protocol.Error, error) {
	start, refusals := time.Now(), make([]*protocol.Error, len(records))
	j := &job{size: len(records), apply: func(t *turn) {
		for i, r := range records {
			refusals[i] = t.record(signer, r)
		}
	}}
	for _, r := range records {
		j.concerns(r.AppID, r.DelegationID)
	}
	if err := s.submit(ctx, j); err != nil {
		return nil, err
	}
	for i, r := range records {
		s.traceRecord(start, signer, r, refusals[i])
	}
	return refusals, nil
}

// Audit reads a page of the audit log.
func (s *Service) Audit(ctx context.Context, q ledger.AuditQuery) (audit.Page[audit.Entry], error) {
	return s.opts.Ledger.Audit(ctx, q)
}

// Usage sums up delegations and their tokens.
func (s *Service) Usage(ctx context.Context, by ledger.Dimension, f ledger.Filter) (ledger.Usage, error) {
	return s.opts.Ledger.Usage(ctx, by, f)
}

// EraseUser removes a user's id from the store, and reports whether it was there.
func (s *Service) EraseUser(ctx context.Context, userID string) (erased bool, err error) {
	err = s.opts.Ledger.Update(s.opts.Clock, func(b *ledger.Batch) {
		var user audit.User
		if user, erased = b.Erase(userID); erased {
			b.Append(audit.Entry{Event: audit.EventErasure, Signer: protocol.GovernanceID, User: user})
		}
	})
	if err != nil {
		return false, err
	}
	return erased, s.opts.Ledger.Scrub(ctx)
}
