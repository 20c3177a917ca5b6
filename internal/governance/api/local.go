package api

import (
	"cmp"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// The local routes.
const (
	PathAudit     = "/v1/audit"
	PathUsage     = "/v1/usage"
	PathEraseUser = "/v1/audit/erase-user"
)

// MaxPage is the most entries that one page of the audit log may hold.
const MaxPage = 1000

const (
	defaultPage  = 100
	maxEraseBody = 4 << 10
)

// EraseRequest is the body of PathEraseUser. The id is not in the URL, which proxies log.
type EraseRequest struct {
	UserID string `json:"user_id"`
}

// EraseAnswer says whether the user was known.
type EraseAnswer struct {
	Erased bool `json:"erased"`
}

// MountLocal puts the operator's routes on a router that already demands the local token.
func MountLocal(router chi.Router, service *decision.Service, log zerolog.Logger) {
	h := local{service}
	router.Get(PathAudit, httpx.Handle(&log, h.audit))
	router.Get(PathUsage, httpx.Handle(&log, h.usage))
	router.Post(PathEraseUser, httpx.Handle(&log, h.eraseUser))
}

type local struct{ service *decision.Service }

func (h local) audit(w http.ResponseWriter, r *http.Request) error {
	query, filter, fault := readFilter(r, "after", "limit", "delegation_id", "signer", "event", "outcome")
	if fault != nil {
		return fault
	}
	after, badAfter := httpx.QueryInt(query, "after", 0, 0, math.MaxInt64)
	limit, badLimit := httpx.QueryInt(query, "limit", defaultPage, 1, MaxPage)
	event, badEvent := queryChoice(
		query,
		"event",
		audit.EventRequest,
		audit.EventVerify,
		audit.EventRecord,
		audit.EventCorrection,
		audit.EventExpiry,
		audit.EventErasure,
	)
	outcome, badOutcome := queryChoice(
		query,
		"outcome",
		protocol.Status(protocol.Allow),
		protocol.Status(protocol.Deny),
		protocol.StatusSuccess,
		protocol.StatusPartial,
		protocol.StatusFailed,
		protocol.StatusTimeout,
		protocol.StatusRejected,
		ledger.StatusExpired,
	)
	if fault := protocol.First(badAfter, badLimit, badEvent, badOutcome); fault != nil {
		return fault
	}
	page, err := h.service.Audit(r.Context(), ledger.AuditQuery{
		Filter: filter, DelegationID: protocol.ID(query.Get("delegation_id")), Signer: query.Get("signer"),
		Event: event, Outcome: outcome, After: after, Limit: limit,
	})
	return reply(w, page, err)
}

func (h local) usage(w http.ResponseWriter, r *http.Request) error {
	query, filter, fault := readFilter(r, "by")
	if fault != nil {
		return fault
	}
	usage, err := h.service.Usage(r.Context(), cmp.Or(ledger.Dimension(query.Get("by")), ledger.ByOriginator), filter)
	return reply(w, usage, err)
}

func (h local) eraseUser(w http.ResponseWriter, r *http.Request) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxEraseBody))
	if err != nil {
		return protocol.Invalid("", "must arrive whole, and be at most %d bytes", maxEraseBody)
	}
	var erase EraseRequest
	if fault := protocol.UnmarshalStrict(body, &erase); fault != nil {
		return fault
	}
	if fault := protocol.First(
		protocol.Require(erase.UserID != "", "/user_id", "is required"),
		protocol.RequireLabel(erase.UserID, "/user_id"),
	); fault != nil {
		return fault
	}
	erased, err := h.service.EraseUser(r.Context(), erase.UserID)
	return reply(w, EraseAnswer{erased}, err)
}

func reply(w http.ResponseWriter, answer any, err error) error {
	if err == nil {
		httpx.Reply(http.StatusOK, answer).Send(w)
	}
	return err
}

// readFilter reads the parameters that audit and usage share. The query may also have the others.
func readFilter(r *http.Request, others ...string) (url.Values, ledger.Filter, *protocol.Error) {
	query, fault := httpx.Query(
		r,
		append(others, "originator", "delegate", "capability_id", "user_id", "since", "until")...)
	since, badSince := queryTime(query, "since")
	until, badUntil := queryTime(query, "until")
	if fault = protocol.First(fault, badSince, badUntil); fault == nil && !until.IsZero() && !until.After(since) {
		fault = protocol.Errorf(protocol.CodeInvalidMessage, "?until must be later than ?since")
	}
	return query, ledger.Filter{
		Originator: query.Get(
			"originator",
		),
		Delegate:     query.Get("delegate"),
		CapabilityID: query.Get("capability_id"),
		UserID:       query.Get("user_id"),
		Since:        since,
		Until:        until,
	}, fault
}

func queryTime(query url.Values, name string) (time.Time, *protocol.Error) {
	if query.Get(name) == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		// Far years are refused because a whole hour near them cannot be written in the answer.
		if t, err := time.Parse(layout, query.Get(name)); err == nil && t.Year() >= 1970 && t.Year() < 9999 {
			return t, nil
		}
	}
	return time.Time{}, protocol.Errorf(
		protocol.CodeInvalidMessage,
		"?%s must be a date (2027-01-31) or a time (2027-01-31T09:00:00Z, with any + written as %%2B) in the years 1970 to 9998",
		name,
	)
}

// queryChoice refuses a value that nothing can have, which would pass for an empty answer.
func queryChoice[S ~string](query url.Values, name string, choices ...S) (string, *protocol.Error) {
	value := query.Get(name)
	if value == "" || slices.Contains(choices, S(value)) {
		return value, nil
	}
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	return "", protocol.Errorf(protocol.CodeInvalidMessage, "?%s must be one of: %s", name, strings.Join(words, ", "))
}
