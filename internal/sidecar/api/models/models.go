// Package models serves the model APIs of OpenAI and Anthropic to the agent of a task, and holds its calls to the
// models and the tokens that the originator allows (RFC 8.3). It connects three packages: modelapi reads a call,
// account reserves and charges it, and modelclient sends it. Prompts and answers only pass through memory.
package models

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/account"
	"imdp/internal/sidecar/modelapi"
	"imdp/internal/sidecar/modelclient"
	"imdp/internal/sidecar/store"
)

// API is the metered endpoints of one sidecar.
type API struct {
	// Task returns the running task that a token belongs to.
	Task     func(ctx context.Context, token string) (*store.Task, error)
	Accounts *account.Service
	Gateways *modelclient.Client
	Limits   config.Limits
	// Bodies bounds the memory of requests, and Answers that of answers. The other routes use neither, so model calls
	// cannot delay a result.
	Bodies  *httpx.Bodies
	Answers *httpx.Budget
	Metrics *telemetry.Metrics
	Tracer  *telemetry.Tracer
	Log     zerolog.Logger
	// Warnings bounds the lines that a looping agent can cause.
	Warnings *httpx.Warnings
}

// Mount adds each vendor's endpoints below its base path. Any other path there gets that vendor's error.
func (a *API) Mount(router chi.Router) {
	bases := map[config.ModelAPI]string{config.OpenAI: agentapi.PathOpenAI, config.Anthropic: agentapi.PathAnthropic}
	for _, vendor := range modelapi.Vendors() {
		unknown := func(w http.ResponseWriter, r *http.Request) {
			refusal(&vendor, protocol.Errorf(protocol.CodeNotFound,
				"the sidecar cannot meter this method and path, so it does not pass them on")).SendEarly(w, r)
		}
		router.Route(bases[vendor.API], func(base chi.Router) {
			base.NotFound(unknown)
			base.MethodNotAllowed(unknown)
			for _, endpoint := range vendor.Endpoints {
				base.Method(endpoint.Method, endpoint.Path, a.handler(&vendor, &endpoint))
			}
		})
	}
}

func (a *API) handler(vendor *modelapi.Vendor, endpoint *modelapi.Endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		task, err := a.Task(r.Context(), cmp.Or(r.Header.Get("X-Api-Key"), httpx.Bearer(r)))
		if err != nil {
			refusal(vendor, httpx.Public(&a.Log, err)).SendEarly(w, r)
			return
		}
		start := time.Now()
		span := a.Tracer.Open(cmp.Or(r.Header.Get("Traceparent"), task.Terms.Span.Self))
		e := &exchange{API: a, w: w, r: r, task: task, cost: telemetry.CallRefused, call: modelclient.Call{
			Vendor: vendor, Endpoint: endpoint, Header: r.Header, Traceparent: span.Self,
		}}
		var fault *protocol.Error
		if err := e.run(); err != nil {
			fault = e.explain(err)
			e.code = fault.Code
		}
		e.observe(span, start)
		switch {
		case fault == nil:
		case e.answering:
			// The status has been sent, so only a broken connection shows every client that the answer is not whole.
			e.endStream(fault)
			panic(http.ErrAbortHandler)
		default:
			refusal(vendor, fault).SendEarly(w, r)
		}
	}
}

// statusOf returns the HTTP status of an error. The vendors' SDKs repeat a call after 408, 409, 429 and 5xx, so only
// faults that may pass get those.
func statusOf(err *protocol.Error) int {
	switch err.Code {
	case protocol.CodeBudgetExhausted:
		return http.StatusPaymentRequired
	case protocol.CodeModelNotAllowed, protocol.CodeFeatureNotAllowed:
		return http.StatusForbidden
	case protocol.CodeProviderFailed:
		return http.StatusBadGateway
	}
	return httpx.StatusOf(err)
}

// refusal returns err in the vendor's shape.
func refusal(vendor *modelapi.Vendor, err *protocol.Error) httpx.Answer {
	status := statusOf(err)
	return httpx.Answer{Status: status, Body: vendor.Error(status, err), RetryAfterSeconds: err.RetryAfterSeconds}
}
