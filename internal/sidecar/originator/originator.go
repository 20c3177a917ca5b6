// Package originator is the sending side of a delegation: it takes one from the
// local agent through discovery, REQUEST and DELEGATE to its result and its RECORD (RFC 5.1).
package originator

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/discovery"
	"imdp/internal/sidecar/govclient"
	"imdp/internal/sidecar/outbox"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
)

// Options are what the service works with.
type Options struct {
	AppID       string
	CallbackURL string
	Limits      config.Limits
	Store       *store.Store
	Catalog     *discovery.Catalog
	Peers       *peerclient.Client
	Governance  *govclient.Client
	// ChildProgress is told of a child's progress, so that it can travel up the chain.
	ChildProgress func(parent store.TaskRef, delegate, message string)
	Metrics       *telemetry.Metrics
	Tracer        *telemetry.Tracer
	Log           zerolog.Logger
}

// Service makes and tracks this app's delegations.
type Service struct {
	opts  Options
	store *store.Store
	group *async.Group
	pump  *outbox.Pump
	// pending holds an *outbox.Quota for each lane.
	pending sync.Map
	// intake counts the delegations being scoped and stored.
	intake atomic.Int64
	// unsettled counts the delegations that a peer has accepted and that are not yet stored as RUNNING.
	unsettled atomic.Int64
	busy      busyness
	watchers  watchers
	replicas  *sqldb.Channel
	// toRecord wakes the recorder; recording is true from then until it has nothing that it can send.
	toRecord  async.Signal
	recording atomic.Bool
	draining  atomic.Bool
	// released is closed when waits are to return with what they have.
	released chan struct{}
}

// Caller is who uses the local API: the app itself, or the agent at work on Task.
type Caller struct {
	// Task is nil for the app. Otherwise the caller's delegations are that task's children, and it sees no others.
	Task *store.Task
}

// New makes the service. Nothing is sent before Start.
func New(opts Options) *Service {
	s := &Service{
		opts:     opts,
		store:    opts.Store,
		group:    async.NewGroup(),
		toRecord: async.NewSignal(),
		released: make(chan struct{}),
	}
	s.pump = outbox.New(s.store.Requests, s.resend, opts.Limits.BytesInFlight/2, opts.Log)
	s.replicas = s.store.Channel("delegations", func(id string) { s.watchers.changed(protocol.ID(id), nil) })
	return s
}

// Start takes up whatever the store says is owed.
func (s *Service) Start() {
	s.pump.Start()
	s.group.Loop(nil, s.expire)
	s.group.Go(s.record)
}

// StopIntake refuses new root delegations. Tasks that are finishing may still make children.
func (s *Service) StopIntake() { s.draining.Store(true) }

// Drain gives the messages under way until ctx ends to arrive, and then ends all waits.
func (s *Service) Drain(ctx context.Context) {
	async.Await(ctx, func() bool { return s.pump.Idle() && s.unsettled.Load() == 0 && !s.recording.Load() })
	close(s.released)
}

// Close stops the service. What it owes stays in the store.
func (s *Service) Close() {
	s.pump.Close()
	s.group.Close()
}

func (s *Service) logFor(event *zerolog.Event, d *store.Delegation) *zerolog.Event {
	return event.Str("delegation_id", string(d.ID)).Str("delegate", d.Delegate).Str("capability_id", d.CapabilityID)
}
