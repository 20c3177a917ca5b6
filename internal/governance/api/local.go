package api

import (
	"math"
	"net/http"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// The local routes.
const (
	PathAudit     = "/v1/audit"
	PathUsage     = "/v1/usage"
	PathEraseUser = "/v1/audit/erase-user"
	PathWhoAmI    = "/v1/whoami"
	// PathSuspensions is followed by /{id} to lift one.
	PathSuspensions = "/v1/suspensions"
	// PathApprovals is followed by /{id}, and that by /approve or /deny.
	PathApprovals = "/v1/approvals"
	// PathDelegations is followed by /{id}/turns, /{id}/cancel or /{id}/charge.
	PathDelegations = "/v1/delegations"
)

// MaxPage is the most entries on a page of the audit log. An entry's size is limited, so a page stays below 5 MiB.
const MaxPage = 1000

const defaultPage = 100

// outcomes lists every outcome that an audit entry can have.
var outcomes = []protocol.Status{
	protocol.Status(protocol.Allow), protocol.Status(protocol.Deny), protocol.StatusSuccess, protocol.StatusPartial,
	protocol.StatusFailed, protocol.StatusTimeout, protocol.StatusRejected, ledger.StatusExpired,
	protocol.Status(protocol.Wait), audit.OutcomeAsked, protocol.Status(ledger.ApprovalApproved),
	protocol.Status(ledger.ApprovalDenied), protocol.Status(ledger.ApprovalWithdrawn),
}

// MountLocal adds the operator's routes to a router that uses operator.Authenticate. Every route needs a role.
func MountLocal(router chi.Router, service *decision.Service, log zerolog.Logger) {
	h := local{service}
	viewer := router.With(operator.Require(operator.Viewer))
	stopper := router.With(operator.Require(operator.Stopper))
	admin := router.With(operator.Require(operator.Admin))
	viewer.Get(PathWhoAmI, httpx.Handle(&log, whoAmI))
	viewer.Get(PathAudit, httpx.Handle(&log, h.audit))
	viewer.Get(PathUsage, httpx.Handle(&log, h.usage))
	viewer.Get(PathDecisions, httpx.Handle(&log, h.decisions))
	viewer.Get(PathDelegations+"/{id}/turns", httpx.Handle(&log, h.turns))
	viewer.Get(PathSuspensions, httpx.Handle(&log, h.suspensions))
	viewer.Get(PathApprovals, httpx.Handle(&log, h.approvals))
	viewer.Get(PathApprovals+"/{id}", httpx.Handle(&log, h.approval))
	// The right to decide comes from a group, and not from a role.
	viewer.Post(PathApprovals+"/{id}/approve", httpx.Handle(&log, deciding(service.Approve)))
	viewer.Post(PathApprovals+"/{id}/deny", httpx.Handle(&log, deciding(service.Deny)))
	stopper.Post(PathSuspensions, httpx.Handle(&log, h.suspend))
	stopper.Delete(PathSuspensions+"/{id}", httpx.Handle(&log, h.resume))
	stopper.Post(PathDelegations+"/{id}/cancel", httpx.Handle(&log, h.cancel))
	admin.Post(PathDelegations+"/{id}/charge", httpx.Handle(&log, h.charge))
	admin.Post(PathEraseUser, httpx.Handle(&log, h.eraseUser))
}

func whoAmI(w http.ResponseWriter, r *http.Request) error {
	if _, fault := httpx.Query(r); fault != nil {
		return fault
	}
	return httpx.SendOK(w, operator.From(r.Context()), nil)
}

type local struct{ service *decision.Service }

func (h local) audit(w http.ResponseWriter, r *http.Request) error {
	query, filter, fault := readFilter(r, "after", "limit", "delegation_id", "signer", "event", "outcome")
	if fault != nil {
		return fault
	}
	after, badAfter := httpx.QueryInt(query, "after", 0, 0, math.MaxInt64)
	limit, badLimit := httpx.QueryInt(query, "limit", defaultPage, 1, MaxPage)
	event, badEvent := QueryChoice(query, "event", audit.Events...)
	outcome, badOutcome := QueryChoice(query, "outcome", outcomes...)
	if fault := protocol.First(badAfter, badLimit, badEvent, badOutcome); fault != nil {
		return fault
	}
	page, err := h.service.Audit(r.Context(), ledger.AuditQuery{
		Filter: filter, DelegationID: protocol.ID(query.Get("delegation_id")), Signer: query.Get("signer"),
		Event: string(event), Outcome: string(outcome), After: after, Limit: limit,
	})
	return httpx.SendOK(w, page, err)
}

func (h local) turns(w http.ResponseWriter, r *http.Request) error {
	query, fault := httpx.Query(r, "originator")
	if fault != nil {
		return fault
	}
	conversation, err := h.service.Conversation(r.Context(), query.Get("originator"), protocol.ID(pathID(r)))
	return httpx.SendOK(w, conversation, err)
}
