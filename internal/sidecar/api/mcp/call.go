package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

const (
	// defaultWait is well under the minute after which common clients give up on a call, and cancel it.
	defaultWait = 30 * time.Second
	// storeTime bounds a step that must finish even though the client has cancelled.
	storeTime = time.Minute
)

// options are the arguments of a capability's tool that are not context.
type options struct {
	Delegate       string   `json:"delegate"`
	TimeoutSeconds *int     `json:"timeout_seconds"`
	WaitSeconds    *float64 `json:"wait_seconds"`
	IdempotencyKey string   `json:"idempotency_key"`
}

// handle is the arguments of the tools that collect and cancel.
type handle struct {
	DelegationID protocol.ID `json:"delegation_id"`
	WaitSeconds  *float64    `json:"wait_seconds"`
}

// call runs a tool. Every failure is a tool error, since a model does not get to read protocol errors.
func (s *server) call(ctx context.Context, v *visit, request *mcp.CallToolRequest) *toolResult {
	arguments := v.arguments
	if !v.lifted {
		// This checks for duplicate keys, and makes nil of null.
		if given := request.Params.Arguments; len(given) > 0 {
			if err := protocol.Unmarshal(given, &arguments); err != nil {
				return refused(err)
			}
		}
		request.Params.Arguments = nil
	}
	if arguments == nil {
		arguments = protocol.Raw("{}")
	} else if !arguments.IsObject() {
		return refused(protocol.Invalid("/arguments", "must be an object"))
	}
	do := s.delegate
	if name := request.Params.Name; name == resultTool || name == cancelTool {
		do = useHandle
	}
	d, err := do(ctx, v, request, arguments)
	if err != nil {
		return refused(err)
	}
	return report(d, request.Params.Name == cancelTool)
}

func (s *server) delegate(
	ctx context.Context,
	v *visit,
	request *mcp.CallToolRequest,
	arguments protocol.Raw,
) (*agentapi.Delegation, error) {
	d, wait, err := s.create(ctx, v.sidecar, request.Params, arguments)
	v.doneWithBody()
	if err != nil || d.Status.Ended() {
		return d, err
	}
	if wait > 0 {
		// The delegation exists. If the wait fails, the caller must still learn its id.
		if later, err := v.sidecar.follow(ctx, d.DelegationID, wait, progressOf(ctx, request)); err == nil {
			d = later
		}
	}
	if d.Status.Ended() || !errors.Is(context.Cause(ctx), context.Canceled) {
		return d, nil
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), storeTime)
	defer stop()
	return v.sidecar.cancel(ctx, d.DelegationID)
}

func (s *server) create(
	ctx context.Context,
	via sidecar,
	params *mcp.CallToolParamsRaw,
	arguments protocol.Raw,
) (*agentapi.Delegation, time.Duration, error) {
	to, err := s.find(ctx, via, params.Name)
	if err != nil {
		return nil, 0, err
	}
	given, rawOptions := cutMember(arguments, to.optionsKey)
	var opts options
	if rawOptions != nil {
		if err := protocol.UnmarshalStrict(rawOptions, &opts); err != nil {
			return nil, 0, protocol.Invalid("/"+to.optionsKey+err.Details[0].Path, "%s", err.Details[0].Message)
		}
	}
	wait, err := waitOf(opts.WaitSeconds, "/"+to.optionsKey)
	if err != nil {
		return nil, 0, err
	}
	if to.delegate != "" && cmp.Or(opts.Delegate, to.delegate) != to.delegate {
		return nil, 0, protocol.Invalid(
			"/"+to.optionsKey+"/delegate",
			"must be left out: this tool always asks %s",
			to.delegate,
		)
	}
	sub := &originator.Submission{IdempotencyKey: opts.IdempotencyKey, Request: agentapi.Request{
		CapabilityID:   to.capabilityID,
		Context:        given,
		Delegate:       cmp.Or(to.delegate, opts.Delegate),
		TimeoutSeconds: opts.TimeoutSeconds,
	}}
	// These two are in _meta because the client's program sets them, and not its model.
	if parent, _ := params.Meta["traceparent"].(string); protocol.ValidLabel(parent) {
		sub.Traceparent = parent
	}
	if user := params.Meta["imdp/user_id"]; user != nil {
		var isText bool
		if sub.UserID, isText = user.(string); !isText {
			return nil, 0, protocol.Invalid("/_meta/imdp~1user_id", "must be a string")
		}
	}
	// A cancel that cut this short could leave a delegation whose id nobody knows.
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), storeTime)
	defer stop()
	d, err := via.create(ctx, sub)
	return d, wait, err
}

