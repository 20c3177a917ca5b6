package mcp

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

// storeTime bounds a step that must finish even if the client has cancelled.
const storeTime = time.Minute

// call runs a tool. Every failure is a tool error, because a model does not get to read protocol errors.
func (s *server) call(ctx context.Context, c *caller, request *mcp.CallToolRequest) outcome {
	run := s.delegate
	switch name := request.Params.Name; {
	case name == cancelTool:
		d, err := cancelByTool(ctx, c, request)
		if err != nil {
			return refusalOf(err)
		}
		return outcomeOf(d, true)
	case request.Params.RequestState != "":
		return s.answerByForm(ctx, c, request)
	case len(request.Params.InputResponses) > 0:
		// Running the tool would do the work again, without the answer.
		return refusalOf(protocol.Invalid("/requestState", "must be sent back with inputResponses"))
	case name == resultTool:
		run = collectByTool
	case name == answerTool:
		run = answerByTool
	}
	d, err := run(ctx, c, request)
	if err != nil {
		return refusalOf(err)
	}
	return outcomeOf(d, false).withForm(request, "")
}

// takeArguments returns the arguments of a call. It removes them from the request, so that their memory is free
// during the wait.
func takeArguments(c *caller, request *mcp.CallToolRequest) (protocol.Raw, error) {
	var arguments protocol.Raw
	if c.exchange != nil && c.exchange.arguments != nil {
		arguments = c.exchange.arguments
		c.exchange.arguments = nil
	} else if given := request.Params.Arguments; len(given) > 0 {
		request.Params.Arguments = nil
		// This refuses duplicate keys, and turns null into nil.
		if err := protocol.Unmarshal(given, &arguments); err != nil {
			return nil, err
		}
	}
	return asObject(arguments, "/arguments")
}

// delegate runs the tool of a capability.
func (s *server) delegate(ctx context.Context, c *caller, request *mcp.CallToolRequest) (*agentapi.Delegation, error) {
	arguments, err := takeArguments(c, request)
	if err != nil {
		return nil, err
	}
	to, err := s.find(ctx, c.sidecar, request.Params.Name)
	if err != nil {
		return nil, err
	}
	given, rawOptions := arguments.CutMember(to.optionsKey)
	opts, err := readOptions(rawOptions, to.optionsKey)
	if err != nil {
		return nil, err
	}
	submission, err := to.submission(given, opts)
	if err != nil {
		return nil, err
	}
	return submit(ctx, c, request, submission, opts.wait)
}

// submit makes a delegation and waits for it. If the client cancels the call, it cancels the delegation.
func submit(
	ctx context.Context, c *caller, request *mcp.CallToolRequest, submission *originator.Submission, wait time.Duration,
) (*agentapi.Delegation, error) {
	d, err := create(ctx, c, request.Params.Meta, submission)
	c.releaseBody()
	if err != nil || d.Status.Ended() {
		return d, err
	}
	if wait > 0 {
		d = followUntilApproval(ctx, c, d, wait, progressOf(ctx, request))
	}
	if d.Status.Ended() || !errors.Is(context.Cause(ctx), context.Canceled) {
		return d, nil
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), storeTime)
	defer stop()
	return c.sidecar.cancel(ctx, d.DelegationID)
}

// followUntilApproval follows a new delegation. It returns early if that waits for approval, because a person may take
// hours. If the wait fails it returns d, because the caller must still learn the id.
func followUntilApproval(
	ctx context.Context, c *caller, d *agentapi.Delegation, wait time.Duration, progress listener,
) *agentapi.Delegation {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	onEvent := func(event localclient.Event) {
		progress.onEvent(event)
		if event.Status != nil && event.Status.WaitingFor == agentapi.WaitingForApproval {
			d.Summary = *event.Status
			stop()
		}
	}
	later, err := c.sidecar.follow(ctx, d.DelegationID, wait, listener{onEvent, progress.wantsOutput})
	if err != nil {
		return d
	}
	return later
}

// create stores a delegation, for the user that the call's _meta names.
func create(
	ctx context.Context, c *caller, meta mcp.Meta, submission *originator.Submission,
) (*agentapi.Delegation, error) {
	// These are in _meta because the client's program sets them, and its model must not.
	if parent, _ := meta["traceparent"].(string); protocol.ValidLabel(parent) {
		submission.Traceparent = parent
	}
	user, badUser := metaText(meta, "user_id")
	token, badToken := metaText(meta, "user_token")
	if err := protocol.First(badUser, badToken); err != nil {
		return nil, err
	}
	submission.UserID = user
	submission.UserToken = protocol.UserToken(token)
	// If a cancel interrupted this step, it could leave a delegation whose id nobody knows.
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), storeTime)
	defer stop()
	return c.sidecar.create(ctx, submission)
}

// submission puts together the request for a delegation.
func (t *target) submission(given protocol.Raw, opts *options) (*originator.Submission, error) {
	if t.delegate != "" && opts.Delegate != "" && opts.Delegate != t.delegate {
		return nil, protocol.Invalid("/"+opts.key+"/delegate", "must be left out: this tool always asks %s", t.delegate)
	}
	return &originator.Submission{IdempotencyKey: opts.IdempotencyKey, Lenient: true, Request: agentapi.Request{
		CapabilityID:   t.capabilityID,
		Context:        given,
		Delegate:       cmp.Or(t.delegate, opts.Delegate),
		TimeoutSeconds: opts.timeout,
		Continues:      opts.Continues,
	}}, nil
}

// metaText returns one of imdp's own members of _meta, or "" if it is absent.
func metaText(meta mcp.Meta, name string) (string, *protocol.Error) {
	value := meta["imdp/"+name]
	text, isText := value.(string)
	return text, protocol.Require(isText || value == nil, "/_meta/imdp~1"+name, "must be a string")
}

// collectByTool runs resultTool. If the client cancels the call, the delegation goes on, because the client still has
// its id.
func collectByTool(ctx context.Context, c *caller, request *mcp.CallToolRequest) (*agentapi.Delegation, error) {
	arguments, err := takeArguments(c, request)
	if err != nil {
		return nil, err
	}
	h, err := readHandle(arguments)
	if err != nil {
		return nil, err
	}
	c.releaseBody()
	return c.sidecar.follow(ctx, h.DelegationID, h.wait, progressOf(ctx, request))
}

// cancelByTool runs cancelTool.
func cancelByTool(ctx context.Context, c *caller, request *mcp.CallToolRequest) (*agentapi.Delegation, error) {
	arguments, err := takeArguments(c, request)
	if err != nil {
		return nil, err
	}
	// A cancel does not wait, so a mistake in this argument must not stop it.
	arguments, _ = arguments.CutMember("wait_seconds")
	h, err := readHandle(arguments)
	if err != nil {
		return nil, err
	}
	c.releaseBody()
	return c.sidecar.cancel(ctx, h.DelegationID)
}
