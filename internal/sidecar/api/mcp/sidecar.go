package mcp

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

// sidecar is what one caller may do with delegations. Its errors are safe for that caller to read.
type sidecar interface {
	// offers lists what a rule could allow for the caller or, with all, whatever the peers offer.
	offers(ctx context.Context, all bool) ([]agentapi.Offer, error)
	create(ctx context.Context, sub *originator.Submission) (*agentapi.Delegation, error)
	// follow returns a delegation once it has ended, or after wait. Until then it tells the listener what happens.
	follow(ctx context.Context, id protocol.ID, wait time.Duration, l listener) (*agentapi.Delegation, error)
	cancel(ctx context.Context, id protocol.ID) (*agentapi.Delegation, error)
}

// inProcess is the sidecar that serves /mcp, as the caller of one request sees it.
type inProcess struct {
	originator *originator.Service
	caller     originator.Caller
	// identify checks the request's token again.
	identify    func(context.Context) (originator.Caller, error)
	traceparent string
	userToken   protocol.UserToken
	log         *zerolog.Logger
}

// offers checks the token each time, because a client that listens for changes keeps one request open.
func (p *inProcess) offers(ctx context.Context, all bool) ([]agentapi.Offer, error) {
	if _, err := p.identify(ctx); err != nil {
		return nil, httpx.Public(p.log, err)
	}
	return p.originator.Capabilities(ctx, p.caller, all).Capabilities, ctx.Err()
}

func (p *inProcess) create(ctx context.Context, sub *originator.Submission) (*agentapi.Delegation, error) {
	sub.Traceparent = cmp.Or(sub.Traceparent, p.traceparent)
	sub.UserToken = cmp.Or(sub.UserToken, p.userToken)
	return p.public(p.originator.Create(ctx, p.caller, sub))
}

func (p *inProcess) follow(
	ctx context.Context, id protocol.ID, wait time.Duration, l listener,
) (*agentapi.Delegation, error) {
	follower := &originator.Follower{
		Changed: func(d *agentapi.Delegation) {
			l.onEvent(localclient.Event{Status: &d.Summary, Progress: d.Progress})
		},
		Output: func(events []agentapi.OutputEvent) {
			for i := range events {
				l.onEvent(localclient.Event{Output: &events[i]})
			}
		},
	}
	if !l.wantsOutput || wait == 0 {
		return p.public(p.originator.Follow(ctx, p.caller, id, wait, follower.Changed))
	}
	return p.public(p.originator.Stream(ctx, p.caller, id, wait, follower))
}

func (p *inProcess) cancel(ctx context.Context, id protocol.ID) (*agentapi.Delegation, error) {
	return p.public(p.originator.Cancel(ctx, p.caller, id))
}

// public replaces an internal error with one that the caller may read, and logs the cause.
func (p *inProcess) public(d *agentapi.Delegation, err error) (*agentapi.Delegation, error) {
	if err != nil {
		return nil, httpx.Public(p.log, err)
	}
	return d, nil
}

// remote is a sidecar that is reached through its local API.
type remote struct {
	client    *localclient.Client
	userToken UserTokenFunc
}

func (r remote) offers(ctx context.Context, all bool) ([]agentapi.Offer, error) {
	list, err := localclient.Get[agentapi.Capabilities](ctx, r.client, "/v1/capabilities?all="+strconv.FormatBool(all))
	if err != nil {
		return nil, err
	}
	return list.Capabilities, nil
}

func (r remote) create(ctx context.Context, sub *originator.Submission) (*agentapi.Delegation, error) {
	if sub.UserToken == "" {
		var err error
		if sub.UserToken, err = r.userToken(); err != nil {
			return nil, protocol.Errorf(protocol.CodeInvalidMessage, "%s", err)
		}
	}
	opts := localclient.Options{IdempotencyKey: sub.IdempotencyKey, Traceparent: sub.Traceparent, Lenient: sub.Lenient}
	return r.client.Delegate(ctx, &sub.Request, opts)
}

func (r remote) follow(
	ctx context.Context, id protocol.ID, wait time.Duration, l listener,
) (*agentapi.Delegation, error) {
	if wait == 0 {
		return r.client.Get(ctx, id, 0)
	}
	waiting, stop := context.WithTimeout(ctx, wait)
	defer stop()
	if d, err := r.client.Follow(waiting, id, l.onEvent); err == nil {
		return d, nil
	}
	return r.client.Get(ctx, id, 0)
}

func (r remote) cancel(ctx context.Context, id protocol.ID) (*agentapi.Delegation, error) {
	return r.client.Cancel(ctx, id)
}
