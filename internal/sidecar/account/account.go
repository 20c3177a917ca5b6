// Package account charges an agent's model calls to its task, and holds the task to its max_tokens (RFC 8.3).
//
// A call is reserved in the store before it is forwarded (reserve.go), and its cost then replaces the reservation
// (call.go). Each task's total is reported to governance (report.go). The package knows nothing of the providers' APIs.
package account

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
	"imdp/internal/platform/telemetry"
	"imdp/internal/sidecar/govclient"
	"imdp/internal/sidecar/store"
)

const (
	// pollInterval is how often the store is checked for changes that other replicas made.
	pollInterval = time.Second
	// idlePause is the pause of a loop that has no work, and that is woken when it gets some.
	idlePause = time.Hour
	// batchSize is the most reports in a message, and the most orphaned calls that are charged at once.
	batchSize = 256
)

// Options are the dependencies of a Service.
type Options struct {
	Store      *store.Store
	Governance *govclient.Client
	Metrics    *telemetry.Metrics
	Log        zerolog.Logger
}

// Service keeps the accounts of this sidecar's tasks.
type Service struct {
	opts     Options
	store    *store.Store
	group    *async.Group
	reporter *reporter
	toWatch  async.Signal
	// recovered says that the calls of earlier processes have been charged. Only watch uses it.
	recovered bool

	// mu guards the fields below, and the calls of each task.
	mu    sync.Mutex
	tasks map[store.TaskRef]*activeTask
	// watching says that watch will run again within pollInterval.
	watching bool
}

// activeTask is a task that has calls in this process, which wait or are in flight.
type activeTask struct {
	calls map[*Call]bool
	// turn is held by the first of the calls that wait. Only that one checks the account again.
	turn chan struct{}
	// freed is raised when a call is over.
	freed async.Signal
}

// New returns a service. It takes calls at once, and Start begins its background work.
func New(opts Options) *Service {
	return &Service{
		opts:     opts,
		store:    opts.Store,
		group:    async.NewGroup(),
		reporter: newReporter(opts),
		toWatch:  async.NewSignal(),
		tasks:    map[store.TaskRef]*activeTask{},
	}
}

// Start charges the calls that a crash has cut off, and begins to send reports.
func (s *Service) Start() {
	s.group.Loop(s.toWatch, s.watch)
	s.group.Loop(s.reporter.wake, s.reporter.send)
}

// Flush waits until the reports that are due have been sent, governance has failed to take them, or ctx ends.
func (s *Service) Flush(ctx context.Context) {
	async.Await(ctx, func() bool {
		due, _, _ := s.store.DueReports(ctx, 1)
		return len(due) == 0 || s.reporter.retries.Failing()
	})
}

// Close stops the service. A call that is closed later costs its reservation.
func (s *Service) Close() { s.group.Close() }

// TaskEnded stops the calls of a task whose end this process has stored, and sends its report.
func (s *Service) TaskEnded(ref store.TaskRef) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if task := s.tasks[ref]; task != nil {
		for call := range task.calls {
			call.cancel(store.ErrAttemptOver())
		}
	}
	s.reporter.wake.Raise()
}

// join adds a call to those of its task.
func (s *Service) join(call *Call) *activeTask {
	s.mu.Lock()
	defer s.mu.Unlock()
	task := s.tasks[call.stored.Ref]
	if task == nil {
		task = &activeTask{calls: map[*Call]bool{}, turn: make(chan struct{}, 1), freed: async.NewSignal()}
		s.tasks[call.stored.Ref] = task
	}
	task.calls[call] = true
	if !s.watching {
		s.watching = true
		s.toWatch.Raise()
	}
	return task
}

// leave removes a call that holds no reservation.
func (s *Service) leave(call *Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	task := s.tasks[call.stored.Ref]
	delete(task.calls, call)
	task.freed.Raise()
	if len(task.calls) == 0 {
		delete(s.tasks, call.stored.Ref)
	}
}

// watch polls the store for attempts that are over, and for the calls of processes that have died. It returns the time
// until it should run again.
func (s *Service) watch(ctx context.Context) time.Duration {
	if !s.recovered || s.store.Shared() {
		s.recovered = s.chargeOrphans(ctx) == nil
	}
	if s.stopStaleCalls(ctx) || !s.recovered || s.store.Shared() {
		return pollInterval
	}
	return idlePause
}

// chargeOrphans settles the calls of processes that are gone. Each costs its reservation.
func (s *Service) chargeOrphans(ctx context.Context) error {
	for {
		calls, err := s.store.OrphanedCalls(ctx, batchSize)
		if len(calls) == 0 {
			return err
		}
		err = async.Each(calls, batchSize, func(call *store.ModelCall) error {
			return s.store.SettleCall(call, call.Reserved, store.KnownNothing)
		})
		s.reporter.wake.Raise()
		if err != nil {
			return err
		}
		s.opts.Log.Warn().Int("count", len(calls)).
			Msg("a process stopped with model calls in flight; each costs its reservation")
	}
}

// stopStaleCalls stops the calls whose attempt is over. It reports whether this process has any calls.
func (s *Service) stopStaleCalls(ctx context.Context) bool {
	s.mu.Lock()
	refs := slices.Collect(maps.Keys(s.tasks))
	var calls []*Call
	for _, task := range s.tasks {
		calls = slices.AppendSeq(calls, maps.Keys(task.calls))
	}
	s.watching = len(calls) > 0
	s.mu.Unlock()
	running, err := s.store.RunningAttempts(ctx, refs)
	for _, call := range calls {
		if err == nil && running[call.stored.Ref] != call.attempt {
			call.cancel(store.ErrAttemptOver())
		}
	}
	return len(calls) > 0
}
