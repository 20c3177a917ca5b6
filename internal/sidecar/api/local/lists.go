package local

import (
	"math"
	"net/http"
	"strings"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
	"imdp/internal/sidecar/store"
)

const (
	defaultPageRows = 50
	maxPageRows     = 1000
	// pageRoom is the memory to reserve for building one page.
	pageRoom = originator.LoadCopies * store.MaxPageBytes
)

func (a *API) list(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	filter, refusal := listQuery(r, "delegate", "conversation_id")
	if refusal != nil {
		return refusal
	}
	return replyLarge(w, r, caller.Hold, pageRoom, func() (any, error) {
		return a.Originator.List(r.Context(), caller, filter)
	})
}

func (a *API) capabilities(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	// Unlike the other routes, this one ignores parameters that it does not know.
	all, refusal := httpx.QueryBool(r.URL.Query(), "all")
	if refusal != nil {
		return refusal
	}
	list := a.Originator.Capabilities(r.Context(), caller, all)
	var size int64
	for _, offer := range list.Capabilities {
		_, document := offer.Contract()
		size += int64(len(document))
	}
	// The offers are in memory already, so only their encoding needs room: its buffer and the copy that is sent.
	return replyLarge(w, r, caller.Hold, 2*size, func() (any, error) { return list, nil })
}

func (a *API) peers(w http.ResponseWriter, _ *http.Request, _ originator.Caller) error {
	peers := a.Originator.Peers()
	peers.NotifyProblems = a.NotifyProblems()
	return httpx.SendOK(w, peers, nil)
}

// replyLarge is like httpx.SendOK for an answer that may be large. It takes room before the answer is built, and a
// client that stalls while others need that room is disconnected.
func replyLarge(w http.ResponseWriter, r *http.Request, hold *httpx.Hold, room int64, build func() (any, error)) error {
	if err := hold.Take(r.Context(), room); err != nil {
		return err
	}
	value, err := build()
	if err != nil {
		return err
	}
	answer := httpx.Reply(http.StatusOK, value)
	hold.Return(max(room-int64(len(answer.Body)), 0))
	answer.SendHeld(w, hold)
	return nil
}

// listQuery reads the filters of a list. PeerParameter is the name of the filter for the other party, and more
// are the filters that only this list has.
func listQuery(r *http.Request, peerParameter string, more ...string) (store.Filter, *protocol.Error) {
	known := append(more, peerParameter, "originator", "capability_id", "status", "limit", "cursor")
	query, refusal := httpx.Query(r, known...)
	limit, badLimit := httpx.QueryInt(query, "limit", defaultPageRows, 1, maxPageRows)
	before, badCursor := httpx.QueryInt(query, "cursor", 0, 1, math.MaxInt64)
	status := protocol.Status(strings.ToUpper(query.Get("status")))
	if status != "" && !status.Ended() && status != protocol.StatusPending && status != protocol.StatusRunning {
		refusal = protocol.Errorf(protocol.CodeInvalidMessage,
			"?status must be PENDING, RUNNING, SUCCESS, PARTIAL, FAILED, TIMEOUT or REJECTED")
	}
	filter := store.Filter{
		Peer:         query.Get(peerParameter),
		Originator:   query.Get("originator"),
		CapabilityID: query.Get("capability_id"),
		Conversation: protocol.ID(query.Get("conversation_id")),
		Status:       status,
		Before:       before,
		Limit:        int(limit),
	}
	return filter, protocol.First(refusal, badLimit, badCursor)
}
