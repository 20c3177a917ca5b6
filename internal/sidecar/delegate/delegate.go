// Package delegate is the receiving side of a delegation (RFC 5.1, steps 6 to 8). It checks a DELEGATE, has the local
// agent do the work at most once, and delivers the result.
//
// It uses the store, the clients of peers and governance, and the backend interface. It serves no HTTP, and it does
// not know which back ends exist. A task moves through these states, and each move is a guarded write to the store:
//
//	refused                                      (accept.go)
//	queued -> started -> ended                   (dispatch.go, attempt.go, end.go)
//	          started -> detached -> ended       (the agent answered 202)
//	          started or detached -> queued      (not started, or interrupted and idempotent)
//	queued -> ended                              (cancelled, stopped, denied or out of time; stop.go)
//
// Deadlines and other stored times are on the store's clock, which all replicas share.
package delegate

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/singleflight"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/outbox"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/govclient"
	"imdp/internal/sidecar/output"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
)

const (
	// pollInterval is how often the store is checked for changes that other replicas made.
	pollInterval = time.Second
	// logInterval is the least time between two log lines about a condition that a peer can repeat at will.
	logInterval = 10 * time.Second
	// answerPatience is how long an agent's answer may stall while other answers wait for its memory.
	answerPatience = 3 * time.Second
)

// Options are the settings and dependencies of a Service.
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
	// ChildrenCancelled is called with the open children that ended together with their parent task.
	ChildrenCancelled func([]*store.Delegation)
	// MeteredTaskEnded is called after this process has ended a task that made model calls, and after a late answer,
	// which can add to their cost.
	MeteredTaskEnded func(store.TaskRef)
	// WatchedFor returns how long the watch has been able to bring governance's orders without a gap. It is zero while
	// the watch is broken.
	WatchedFor func() time.Duration
	// GovernanceTime returns a time that governance's clock has not passed, if one is known. A grant is used only
	// then.
	GovernanceTime func() (time.Time, bool)
	Retention      time.Duration
	Metrics        *telemetry.Metrics
	Tracer         *telemetry.Tracer
	Log            zerolog.Logger
}

// Service serves this app's capabilities.
type Service struct {
	opts     Options
	store    *store.Store
	offered  atomic.Pointer[offering]
	gateways atomic.Pointer[[]config.ModelGateway]
	group    *async.Group
	// calls is the parent context of every call to the agent. It ends before the group's context does, so that
	// the outcome of an aborted call can still be stored.
	calls      context.Context
	abortCalls context.CancelCauseFunc
	// answers bounds the memory of the agents' answers that are not stored yet.
	answers *httpx.Budget
	// refusals limits how fast each sender's refused messages are stored.
	refusals   *async.Throttle
	sampledLog zerolog.Logger
	pump       *outbox.Pump
	// replicas tells the other replicas that a task has ended.
	replicas *sqldb.Channel
	progress progressQueue
	output   *output.Logs
	relay    *output.Relay
	// beginning holds the attempts whose output is being begun.
	beginning singleflight.Group
	// verifies paces the VERIFYs of the tasks that have started under grants.
	verifies outbox.Retries

	toDispatch async.Signal
	toVerify   async.Signal
	draining   atomic.Bool
	// reconciled is false when the runs in memory may differ from the tasks that the store assigns to this replica.
	reconciled atomic.Bool
	// recovered is false until the first reconciliation. Before that, the lanes do not know how full they are.
	recovered atomic.Bool
	// lastStop is when this process last began to carry out an order to stop, or nil.
	lastStop atomic.Pointer[time.Time]
	// rechecks counts the orders to check all open tasks again.
	rechecks         atomic.Int64
	toRecheck        async.Signal
	toCloseQuestions async.Signal

	// mu guards lanes and runs, and the fields of their values.
	mu    sync.Mutex
	lanes map[string]*lane
	runs  map[store.TaskRef]*run
}

// offering is the current manifest, and its encoding for peers.
type offering struct {
	manifest *manifest.Manifest
	document []byte
}

