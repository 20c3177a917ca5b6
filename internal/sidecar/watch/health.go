package watch

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

const (
	// quietFor is how long the watch may be down before that is logged, so that a restart of governance is not.
	quietFor = 5 * time.Second
	// directoryWait is how long a caller waits for the first directory.
	directoryWait  = 2 * time.Second
	maxErrorLength = 1024
)

// health is how the watch is doing.
type health struct {
	log zerolog.Logger

	mu    sync.Mutex
	state agentapi.WatchState
	// since is when the state began, and logged says whether the log has been told of it.
	since  time.Time
	logged bool
	cause  error
	// unbroken is since when no order can have been missed. It is zero after a failure.
	unbroken time.Time
}

func newHealth(log zerolog.Logger) *health {
	return &health{log: log, state: agentapi.WatchConnecting, since: time.Now(), unbroken: time.Now()}
}

func (h *health) answered() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.logged {
		h.log.Info().Msg("the watch works again")
	}
	h.enter(agentapi.WatchUp, nil)
}

// interrupted notes a watch that ended without an answer, which alone does not show that governance is down.
func (h *health) interrupted() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unbroken = time.Time{}
}

func (h *health) unsupported() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.enter(agentapi.WatchUnsupported, errUnsupported)
	if !h.logged {
		h.logged = true
		h.log.Info().Msg(errUnsupported.Error() + "; until it has, no directory and no order to stop can arrive")
	}
}

func (h *health) failed(cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.enter(agentapi.WatchDown, cause)
	if !h.logged && time.Since(h.since) >= quietFor {
		h.logged = true
		h.log.Warn().Err(cause).Msg("the watch is down, so no directory and no order to stop can arrive")
	}
}

func (h *health) enter(state agentapi.WatchState, cause error) {
	if state != h.state {
		h.state = state
		h.since = time.Now()
		h.logged = false
	}
	h.cause = cause
	// A 404 is a gap too, because it may come from a proxy in front of a server that does give orders.
	if state != agentapi.WatchUp {
		h.unbroken = time.Time{}
	} else if h.unbroken.IsZero() {
		h.unbroken = time.Now()
	}
}

// WatchedFor returns how long the watch has been able to bring orders without a gap. It is zero while it is broken.
func (s *Service) WatchedFor() time.Duration {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	if s.health.unbroken.IsZero() {
		return 0
	}
	return time.Since(s.health.unbroken)
}

// Status describes the watch and the directory in force.
func (s *Service) Status() agentapi.Watch {
	var status agentapi.Watch
	status.DirectoryVersion, status.Problems = s.peers.status()
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	status.State = s.health.state
	status.Since = s.health.since.UTC()
	if s.health.cause != nil {
		status.LastError = protocol.Clip(s.health.cause.Error(), maxErrorLength)
	}
	return status
}

// AwaitDirectory returns nil if the sidecar knows all its peers. One that has an identity and no directory yet waits
// briefly for it, and then returns an error that asks the caller to try again.
func (s *Service) AwaitDirectory(ctx context.Context) *protocol.Error {
	arrived := s.peers.awaited()
	if arrived == nil {
		return nil
	}
	if s.Status().State != agentapi.WatchUnsupported {
		select {
		case <-arrived:
			return nil
		case <-ctx.Done():
		case <-time.After(directoryWait):
		}
	}
	cause := "governance has not answered yet"
	if status := s.Status(); status.LastError != "" {
		cause = status.LastError
	}
	return protocol.Errorf(protocol.CodeGovernanceUnavailable,
		"this sidecar has no directory yet, so it does not know its peers: %s", cause).RetryAfter(1)
}
