package api

import (
	"cmp"
	"net/http"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/httpx"
)

// Usage is the answer of GET /v1/usage.
type Usage struct {
	ledger.Usage
	// Budgets shows the current windows, whatever the period is. Only the last page has it.
	Budgets []decision.BudgetUse `json:"budgets,omitempty"`
}

func (h local) usage(w http.ResponseWriter, r *http.Request) error {
	query, filter, fault := readFilter(r, "by", "after")
	if fault != nil {
		return fault
	}
	by := cmp.Or(ledger.Dimension(query.Get("by")), ledger.ByOriginator)
	sums, err := h.service.Usage(r.Context(), by, filter, query.Get("after"))
	answer := Usage{Usage: sums}
	if err == nil && sums.Next == "" {
		answer.Budgets, err = h.service.Budgets(r.Context(), filter)
	}
	return httpx.SendOK(w, answer, err)
}
