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
	name := request.Params.Name
	if name == resultTool || name == cancelTool {
		run = useHandle
	}
	d, err := run(ctx, c, request)
	if err != nil {
		return refusalOf(err)
	}
	return outcomeOf(d, name == cancelTool)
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

// delegate makes a delegation and waits for it. If the client cancels the call, it cancels the delegation.
func (s *server) delegate(ctx context.Context, c *caller, request *mcp.CallToolRequest) (*agentapi.Delegation, error) {
	d, wait, err := s.create(ctx, c, request)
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
	ctx context.Context, c *caller, d *agentapi.Delegation, wait time.Duration, report onChange,
) *agentapi.Delegation {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	later, err := c.sidecar.follow(ctx, d.DelegationID, wait, func(event localclient.Event) {
		report(event)
		if event.Status != nil && event.Status.WaitingFor == agentapi.WaitingForApproval {
			d.Summary = *event.Status
			stop()
		}
	})
	if err != nil {
		return d
	}
	return later
}

// create stores the delegation that a call asks for, and says how long the call wants to wait for it.
func (s *server) create(
	ctx context.Context, c *caller, request *mcp.CallToolRequest,
) (*agentapi.Delegation, time.Duration, error) {
	arguments, err := takeArguments(c, request)
	if err != nil {
		return nil, 0, err
	}
	to, err := s.find(ctx, c.sidecar, request.Params.Name)
	if err != nil {
		return nil, 0, err
	}
	given, rawOptions := arguments.CutMember(to.optionsKey)
	opts, err := readOptions(rawOptions, to.optionsKey)
	if err != nil {
		return nil, 0, err
	}
	submission, err := to.submission(given, opts, request.Params.Meta)
	if err != nil {
		return nil, 0, err
	}
	// If a cancel interrupted this step, it could leave a delegation whose id nobody knows.
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), storeTime)
	defer stop()
	d, err := c.sidecar.create(ctx, submission)
	return d, opts.wait, err
}

// submission puts together the request for a delegation.
func (t *target) submission(given protocol.Raw, opts *options, meta mcp.Meta) (*originator.Submission, error) {
	if t.delegate != "" && opts.Delegate != "" && opts.Delegate != t.delegate {
		return nil, protocol.Invalid("/"+opts.key+"/delegate", "must be left out: this tool always asks %s", t.delegate)
	}
	submission := &originator.Submission{IdempotencyKey: opts.IdempotencyKey, Lenient: true, Request: agentapi.Request{
		CapabilityID:   t.capabilityID,
		Context:        given,
		Delegate:       cmp.Or(t.delegate, opts.Delegate),
		TimeoutSeconds: opts.timeout,
	}}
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
	return submission, nil
}

// metaText returns one of imdp's own members of _meta, or "" if it is absent.
func metaText(meta mcp.Meta, name string) (string, *protocol.Error) {
	value := meta["imdp/"+name]
	text, isText := value.(string)
	return text, protocol.Require(isText || value == nil, "/_meta/imdp~1"+name, "must be a string")
}

// useHandle collects or cancels a delegation. If the client cancels the call, the delegation goes on, because the
// client still has its id.
func useHandle(ctx context.Context, c *caller, request *mcp.CallToolRequest) (*agentapi.Delegation, error) {
	arguments, err := takeArguments(c, request)
	if err != nil {
		return nil, err
	}
	h, err := readHandle(arguments)
	if err != nil {
		return nil, err
	}
	id := h.DelegationID
	wait, err := waitOf(h.WaitSeconds, "")
	c.releaseBody()
	if request.Params.Name == cancelTool {
		return c.sidecar.cancel(ctx, id)
	}
	if err != nil {
		return nil, err
	}
	return c.sidecar.follow(ctx, id, wait, progressOf(ctx, request))
}

// progressOf returns a function that passes reports on to the client as percentages, if it asked for them.
func progressOf(ctx context.Context, request *mcp.CallToolRequest) onChange {
	token := request.Params.GetProgressToken()
	// MCP requires a figure that rises with every notification, but a report need not have one.
	const smallestStep = 1.0 / 1024
	var progress, total float64
	sequence := int64(-1)
	return func(event localclient.Event) {
		report := event.Progress
		if token == nil || report == nil || report.Sequence <= sequence {
			return
		}
		sequence = report.Sequence
		progress += smallestStep
		if report.Fraction != nil {
			progress = max(progress, *report.Fraction*100)
		}
		if report.Fraction != nil || total > 0 {
			total = max(100, progress)
		}
		// A lost report does no harm.
		_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
			ProgressToken: token,
			Message:       report.Message,
			Progress:      progress,
			Total:         total,
		})
	}
}
