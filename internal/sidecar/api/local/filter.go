package local

import (
	"math"
	"net/http"
	"strings"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

const defaultPage, maxPage = 50, 1000

// listQuery reads the filters of a list, whose parameter for the other party is named peer.
func listQuery(r *http.Request, peer string) (store.Filter, *protocol.Error) {
	query, refusal := httpx.Query(r, peer, "originator", "capability_id", "status", "limit", "cursor")
	limit, badLimit := httpx.QueryInt(query, "limit", defaultPage, 1, maxPage)
	before, badCursor := httpx.QueryInt(query, "cursor", 0, 1, math.MaxInt64)
	status := protocol.Status(strings.ToUpper(query.Get("status")))
	if status != "" && !status.Ended() && status != protocol.StatusPending && status != protocol.StatusRunning {
		refusal = protocol.Errorf(
			protocol.CodeInvalidMessage,
			"?status must be PENDING, RUNNING, SUCCESS, PARTIAL, FAILED, TIMEOUT or REJECTED",
		)
	}
	return store.Filter{
		Peer: query.Get(peer), Originator: query.Get("originator"), CapabilityID: query.Get("capability_id"),
		Status: status, Before: before, Limit: int(limit),
	}, protocol.First(refusal, badLimit, badCursor)
}
