package local

import (
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/go-chi/chi/v5"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

func (a *API) create(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	query, wait, refusal := waitQuery(r, "dry_run")
	if refusal != nil {
		return refusal
	}
	dryRun, err := strconv.ParseBool(query.Get("dry_run"))
	if query.Has("dry_run") && err != nil {
		return protocol.Errorf(protocol.CodeInvalidMessage, "?dry_run must be true or false")
	}
	var d *agentapi.Delegation
	// The body is let go before the wait begins.
	err = a.Bodies.Use(w, r, func(body []byte) (err error) {
		sub := originator.Submission{
			IdempotencyKey: r.Header.Get("Idempotency-Key"),
			Traceparent:    r.Header.Get("Traceparent"),
		}
		if err := protocol.UnmarshalStrict(body, &sub.Request); err != nil {
			return err
		}
		if dryRun {
			answer, err := a.Originator.DryRun(r.Context(), caller, &sub)
			return reply(w, answer, err)
		}
		d, err = a.Originator.Create(r.Context(), caller, &sub)
		return err
	})
	if d == nil {
		return err
	}
	if wait > 0 && !d.Status.Ended() {
		// The delegation exists. If the wait fails, the caller must still learn its id.
		if later, err := a.Originator.Wait(r.Context(), caller, d.DelegationID, wait); err == nil {
			d = later
		}
	}
	status := http.StatusOK
	if !d.Status.Ended() {
		status = http.StatusAccepted
		w.Header().Set("Location", "/v1/delegations/"+string(d.DelegationID))
	}
	httpx.Answer{Status: status, Body: d.Encode()}.Send(w)
	return nil
}

func (a *API) get(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	_, wait, refusal := waitQuery(r)
	if refusal != nil {
		return refusal
	}
	d, err := a.Originator.Wait(r.Context(), caller, pathID(r), wait)
	if err == nil {
		httpx.Answer{Status: http.StatusOK, Body: d.Encode()}.Send(w)
	}
	return err
}

func (a *API) cancel(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	d, err := a.Originator.Cancel(r.Context(), caller, pathID(r))
	return reply(w, d, err)
}

func (a *API) list(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	filter, refusal := listQuery(r, "delegate")
	if refusal != nil {
		return refusal
	}
	page, err := a.Originator.List(r.Context(), caller, filter)
	return reply(w, page, err)
}

func (a *API) capabilities(w http.ResponseWriter, r *http.Request, _ originator.Caller) error {
	return reply(w, a.Originator.Capabilities(r.Context()), nil)
}

func (a *API) peers(w http.ResponseWriter, _ *http.Request, _ originator.Caller) error {
	return reply(w, a.Originator.Peers(), nil)
}

// pathID unescapes, because some clients write a child's ~ as %7E. What cannot be unescaped is no id.
func pathID(r *http.Request) protocol.ID {
	id, _ := url.PathUnescape(chi.URLParam(r, "id"))
	return protocol.ID(id)
}

func waitQuery(r *http.Request, others ...string) (url.Values, time.Duration, *protocol.Error) {
	query, refusal := httpx.Query(r, append(others, "wait")...)
	if refusal != nil || !query.Has("wait") {
		return query, 0, refusal
	}
	seconds, err := strconv.ParseFloat(query.Get("wait"), 64)
	if inRange := seconds >= 0 && seconds <= protocol.MaxTimeoutSeconds; err != nil || !inRange {
		return nil, 0, protocol.Errorf(
			protocol.CodeInvalidMessage,
			"?wait must be a number of seconds from 0 to %d",
			protocol.MaxTimeoutSeconds,
		)
	}
	return query, time.Duration(seconds * float64(time.Second)), nil
}
