package mcp

import (
	"context"
	"errors"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
)

// overtakeTime is how long the response to server/discover may come after that to a later request.
const overtakeTime = 200 * time.Millisecond

// errGreetedTwice means that a program knows server/discover, but was so slow to start that it got `initialize` too.
// Servers keep to one revision for a connection, and it is unknown which one this has chosen.
var errGreetedTwice = errors.New("the MCP server has got both handshakes")

// negotiate is the handshake with a program whose revisions are unknown. It prefers MCP 2026-07-28, because only in
// that revision can a question be matched to one of the tasks that share the program.
func (s *session) negotiate(ctx context.Context, memory *httpx.Hold) error {
	// The probe is a session of its own, because it may still be waiting during `initialize`. Its request is number 1.
	probe := &session{connection: s.connection, opts: s.opts, client: s.client}
	s.lastNumber.Store(1)
	probing, stop := context.WithCancel(ctx)
	defer stop()
	discovered := make(chan error, 1)
	go func() { discovered <- async.Protect(func() error { return probe.discover(probing, memory) }) }()

	select {
	case err := <-discovered:
		if _, refused := errors.AsType[*refusal](err); refused {
			// The program has started, so silence would mean that the probe has broken it.
			defer time.AfterFunc(probeTime, stop).Stop()
			return s.initialize(probing, memory)
		}
		s.revision = probe.revision
		return err
	case <-time.After(probeTime):
	}
	// The program is still starting, or it ignores what it does not know. Either way it answers `initialize`.
	err := s.initialize(ctx, memory)
	defer time.AfterFunc(overtakeTime, stop).Stop()
	if <-discovered == nil {
		return errGreetedTwice
	}
	return err
}
