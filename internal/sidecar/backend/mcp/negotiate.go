package mcp

import (
	"context"
	"errors"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
)

const (
	// replyTime is how long a program may take to answer a server/discover that it has read. It is short, because the
	// first task of a program that ignores the request waits two or three times as long.
	replyTime = 100 * time.Millisecond
	// hangTime is how long a program that has read server/discover may take to answer `initialize`. After that, the
	// first request is assumed to have broken it.
	hangTime = 10 * time.Second
)

// errBothHandshakes means that a program knows server/discover, but was so slow to answer that it got `initialize` too.
// Servers keep to one revision for a connection, and it is unknown which one this has chosen.
var errBothHandshakes = errors.New("the MCP server has got both handshakes")

// negotiate is the handshake with a program whose revisions are unknown. It prefers MCP 2026-07-28, because only in
// that revision can a question be matched to one of the tasks that share the program.
func (s *session) negotiate(ctx context.Context, memory *httpx.Hold) error {
	// The probe is a session of its own, because it may still be waiting during `initialize`. Its request is number 1.
	probe := &session{connection: s.connection, opts: s.opts, client: s.client}
	s.lastNumber.Store(1)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var probeErr error
	probed := make(chan struct{})
	go func() {
		defer close(probed)
		probeErr = async.Protect(func() error { return probe.discover(ctx, memory) })
	}()

	if s.connection.(*program).awaitReply(probed) {
		if _, refused := errors.AsType[*refusal](probeErr); !refused {
			s.revision = probe.revision
			return probeErr
		}
	}
	defer time.AfterFunc(hangTime, stop).Stop()
	err := s.initialize(ctx, memory)
	// A program that serves requests concurrently may answer the two in either order.
	defer time.AfterFunc(replyTime, stop).Stop()
	<-probed
	if probeErr == nil {
		return errBothHandshakes
	}
	return err
}

// awaitReply reports whether replied is closed soon after the program has read its input. The time before that does
// not count, because the program is still starting.
func (p *program) awaitReply(replied <-chan struct{}) bool {
	for hasRead := false; ; {
		select {
		case <-replied:
			return true
		case <-time.After(replyTime):
		}
		if hasRead {
			return false
		}
		hasRead = !p.process.HasUnreadInput()
	}
}
