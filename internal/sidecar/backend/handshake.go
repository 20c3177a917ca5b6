package backend

import (
	"context"
	"errors"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

const (
	handshakeTries = 3
	handshakePause = 100 * time.Millisecond
)

// Handshake runs a step that comes before any work, such as reading an agent's card. It may run the step up to three
// times, and its error is either a *NotStarted or a Failure:
//
//   - An agent that is down or busy gives a *NotStarted, so the task waits for it. No work has been sent, so status
//     502, 503 and 504 count as down here. So does a connection that is closed without a response, which is what a
//     container's port forwarder does until its server listens.
//   - A Failure of the step is returned at once.
//   - Any other error is tried again, and the last one becomes a Failure with its text.
//
// The agent has not seen the task, so a Failure costs no tokens, and its text may quote the agent.
func Handshake(ctx context.Context, step func(context.Context) error) error {
	for try := 1; ; try++ {
		err := step(ctx)
		failure, failed := errors.AsType[Failure](err)
		_, down := errors.AsType[*StatusError](err)
		switch {
		case err == nil || IsNotStarted(err):
			return err
		case down || errors.Is(err, errNoResponse) || ctx.Err() != nil:
			return &NotStarted{Cause: err}
		case !failed && try < handshakeTries:
			async.Sleep(ctx, time.Duration(try)*handshakePause)
			continue
		case !failed:
			failure = AgentFault("%v", err)
		}
		failure.Answer.Tokens = &protocol.Tokens{}
		return failure
	}
}
