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
	"imdp/internal/protocol"
)

const (
	// retryEvery is short because the sidecar is near, and has only this caller's few requests to fear.
	retryEvery = 250 * time.Millisecond
	// restartGrace is how long after its deadline a delegation's sidecar is still waited for.
	restartGrace = 30 * time.Second
)

// ErrUnsure comes with an error of Submit when the sidecar may have stored the delegation all the same.
var ErrUnsure = errors.New("the delegation may have been made")

// Submit makes a delegation once. If the answer is lost, or is to try again, it tells retrying why and asks again until
// ctx ends, under the same key: its own if none is given. A sidecar that could not be reached in the first place is an error at once.
func (c *Client) Submit(
	ctx context.Context,
	request *agentapi.Request,
	idempotencyKey string,
	retrying func(error),
) (*agentapi.Delegation, error) {
	opts := Options{IdempotencyKey: cmp.Or(idempotencyKey, rand.Text())}
	var sent atomic.Bool
	var cause error
	ctx = httptrace.WithClientTrace(
		ctx,
		&httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { sent.Store(true) }},
	)
	for {
		d, err := c.Delegate(ctx, request, opts)
		if !sent.Load() || !passing(err) {
			return d, err
		}
		// Once ctx has ended, the error before says more than that of the call which was cut short.
		if ctx.Err() == nil {
			cause = err
			retrying(err)
		}
		if !pause(ctx) {
			return nil, errors.Join(cmp.Or(cause, err), ErrUnsure)
		}
	}
}

// Await is Follow that outlasts restarts of the sidecar. It gives up once the delegation must have ended.
func (c *Client) Await(ctx context.Context, d *agentapi.Delegation, seen func(Event)) (*agentapi.Delegation, error) {
	if d.Status.Ended() {
		return d, nil
	}
	// Both times are the sidecar's, so its clock need not agree with this one.
	ctx, cancel := context.WithTimeout(ctx, d.Deadline.Sub(d.CreatedAt)+restartGrace)
	defer cancel()
	for {
		ended, err := c.Follow(ctx, d.DelegationID, seen)
		if errors.Is(err, ErrStreamCut) {
			err = &UnreachableError{c.URL, ErrStreamCut}
		}
		if !passing(err) || ctx.Err() != nil {
			return ended, err
		}
		if seen(Event{Lost: true}); !pause(ctx) {
			return nil, err
		}
	}
}

// passing reports whether err is what a restart looks like.
func passing(err error) bool {
	if refusal := protocol.AsError(err); refusal != nil {
		return refusal.Code == protocol.CodeUnavailable
	}
	_, unreachable := errors.AsType[*UnreachableError](err)
	return unreachable
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(retryEvery):
		return true
	}
}
