package models

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/platform/httpx"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/account"
	"imdp/internal/sidecar/modelapi"
	"imdp/internal/sidecar/modelclient"
	"imdp/internal/sidecar/store"
)

// exchange is one call by an agent, from its request to the end of its answer.
type exchange struct {
	*API
	w    http.ResponseWriter
	r    *http.Request
	task *store.Task
	call modelclient.Call
	// reserved is nil for a call that is free, or that was refused.
	reserved *account.Call
	// hidesUsage says that the agent did not ask for the usage of its stream.
	hidesUsage bool
	count      modelapi.Count
	// answering is set once the answer's status has been sent.
	answering bool

	// These say how the call ended, for metrics and traces.
	cost telemetry.CallCost
	code protocol.Code
}

// run judges the call, sends it and passes the answer on.
func (e *exchange) run() error {
	query, fault := httpx.Query(e.r, e.call.Endpoint.Query...)
	if fault != nil {
		return fault
	}
	e.call.Query = query
	if e.call.Endpoint.Method == http.MethodGet {
		if e.call.Target, fault = e.Gateways.First(e.call.Vendor.API); fault != nil {
			return fault
		}
		return e.forward()
	}
	return e.Bodies.UseUntil(e.w, e.r, e.runWithBody)
}

func (e *exchange) runWithBody(body []byte, release func()) error {
	pieces, err := e.admit(body)
	if err != nil {
		return err
	}
	if e.reserved != nil {
		defer e.reserved.Close()
		// This takes effect only for a call that breaks off, since the first charge stands.
		defer func() { e.reserved.Forfeit(e.count.ModelUsage) }()
	}
	e.call.Body = modelclient.NewBody(pieces, release)
	return e.forward()
}

// admit judges a request and reserves its tokens. It returns the body to forward.
func (e *exchange) admit(body []byte) ([][]byte, error) {
	request, fault := e.call.Endpoint.Read(body, e.Limits.MaxNesting)
	if fault != nil {
		return nil, fault
	}
	target, fault := e.Gateways.Find(e.call.Vendor.API, request.Model, e.task.Terms.Governance.Models)
	if fault != nil {
		return nil, fault
	}
	e.call.Target = target
	e.hidesUsage = request.HidesUsage
	if fault := request.Check(target.Allow); fault != nil {
		return nil, fault
	}
	if !e.call.Endpoint.Metered() {
		return request.Forwarded(target.Model.Provider, 0), nil
	}
	if target.NeedsMaxTokens {
		request.RequireMaxTokens()
	}
	wanted, least, fault := request.Output(target.MaxOutput)
	if fault != nil {
		return nil, fault
	}
	reserved, err := e.Accounts.Reserve(e.r.Context(), e.task, account.Ask{
		Model: target.Model.Policy, Input: request.Input, InputBound: request.InputBound,
		Output: wanted, MinOutput: least,
	})
	if err != nil {
		return nil, err
	}
	e.reserved = reserved
	return request.Forwarded(target.Model.Provider, reserved.Output), nil
}

// context ends when the agent leaves and, for a call that costs tokens, when the task ends.
func (e *exchange) context() context.Context {
	if e.reserved != nil {
		return e.reserved.Context()
	}
	return e.r.Context()
}

// forward sends the call, and passes the answer on.
func (e *exchange) forward() error {
	e.cost = telemetry.CallAssumed
	answer, err := e.Gateways.Send(e.context(), e.call)
	if err != nil {
		if e.call.Body == nil || e.call.Body.Unfinished() {
			e.chargeNothing()
		}
		return e.providerFailed("did not answer", err)
	}
	defer answer.Body.Close()
	return e.relay(answer)
}

// charge settles a call whose answer has ended, unless it is known to be free.
func (e *exchange) charge() {
	switch {
	case e.reserved == nil || e.cost != telemetry.CallAssumed:
	case e.count.Complete:
		e.cost = telemetry.CallReported
		e.reserved.Settle(e.count.ModelUsage)
		if e.count.Output > e.reserved.Output {
			e.warn("model_limit").Int64("limit", e.reserved.Output).Int64("output", e.count.Output).
				Msg("a model gateway wrote more than the call's limit; if it knows only max_tokens, set needs_max_tokens")
		}
	default:
		e.reserved.Forfeit(e.count.ModelUsage)
	}
}

func (e *exchange) chargeNothing() {
	if e.reserved != nil {
		e.cost = telemetry.CallFree
		e.reserved.Release()
	}
}

// providerFailed logs why a gateway gave no whole answer, and returns the error for the agent, which is not told
// the gateway's address. If the call was stopped on this side, the error says that instead.
func (e *exchange) providerFailed(what string, cause error) error {
	if stopped := context.Cause(e.context()); stopped != nil {
		return stopped
	}
	if errors.Is(cause, httpx.ErrAnswerTooLarge) {
		return httpx.TooLarge("the provider's answer", e.Limits.MaxBody)
	}
	e.warn("model_gateway").Err(modelclient.WithoutContent(cause)).Msg("a model gateway " + what)
	return protocol.Errorf(protocol.CodeProviderFailed, "the provider at %s %s", e.call.Target.Name, what)
}

// warn begins a warning about the call's gateway.
func (e *exchange) warn(kind string) *zerolog.Event {
	return e.Warnings.Warn(kind).Str("delegation_id", string(e.task.Ref.ID())).Str("gateway", e.call.Target.Name)
}

// explain returns the form of err that the agent may see.
func (e *exchange) explain(err error) *protocol.Error {
	if errors.Is(err, context.Canceled) || errors.Is(err, errAgentLeft) {
		return protocol.Errorf(protocol.CodeCancelled, "the agent left before the answer was complete")
	}
	return httpx.Public(&e.Log, err)
}

// observe records a call that costs tokens, or would have.
func (e *exchange) observe(span telemetry.Span, start time.Time) {
	if !e.call.Endpoint.Metered() {
		return
	}
	model := e.call.Target.Model.Policy
	e.Metrics.ModelCallEnded(model, e.cost, e.code, time.Since(start))
	if e.cost == telemetry.CallReported {
		e.Metrics.ModelTokens(model, e.count.ModelUsage)
	}
	e.Tracer.Close(span, telemetry.SpanEnd{
		Name: "model call", Start: start, DelegationID: e.task.Ref.ID(), Capability: e.task.CapabilityID,
		Model: model, Outcome: string(e.cost), Code: string(e.code),
	})
	e.Log.Debug().
		Str("delegation_id", string(e.task.Ref.ID())).
		Str("model", model).
		Str("cost", string(e.cost)).
		Str("code", string(e.code)).
		Int64("tokens", e.count.Total()).
		Msg("a model call ended")
}