// New returns a service. Call SetManifest and then Start.
func New(opts Options) *Service {
	s := &Service{
		opts:             opts,
		store:            opts.Store,
		group:            async.NewGroup(),
		answers:          httpx.NewBudget(opts.Limits.BytesInFlight, answerPatience, opts.Metrics.Shed),
		sampledLog:       opts.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: logInterval}),
		verifies:         outbox.Retries{Kind: protocol.TypeVerify, Metrics: opts.Metrics, Log: opts.Log},
		toDispatch:       async.NewSignal(),
		toVerify:         async.NewSignal(),
		toRecheck:        async.NewSignal(),
		toCloseQuestions: async.NewSignal(),
		lanes:            map[string]*lane{},
		runs:             map[store.TaskRef]*run{},
		progress:         progressQueue{next: map[store.TaskRef]*protocol.Report{}},
	}
	s.calls, s.abortCalls = context.WithCancelCause(s.group.Context())
	s.refusals = async.NewThrottle(refusalsPerSecond, refusalsPerSecond, logInterval, s.logThrottled)
	s.pump = outbox.New(s.store.Results, s.resend, opts.Limits.BytesInFlight/2, opts.Log)
	s.output = output.NewLogs(s.store, store.SideTask, opts.Limits, opts.Metrics)
	s.relay = output.NewRelay(s.output, opts.Peers, opts.Log)
	s.replicas = s.store.Channel("tasks", func(ref string) { s.abort(store.TaskRef(ref)) })
	return s
}

// Start continues the tasks and the deliveries that are in the store, and begins to serve new ones.
func (s *Service) Start() {
	s.pump.Start()
	s.output.Start(s.isOpen)
	s.group.Loop(nil, s.sweep)
	s.group.Loop(s.toDispatch, s.dispatch)
	s.group.Go(s.runRechecks)
	s.group.Loop(s.toCloseQuestions, s.closeQuestions)
	s.group.Loop(s.toVerify, s.sendOwedVerifies)
}

// Manifest is the answer to CAPABILITY_QUERY (RFC 6.1).
func (s *Service) Manifest() []byte { return s.offered.Load().document }

// Drain stops taking work, and waits for the calls to the agent until ctx ends.
// Tasks that are queued, or that the agent took with a 202, continue after a restart.
func (s *Service) Drain(ctx context.Context) {
	s.draining.Store(true)
	async.Await(ctx, s.noCalls)
}

// Flush aborts the remaining calls, and waits until all results and owed VERIFYs are delivered or ctx ends.
func (s *Service) Flush(ctx context.Context) {
	s.abortCalls(backend.ErrHandOver)
	async.Await(ctx, func() bool { return s.noCalls() && s.pump.Idle() && s.relay.Idle() && s.verifiesSent(ctx) })
}

// Close stops the service. Results that are not delivered yet stay in the store.
func (s *Service) Close() {
	s.abortCalls(backend.ErrHandOver)
	s.group.Close()
	s.pump.Close()
	s.relay.Close()
	s.output.Close()
	s.refusals.Close()
	for _, l := range s.lanes {
		if l.backend != nil {
			l.backend.Close()
		}
	}
}

// protect does the work for one task, and keeps a panic in it from stopping the process. The next sweep then finds
// the task in whatever state it was left.
func (s *Service) protect(work func()) {
	err := async.Protect(func() error {
		work()
		return nil
	})
	if err != nil {
		s.opts.Log.Error().Err(err).Msg("the work on a task failed because of a bug in imdp")
		s.reconciled.Store(false)
	}
}

// spawn runs protect in a new goroutine. It reports false if the service is closed.
func (s *Service) spawn(work func()) bool {
	return s.group.Go(func(context.Context) { s.protect(work) })
}

// age is the time since the task's DELEGATE arrived.
func (s *Service) age(t *store.Task) time.Duration { return max(-s.store.Until(t.CreatedAt), 0) }

func (s *Service) pastDeadline(t *store.Task) bool { return s.store.Until(t.Deadline) <= 0 }

func logFor(event *zerolog.Event, t *store.Task) *zerolog.Event {
	return event.Str("delegation_id", string(t.Ref.ID())).
		Str("sender", t.Ref.Sender()).
		Str("capability_id", t.CapabilityID)
}
