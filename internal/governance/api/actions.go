package api

import (
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/go-chi/chi/v5"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// This file has the routes by which an operator changes something.

const maxActionBody = 8 << 10

// SuspensionList is the answer of GET on PathSuspensions.
type SuspensionList struct {
	Suspensions []ledger.Suspension `json:"suspensions"`
}

// EraseRequest is the body of PathEraseUser. The id is not in the URL, because proxies log URLs.
type EraseRequest struct {
	UserID string `json:"user_id"`
	Reason string `json:"reason,omitzero"`
}

// EraseAnswer says whether the user was known.
type EraseAnswer struct {
	Erased bool `json:"erased"`
}

func (h local) suspensions(w http.ResponseWriter, r *http.Request) error {
	if _, fault := httpx.Query(r); fault != nil {
		return fault
	}
	list, err := h.service.Suspensions(r.Context())
	return httpx.SendOK(w, SuspensionList{list}, err)
}

func (h local) suspend(w http.ResponseWriter, r *http.Request) error {
	var request decision.SuspendRequest
	if fault := readAction(w, r, &request, nil); fault != nil {
		return fault
	}
	answer, err := h.service.Suspend(r.Context(), operatorName(r), request)
	return httpx.SendOK(w, answer, err)
}

func (h local) resume(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Reason string `json:"reason"`
	}
	// Some proxies drop the body of a DELETE.
	if fault := readAction(w, r, &request, inQuery{"reason": &request.Reason}); fault != nil {
		return fault
	}
	lifted, err := h.service.Resume(r.Context(), operatorName(r), pathID(r), request.Reason)
	return httpx.SendOK(w, lifted, err)
}

func (h local) cancel(w http.ResponseWriter, r *http.Request) error {
	var request decision.CancelRequest
	if fault := readAction(w, r, &request, inQuery{"originator": &request.Originator}); fault != nil {
		return fault
	}
	answer, err := h.service.Cancel(r.Context(), operatorName(r), protocol.ID(pathID(r)), request)
	return httpx.SendOK(w, answer, err)
}

func (h local) charge(w http.ResponseWriter, r *http.Request) error {
	var request decision.ChargeRequest
	if fault := readAction(w, r, &request, inQuery{"originator": &request.Originator}); fault != nil {
		return fault
	}
	answer, err := h.service.CorrectCharge(r.Context(), operatorName(r), protocol.ID(pathID(r)), request)
	return httpx.SendOK(w, answer, err)
}

// eraseUser ignores the query, unlike the other routes, because the first release did.
func (h local) eraseUser(w http.ResponseWriter, r *http.Request) error {
	var request EraseRequest
	if fault := readBody(w, r, &request); fault != nil {
		return fault
	}
	erased, err := h.service.EraseUser(r.Context(), operatorName(r), request.UserID, request.Reason)
	return httpx.SendOK(w, EraseAnswer{erased}, err)
}

func operatorName(r *http.Request) string { return operator.From(r.Context()).Name }

// pathID returns the id in the path. Some clients escape the ~ in a sub-delegation's id. If the escapes are malformed
// it returns "", which is no valid id.
func pathID(r *http.Request) string {
	id, _ := url.PathUnescape(chi.URLParam(r, "id"))
	return id
}

// inQuery names the fields of a body that may be given as query parameters instead.
type inQuery map[string]*string

// readAction reads the body into request, and then the query. It refuses any other parameter.
func readAction(w http.ResponseWriter, r *http.Request, request any, fields inQuery) *protocol.Error {
	query, badQuery := httpx.Query(r, slices.Sorted(maps.Keys(fields))...)
	if fault := protocol.First(badQuery, readBody(w, r, request)); fault != nil {
		return fault
	}
	for name := range query {
		if query.Get(name) == "" || *fields[name] != "" {
			return protocol.Errorf(protocol.CodeInvalidMessage, "?%s must have a value, and not be in the body too",
				name)
		}
		*fields[name] = query.Get(name)
	}
	return nil
}

// readBody decodes a body, which may be empty. It refuses a field that is unknown, null or an empty string. Such a
// field most likely comes from a typo or an unset variable, and to ignore it would widen what the action applies to.
func readBody(w http.ResponseWriter, r *http.Request, request any) *protocol.Error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxActionBody))
	if err != nil {
		return protocol.Invalid("", "must arrive whole, and be at most %d bytes", maxActionBody)
	}
	if len(body) == 0 {
		return nil
	}
	var fields map[string]protocol.Raw
	fault := protocol.First(protocol.UnmarshalStrict(body, request), protocol.Unmarshal(body, &fields))
	if fault != nil {
		return fault
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if value := fields[name]; value == nil || string(value) == `""` {
			return protocol.Invalid("/"+name, "must not be null or empty")
		}
	}
	return nil
}
