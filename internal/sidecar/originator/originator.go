// Package originator is the sending side of a delegation. It takes a request from the local agent through discovery,
// REQUEST and DELEGATE to its result and its RECORD (RFC 5.1).
//
// It uses the store, the catalog and the clients for peers and governance. It serves no HTTP: the packages under
// sidecar/api call it.
package originator

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/outbox"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
	"imdp/internal/sidecar/discovery"
	"imdp/internal/sidecar/govclient"
	"imdp/internal/sidecar/output"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
)

// Options are the service's dependencies.
type Options struct {
	AppID       string
	CallbackURL string
	Limits      config.Limits
	Store       *store.Store
	Catalog     *discovery.Catalog
	Peers       *peerclient.Client
	Governance  *govclient.Client
	Watch       Watch
	// Results bounds the memory for stored results that are being written to local callers.
	Results *httpx.Budget
	Metrics *telemetry.Metrics
	Tracer  *telemetry.Tracer
	Log     zerolog.Logger
}

// Service makes and tracks this app's delegations.
type Service struct {
	opts  Options
	store *store.Store
	group *async.Group
	pump  *outbox.Pump
	// approvals repeats the REQUESTs of the delegations that wait for approval.
	approvals *outbox.Pump
	recorders map[store.RecordKind]*recorder
	ranking   *ranking
	watchers  watchers
	replicas  *sqldb.Channel
	output    *output.Logs
	// policy is this app's part of the policy, or nil while that is not known.
	policy atomic.Pointer[rules.Part]
	// quotas holds an *outbox.Quota for each lane.
	quotas sync.Map
	// lockedKeys holds a channel for each idempotency key that a request is using; see lockKey.
	lockedKeys    sync.Map
	confirmations confirmations
	// creating counts the new delegations that are being stored.
	creating atomic.Int64
	// justAccepted counts the delegations that a peer has accepted and that are not yet stored as RUNNING.
	justAccepted atomic.Int64
	draining     atomic.Bool
	// drained is closed at shutdown, to make all waits return.
	drained chan struct{}
}

// Caller is the user of the local API: the app itself, or the agent that is working on Task.
type Caller struct {
	// Task is nil for the app. Otherwise the caller's delegations are that task's children. It sees no others,
	// apart from those of the earlier turns of its conversation.
	Task *store.Task
	// Hold is charged for a large stored delegation before that is loaded for the caller; see NewHold.
	Hold *httpx.Hold
}

func (c Caller) maySee(d *store.Delegation) bool { return c.Task == nil || c.Task.Owns(d) }

// New makes the service. Call Start before using it.
func New(opts Options) *Service {
	s := &Service{
		opts:      opts,
		store:     opts.Store,
		group:     async.NewGroup(),
		recorders: map[store.RecordKind]*recorder{},
		ranking:   newRanking(opts.Store, opts.Peers.Peers),
		watchers:  watchers{byID: map[protocol.ID]*watch{}},
		drained:   make(chan struct{}),
	}
	for _, kind := range []store.RecordKind{store.RecordEnd, store.RecordLateTokens, store.RecordUnallowed} {
		s.recorders[kind] = newRecorder(kind, &s.opts)
	}
	s.pump = outbox.New(s.store.Requests, s.sendStored, opts.Limits.BytesInFlight/2, opts.Log)
	s.approvals = outbox.New(s.store.Approvals, s.repeatRequest, opts.Limits.BytesInFlight/2, opts.Log)
	s.output = output.NewLogs(s.store, store.SideDelegation, opts.Limits, opts.Metrics)
	s.replicas = s.store.Channel("delegations", s.heardFromReplica)
	return s
}

// Start begins to send messages and to enforce deadlines, including those that an earlier process left.
func (s *Service) Start() {
	s.pump.Start()
	s.output.Start(s.isOpen)
	s.approvals.Start()
	s.group.Loop(nil, s.askWhileWatchIsDown)
	s.group.Loop(nil, s.expire)
	for _, r := range s.recorders {
		s.group.Loop(r.wake, r.step)
	}
}

// NewHold returns a hold for one call's Caller. Write the answer through it, so that a reader who stalls can be
// dropped, and then release it.
func (s *Service) NewHold() *httpx.Hold { return s.opts.Results.Hold() }

// StopIntake refuses new root delegations. Tasks that are finishing may still make children.
func (s *Service) StopIntake() { s.draining.Store(true) }

// Drain waits until the messages in flight have arrived or ctx ends, and then makes all waits return.
func (s *Service) Drain(ctx context.Context) {
	async.Await(ctx, s.idle)
	close(s.drained)
}

func (s *Service) idle() bool {
	for _, r := range s.recorders {
		if r.busy.Load() {
			return false
		}
	}
	return s.approvals.Idle() && s.pump.Idle() && s.justAccepted.Load() == 0
}

// Close stops the service. Undelivered messages stay in the store.
func (s *Service) Close() {
	s.approvals.Close()
	s.pump.Close()
	s.group.Close()
	s.output.Close()
}

// withDelegation adds the fields that identify a delegation to a log entry.
func withDelegation(event *zerolog.Event, d *store.Delegation) *zerolog.Event {
	return event.Str("delegation_id", string(d.ID)).Str("delegate", d.Delegate).Str("capability_id", d.CapabilityID)
}
