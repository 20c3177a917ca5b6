package api

import (
	"context"
	"math"
	"net/http"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// maxApprovalPage is the most approvals on a page. Facts are limited in size, so a page stays below 5 MiB.
const maxApprovalPage = 500

// DecideRequest is the body that approves or denies.
type DecideRequest struct {
	Reason string `json:"reason,omitzero"`
}

func (h local) approvals(w http.ResponseWriter, r *http.Request) error {
	query, fault := httpx.Query(r, "after", "limit", "originator", "delegation_id")
	after, badAfter := httpx.QueryInt(query, "after", 0, 0, math.MaxInt64)
	limit, badLimit := httpx.QueryInt(query, "limit", defaultPage, 1, maxApprovalPage)
	if fault := protocol.First(fault, badAfter, badLimit); fault != nil {
		return fault
	}
	list, err := h.service.Approvals(r.Context(), operator.From(r.Context()), ledger.ApprovalQuery{
		Originator: query.Get("originator"), DelegationID: protocol.ID(query.Get("delegation_id")),
		After: after, Limit: int(limit),
	})
	return httpx.SendOK(w, list, err)
}

func (h local) approval(w http.ResponseWriter, r *http.Request) error {
	if _, fault := httpx.Query(r); fault != nil {
		return fault
	}
	approval, err := h.service.Approval(r.Context(), operator.From(r.Context()), pathID(r))
	return httpx.SendOK(w, approval, err)
}

// deciding returns the handler for the service's Approve or Deny.
func deciding(
	decide func(ctx context.Context, who operator.Operator, id, reason string) (decision.Approval, error),
) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		var request DecideRequest
		if fault := readAction(w, r, &request, nil); fault != nil {
			return fault
		}
		approval, err := decide(r.Context(), operator.From(r.Context()), pathID(r), request.Reason)
		return httpx.SendOK(w, approval, err)
	}
}
