// Package decision judges each delegation against its originator's policy (RFC 8.3), reserves and settles its
// tokens, and writes the audit log. It uses the ledger and the policy, and knows nothing of HTTP.
//
// Each kind of message has a file: request.go, verify.go, record.go and meter.go. The budget and rate checks are in
// budget.go and accounts.go. What operators do is in suspend.go and actions.go, and stop.go ends the work that they
// stop. Approvals are in waiting.go and approvals.go.
package decision

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/governance/users"
	"imdp/internal/platform/async"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
)

// Options are what a Service depends on.
type Options struct {
	Ledger *ledger.Store
	Policy *policy.Policy
	// Users checks user tokens. Nil refuses them all.
	Users *users.Checker
	// Retention is how long closed delegations stay in the ledger. Zero means for ever.
	Retention time.Duration
	Metrics   *telemetry.Metrics
	Tracer    *telemetry.Tracer
	Log       zerolog.Logger
	// KnownApp reports whether the directory lists an app. It may be nil.
	KnownApp func(appID string) bool
	// KeyOf returns the key that seals the grants for an app, or nil. Without it, no grants are issued.
	KeyOf func(appID string) signing.Key
	// ApprovalPage is the URL of an approval's page in the console, without the id. Notifications link to it.
	ApprovalPage string
	// BudgetsPage is the URL of the console's page of budgets.
	BudgetsPage string
	// Clock replaces the database's clock in tests. It may be nil.
	Clock func() time.Time
	// RefusalRate, unless zero, replaces defaultRefusalRate in tests and benchmarks.
	RefusalRate float64
}

// Service is the governance server without its transport.
type Service struct {
	opts    Options
	policy  atomic.Pointer[policy.Policy]
	commits *sqldb.GroupCommit[[]step]
	limits  refusalLimits
	// queued holds a *semaphore.Weighted for each signer, which counts its steps in commits.
	queued sync.Map
	// stopping is held while this process carries out the jobs that stop work.
	stopping sync.Mutex
	inbox    inboxMemory
	// sweepNow ends the pause of the sweep.
	sweepNow async.Signal
	group    *async.Group
}

// New starts a service.
func New(opts Options) *Service {
	if opts.Clock == nil {
		opts.Clock = opts.Ledger.Now
	}
	if opts.Users == nil {
		opts.Users = &users.Checker{}
	}
	s := &Service{opts: opts, sweepNow: async.NewSignal(), group: async.NewGroup()}
	s.SetPolicy(opts.Policy)
	s.commits = sqldb.NewGroupCommit(protocol.MaxBatch, s.commit)
	s.limits.denials = s.newThrottle("refused REQUESTs and VERIFYs")
	s.limits.records = s.newThrottle("records of work that was never requested")
	s.group.Loop(s.sweepNow, s.sweep)
	s.group.Loop(opts.Ledger.StopJobAdded(), s.followUpActions)
	opts.Metrics.WatchBudgets(s.fullestShares)
	opts.Metrics.WatchApprovals(opts.Ledger.CountApprovals)
	opts.Metrics.WatchSuspensions(func(ctx context.Context) (int, error) {
		list, err := s.Suspensions(ctx)
		return len(list), err
	})
	return s
}

// Policy returns the current policy.
func (s *Service) Policy() *policy.Policy { return s.policy.Load() }

// Close commits the messages that are queued, and stops. It leaves the ledger open.
func (s *Service) Close() {
	s.group.Close()
	s.limits.denials.Close()
	s.limits.records.Close()
	s.commits.Close()
}

// Decide judges valid REQUESTs and VERIFYs from signer, in order. It returns when the decisions are durable.
func (s *Service) Decide(ctx context.Context, signer string, requests []*protocol.Request) ([]protocol.Ruling, error) {
	start := time.Now()
	rulings := make([]protocol.Ruling, len(requests))
	steps := make([]step, len(requests))
	for i, r := range requests {
		proof := s.proveUser(ctx, r)
		steps[i] = step{
			keys:  keysFor(r.AppID, r.DelegationID),
			apply: func(j *judge) { rulings[i] = j.decide(signer, r, proof) },
			fail:  func(fault *protocol.Error) { rulings[i] = protocol.Ruling{Error: fault} },
		}
	}
	if err := s.submit(ctx, signer, steps); err != nil {
		return nil, err
	}
	for i, r := range requests {
		s.traceDecision(start, signer, r, rulings[i])
	}
	return rulings, nil
}

// Record stores valid records from signer. For each it returns why it was refused, or nil if it is durable.
func (s *Service) Record(ctx context.Context, signer string, records []*protocol.Record) ([]*protocol.Error, error) {
	start := time.Now()
	refusals := make([]*protocol.Error, len(records))
	steps := make([]step, len(records))
	for i, r := range records {
		steps[i] = step{
			keys:  keysFor(r.AppID, r.DelegationID),
			apply: func(j *judge) { refusals[i] = j.record(signer, r) },
			fail:  func(fault *protocol.Error) { refusals[i] = fault },
		}
	}
	if err := s.submit(ctx, signer, steps); err != nil {
		return nil, err
	}
	for i, r := range records {
		if refusals[i] != ErrGrantLive {
			s.traceRecord(start, signer, r, refusals[i])
		}
	}
	return refusals, nil
}

// Audit reads a page of the audit log.
func (s *Service) Audit(ctx context.Context, q ledger.AuditQuery) (audit.Page[audit.Entry], error) {
	return s.opts.Ledger.Audit(ctx, q)
}

// Usage sums up delegations and their tokens. It returns the page of groups whose keys come after the given one.
func (s *Service) Usage(ctx context.Context, by ledger.Dimension, f ledger.Filter, after string) (ledger.Usage, error) {
	return s.opts.Ledger.Usage(ctx, by, f, after)
}