// useHandle collects or cancels. A client that gives up collecting still has the id, so that cancels nothing.
func useHandle(
	ctx context.Context,
	v *visit,
	request *mcp.CallToolRequest,
	arguments protocol.Raw,
) (*agentapi.Delegation, error) {
	var h handle
	if err := protocol.UnmarshalStrict(arguments, &h); err != nil {
		return nil, err
	}
	v.doneWithBody()
	if err := h.DelegationID.Validate(); err != nil {
		return nil, err
	}
	if request.Params.Name == cancelTool {
		return v.sidecar.cancel(ctx, h.DelegationID)
	}
	wait, err := waitOf(h.WaitSeconds, "")
	if err != nil {
		return nil, err
	}
	return v.sidecar.follow(ctx, h.DelegationID, wait, progressOf(ctx, request))
}

func waitOf(seconds *float64, under string) (time.Duration, error) {
	switch {
	case seconds == nil:
		return defaultWait, nil
	case *seconds < 0 || *seconds > protocol.MaxTimeoutSeconds:
		return 0, protocol.Invalid(under+"/wait_seconds", "must be from 0 to %d", protocol.MaxTimeoutSeconds)
	}
	return time.Duration(*seconds * float64(time.Second)), nil
}

// progressOf passes reports on to the client, as percentages. It is nil if the client asked for none.
func progressOf(ctx context.Context, request *mcp.CallToolRequest) func(*protocol.Report) {
	token := request.Params.GetProgressToken()
	if token == nil {
		return nil
	}
	// MCP demands a figure that rises with every notification, which a report need not have.
	const leastStep = 1.0 / 1024
	var progress, total float64
	sequence := int64(-1)
	return func(report *protocol.Report) {
		if report == nil || report.Sequence <= sequence {
			return
		}
		sequence, progress = report.Sequence, progress+leastStep
		if report.Fraction != nil {
			progress = max(progress, *report.Fraction*100)
		}
		if report.Fraction != nil || total > 0 {
			total = max(100, progress)
		}
		// Progress is best effort.
		_ = request.Session.NotifyProgress(
			ctx,
			&mcp.ProgressNotificationParams{
				ProgressToken: token,
				Message:       report.Message,
				Progress:      progress,
				Total:         total,
			},
		)
	}
}

// cutMember takes one member out of a valid JSON object, and leaves every other byte as it is. Value is nil if there is no such member.
func cutMember(object protocol.Raw, name string) (rest, value protocol.Raw) {
	// Only a \u escape can spell such a name in another way.
	if !bytes.Contains(object, []byte(name)) && !bytes.Contains(object, []byte(`\u00`)) {
		return object, nil
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(object), protocol.JSONOptions, jsontext.AllowDuplicateNames(true))
	_, err := dec.ReadToken()
	for first := true; err == nil && dec.PeekKind() == '"'; first = false {
		start := dec.InputOffset()
		key, _ := dec.ReadToken()
		found := key.String() == name
		var member jsontext.Value
		if member, err = dec.ReadValue(); found && err == nil {
			after := object[dec.InputOffset():]
			if first {
				after = bytes.TrimPrefix(bytes.TrimSpace(after), []byte(","))
			}
			return append(object[:start:start], after...), protocol.Raw(member)
		}
	}
	return object, nil
}
