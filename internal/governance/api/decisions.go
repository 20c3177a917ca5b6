package api

import (
	"math"
	"net/http"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// PathDecisions lists past decisions. `imdp policy replay` judges them itself, so a trial of a policy runs no
// condition in the server.
const PathDecisions = "/v1/decisions"

func (h local) decisions(w http.ResponseWriter, r *http.Request) error {
	query, filter, badFilter := readFilter(r, "after")
	after, badAfter := httpx.QueryInt(query, "after", 0, 0, math.MaxInt64)
	if fault := protocol.First(badFilter, badAfter); fault != nil {
		return fault
	}
	page, err := h.service.PastDecisions(r.Context(), filter, after)
	return httpx.SendOK(w, page, err)
}
