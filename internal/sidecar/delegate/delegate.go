// Package delegate is the receiving side of a delegation: it checks a DELEGATE, has the
// local agent do the work at most once, and delivers the result (RFC 5.1, steps 6 to 8).
package delegate

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/govclient"
	"imdp/internal/sidecar/outbox"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
)

// Options are what the service works with.
type Options struct {
	AppID string
	// LocalURL is where the agent reaches this sidecar.
	LocalURL   string
	Limits     config.Limits
	Store      *store.Store
	Peers      *peerclient.Client
	Governance *govclient.Client
	// NewBackend connects a capability to its agent.
	NewBackend func(*manifest.Capability) backend.Backend
	// ChildrenCancelled is told of the open children that ended with their parent.
	ChildrenCancelled func([]*store.Delegation)
	Metrics           *telemetry.Metrics
	Tracer            *telemetry.Tracer
	Log               zerolog.Logger
}

// Service serves this app's capabilities.
type Service struct {
	opts    Options
	store   *store.Store
	offered atomic.Pointer[offering]
	group   *async.Group
	// calls is the parent of every call to the agent. It ends before the group does, so that what comes of them is stored.
	calls      context.Context
	abortCalls context.CancelFunc
	pump       *outbox.Pump
	replicas   *sqldb.Channel
	progress   relay

	toDispatch async.Signal
	draining   atomic.Bool
	// reconciled is false until the store has been searched for tasks that this replica should have in hand.
	reconciled atomic.Bool
	// recovered is false until that has been done once. Before then the lanes do not know how full they are.
	recovered atomic.Bool

	// mu guards the lanes and runs, and their fields.
	mu    sync.Mutex
	lanes map[string]*lane
	runs  map[store.TaskRef]*run
}

type offering struct {
	manifest *manifest.Manifest
	document []byte
}

// New makes the service, which needs SetManifest and then Start.
func New(opts Options) *Service {
	s := &Service{
		opts:       opts,
		store:      opts.Store,
		group:      async.NewGroup(),
		toDispatch: async.NewSignal(),
		lanes:      map[string]*lane{},
		runs:       map[store.TaskRef]*run{},
		progress:   relay{waiting: map[store.TaskRef]*pendingReport{}},
	}
	s.calls, s.abortCalls = context.WithCancel(s.group.Context())
	s.pump = outbox.New(s.store.Results, s.resend, opts.Limits.BytesInFlight/2, opts.Log)
	s.replicas = s.store.Channel("tasks", func(ref string) { s.abort(store.TaskRef(ref)) })
	return s
}

// Start takes up whatever the store says is owed.
func (s *Service) Start() {
	s.pump.Start()
	s.group.Loop(nil, s.sweep)
	s.group.Loop(s.toDispatch, s.dispatch)
}

// Manifest is the answer to CAPABILITY_QUERY (RFC 6.1).
func (s *Service) Manifest() []byte { return s.offered.Load().document }

// Drain takes no more work, and lets the calls to the agent finish until ctx ends.
// Tasks that are queued, or that the agent took with a 202, carry on after a restart.
func (s *Service) Drain(ctx context.Context) {
	s.draining.Store(true)
	async.Await(ctx, s.noCalls)
}

// Flush cuts off the calls that remain, and gives the results that are owed until ctx ends to arrive.
func (s *Service) Flush(ctx context.Context) {
	s.abortCalls()
	async.Await(ctx, func() bool { return s.noCalls() && s.pump.Idle() })
}

// Close stops the service. What it owes stays in the store.
func (s *Service) Close() {
	s.group.Close()
	s.pump.Close()
	for _, l := range s.lanes {
		if l.backend != nil {
			l.backend.Close()
		}
	}
}

func logFor(event *zerolog.Event, t *store.Task) *zerolog.Event {
	return event.Str("delegation_id", string(t.Ref.ID())).
		Str("sender", t.Ref.Sender()).
		Str("capability_id", t.CapabilityID)
}
