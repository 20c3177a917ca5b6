package mcp

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/backend/process"
)

// startTime is how long a server may take to start. It is long because a package manager may have to fetch it first.
const startTime = 2 * time.Minute

// stdioServer is run.mcp.command. All tasks share one process. The first task starts it, and so does the first task
// after it has exited.
type stdioServer struct {
	run      manifest.Run
	opts     backend.Options
	group    *async.Group
	launcher process.Launcher
	// lastProgram is the process that was started last, whether or not it still runs.
	lastProgram atomic.Pointer[program]

	mu      sync.Mutex
	current *launch
}

// launch is one start of the server. Its other fields are set before ready is closed.
type launch struct {
	ready   chan struct{}
	program *program
	session *session
	err     error
}

func (s *stdioServer) acquire(ctx context.Context, _ *httpx.Hold) (*session, error) {
	l := s.currentLaunch()
	select {
	case <-l.ready:
	case <-ctx.Done():
		return nil, &backend.NotStarted{Cause: ctx.Err()}
	}
	if failure, failed := errors.AsType[backend.Failure](l.err); failed {
		// Several tasks may have waited for this launch, and each goes on to change its own answer.
		answer := *failure.Answer
		answer.Error = new(*answer.Error)
		return nil, backend.Failure{Answer: &answer}
	}
	return l.session, l.err
}

// currentLaunch returns the launch that is starting or running, and begins a new one if there is none.
func (s *stdioServer) currentLaunch() *launch {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil || s.current.isOver() {
		l := &launch{ready: make(chan struct{})}
		s.current = l
		s.group.Go(func(ctx context.Context) { s.supervise(ctx, l) })
	}
	return s.current
}

func (l *launch) isOver() bool {
	select {
	case <-l.ready:
		return l.err != nil || l.program.output.Err() != nil
	default:
		return false
	}
}

// supervise starts the server, and stops it when ctx ends. It does not run under a task's context, so that a task
// with a short deadline does not undo a slow start.
func (s *stdioServer) supervise(ctx context.Context, l *launch) {
	l.err = async.Protect(func() error { return s.start(ctx, l) })
	close(l.ready)
	if l.err != nil {
		return
	}
	defer l.session.close()
	select {
	case <-ctx.Done():
	case <-l.program.output.Done():
		s.opts.Log.Warn().Msg("the MCP server has exited, and the next task starts it again")
	}
}

// start tries a few times to get a session.
func (s *stdioServer) start(ctx context.Context, l *launch) error {
	ctx, stop := context.WithTimeout(ctx, startTime)
	defer stop()
	err := s.open(ctx, l, (*session).negotiate)
	if errors.Is(err, errBothHandshakes) {
		err = s.open(ctx, l, (*session).discover)
	}
	if err == nil {
		return nil
	}
	return backend.Handshake(ctx, func(ctx context.Context) error {
		// Some older servers exit or hang on any first message but `initialize`, so these tries begin with that.
		err := s.open(ctx, l, (*session).initialize)
		if _, refused := errors.AsType[*refusal](err); refused {
			err = handshakeError(err, s.open(ctx, l, (*session).discover))
		}
		return err
	})
}

// open starts a process and shakes hands with it. If that fails, the process has ended when open returns.
func (s *stdioServer) open(ctx context.Context, l *launch, shakeHands handshake) error {
	p, err := startProgram(&s.launcher, s.run, s.opts)
	if err != nil {
		return err
	}
	s.lastProgram.Store(p)
	l.program = p
	l.session, err = openSession(ctx, p, shakeHands, nil, s.opts)
	if errors.Is(err, errSessionLost) {
		// The process exited even before it could be written to, and its exit status says more than that.
		return context.Cause(p.output)
	}
	return err
}

func (s *stdioServer) release(*session, error) {}

func (s *stdioServer) stderr() string {
	if p := s.lastProgram.Load(); p != nil {
		return p.process.Stderr()
	}
	return ""
}

func (s *stdioServer) close() {
	s.group.Close()
	s.launcher.Close()
}
