package local

import (
	"cmp"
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
	dryRun, badDryRun := httpx.QueryBool(query, "dry_run")
	if err := protocol.First(refusal, badDryRun); err != nil {
		return err
	}
	if dryRun {
		return a.useSubmission(w, r, func(sub *originator.Submission) error {
			answer, err := a.Originator.DryRun(r.Context(), caller, sub)
			return httpx.SendOK(w, answer, err)
		})
	}
	var d *agentapi.Delegation
	err := a.useSubmission(w, r, func(sub *originator.Submission) (err error) {
		d, err = a.Originator.Create(r.Context(), caller, sub)
		return err
	})
	if err != nil {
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
	return replyDelegation(w, caller, status, d, nil)
}

// useSubmission reads a request for a delegation. Its body counts against the listener's budget until use returns.
func (a *API) useSubmission(w http.ResponseWriter, r *http.Request, use func(*originator.Submission) error) error {
	return a.Bodies.Use(w, r, func(body []byte) error {
		sub := originator.Submission{
			IdempotencyKey: r.Header.Get("Idempotency-Key"),
			Traceparent:    r.Header.Get("Traceparent"),
			Lenient:        r.Header.Get("Prefer") == "handling=lenient",
		}
		if err := protocol.UnmarshalStrict(body, &sub.Request); err != nil {
			return err
		}
		sub.UserToken = cmp.Or(sub.UserToken, protocol.UserToken(r.Header.Get(agentapi.HeaderUserToken)))
		return use(&sub)
	})
}

func (a *API) get(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	_, wait, refusal := waitQuery(r)
	if refusal != nil {
		return refusal
	}
	d, err := a.Originator.Wait(r.Context(), caller, pathID(r), wait)
	return replyDelegation(w, caller, http.StatusOK, d, err)
}

func (a *API) cancel(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	d, err := a.Originator.Cancel(r.Context(), caller, pathID(r))
	return replyDelegation(w, caller, http.StatusOK, d, err)
}

// replyDelegation sends d through the caller's hold, unless there is an error.
func replyDelegation(
	w http.ResponseWriter, caller originator.Caller, status int, d *agentapi.Delegation, err error,
) error {
	if err == nil {
		body := d.Encode()
		keepOneCopy(caller.Hold, body)
		httpx.Answer{Status: status, Body: body}.SendHeld(w, caller.Hold)
	}
	return err
}

// keepOneCopy gives back the room that was needed only to load and encode an answer.
func keepOneCopy(hold *httpx.Hold, encoded []byte) {
	hold.Return((originator.LoadCopies - 1) * int64(len(encoded)))
}

// pathID returns the id in the request's path. It is unescaped because some clients write a child's ~ as %7E.
// An id that cannot be unescaped becomes empty, and so matches no delegation.
func pathID(r *http.Request) protocol.ID {
	id, _ := url.PathUnescape(chi.URLParam(r, "id"))
	return protocol.ID(id)
}

// waitQuery reads ?wait, and refuses any parameter other than that and the given ones.
func waitQuery(r *http.Request, others ...string) (url.Values, time.Duration, *protocol.Error) {
	query, refusal := httpx.Query(r, append(others, "wait")...)
	if refusal != nil || !query.Has("wait") {
		return query, 0, refusal
	}
	seconds, err := strconv.ParseFloat(query.Get("wait"), 64)
	// This is false for NaN too.
	inRange := seconds >= 0 && seconds <= protocol.MaxTimeoutSeconds
	if err != nil || !inRange {
		return nil, 0, protocol.Errorf(protocol.CodeInvalidMessage,
			"?wait must be a number of seconds from 0 to %d", protocol.MaxTimeoutSeconds)
	}
	return query, time.Duration(seconds * float64(time.Second)), nil
}
