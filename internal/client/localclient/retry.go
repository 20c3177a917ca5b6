package localclient

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

const (
	// retryEvery needs no backoff, because a sidecar is close by and has few callers.
	retryEvery = 250 * time.Millisecond
	// restartGrace is how long Await keeps trying after a delegation's deadline.
	restartGrace = 30 * time.Second
)

// ErrUnsure is joined to an error of Submit when the sidecar may have stored the delegation despite the error.
var ErrUnsure = errors.New("the delegation may have been made")

// Submit makes a delegation at most once. If the answer is lost or the sidecar is unavailable, it calls retrying
// with the cause and repeats the request until ctx ends. All tries use one idempotency key, which is random if
// none is given. If the first try cannot connect, Submit fails at once.
func (c *Client) Submit(
	ctx context.Context, request *agentapi.Request, idempotencyKey string, retrying func(error),
) (*agentapi.Delegation, error) {
	opts := Options{IdempotencyKey: cmp.Or(idempotencyKey, rand.Text())}
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	ctx = httptrace.WithClientTrace(ctx, trace)
	var cause error
	for {
		d, err := c.Delegate(ctx, request, opts)
		if !connected.Load() || !temporary(err) {
			return d, err
		}
		// If ctx has cut this try short, the error of the previous try is the more useful one.
		if ctx.Err() == nil {
			cause = err
			retrying(err)
		}
		if !async.Sleep(ctx, retryEvery) {
			return nil, errors.Join(cmp.Or(cause, err), ErrUnsure)
		}
	}
}

// Await is like Follow, but reconnects if the sidecar restarts, and the output then goes on where it stopped. It gives
// up soon after the delegation's deadline.
func (c *Client) Await(ctx context.Context, d *agentapi.Delegation, seen func(Event)) (*agentapi.Delegation, error) {
	if d.Status.Ended() {
		return d, nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	began := time.Now()
	// Both times come from the sidecar, so its clock need not agree with this one.
	timeLeft := func(s *agentapi.Summary) time.Duration {
		return s.Deadline.Sub(s.CreatedAt) + restartGrace - time.Since(began)
	}
	giveUp := time.AfterFunc(timeLeft(&d.Summary), func() { cancel(context.DeadlineExceeded) })
	defer giveUp.Stop()
	lastEventID := ""
	for {
		ended, err := c.FollowAfter(ctx, d.DelegationID, lastEventID, func(event Event) {
			if event.Output != nil {
				lastEventID = event.Output.ID
			}
			if event.Status != nil {
				// A wait for approval moves the deadline.
				giveUp.Reset(timeLeft(event.Status))
			}
			seen(event)
		})
		if errors.Is(err, ErrStreamCut) {
			err = &UnreachableError{URL: c.URL, Err: ErrStreamCut}
		}
		if !temporary(err) || ctx.Err() != nil {
			return ended, err
		}
		seen(Event{Lost: true})
		if !async.Sleep(ctx, retryEvery) {
			return nil, err
		}
	}
}

// temporary reports whether a restart of the sidecar could explain err.
func temporary(err error) bool {
	if refusal := protocol.AsError(err); refusal != nil {
		return refusal.Code == protocol.CodeUnavailable
	}
	_, unreachable := errors.AsType[*UnreachableError](err)
	return unreachable
}
