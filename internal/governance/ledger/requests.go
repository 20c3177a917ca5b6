package ledger

import (
	"context"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
)

// requestsPerPage is small, so that no reader holds the store for long.
const requestsPerPage = 500

// PastRequest is a delegation that was requested, with the labels that were in force at the time.
type PastRequest struct {
	*Delegation
	Labels Labels
}

// RequestPage covers one range of the audit log.
type RequestPage struct {
	// Requests holds those that are still stored, allowed or not, oldest first.
	Requests []PastRequest
	// Expired counts those that retention has deleted.
	Expired int64
	// Next is the `after` of the next page, and zero on the last.
	Next int64
}

// Requests reads the page of requests that follows the audit entry numbered after.
func (s *Store) Requests(ctx context.Context, f Filter, after int64) (page RequestPage, err error) {
	head, err := s.Head(ctx)
	if err == nil && after == 0 && !f.Since.IsZero() {
		after, err = s.firstAt(ctx, f.Since.Add(-clockSlack))
		after--
	}
	if err != nil || after >= head.Seq {
		return page, err
	}
	within := span{after + 1, min(after+searchStep, head.Seq)}
	where := f.where("a.created_at")
	where.And("a.seq BETWEEN ? AND ? AND a.decision <> ''", within.first, within.last)
	query := selectDelegations + where.SQL() + `ORDER BY a.seq LIMIT ?`
	stored, err := sqldb.Select(s.db.Read(ctx), scanDelegation, query, where.Args(requestsPerPage)...)
	if err != nil {
		return page, err
	}
	if len(stored) == requestsPerPage {
		within.last = stored[len(stored)-1].Seq
	}
	if within.last < head.Seq {
		page.Next = within.last
	}
	history := labelHistory{store: s}
	for _, d := range stored {
		labels, err := history.at(ctx, d.Seq)
		if err != nil {
			return page, err
		}
		page.Requests = append(page.Requests, PastRequest{d, labels})
	}
	logged, err := s.countLoggedRequests(ctx, f, within)
	page.Expired = logged - int64(len(stored))
	return page, err
}

// countLoggedRequests leaves out the entries that name no originator, because those never had a delegation. It also
// leaves out those with a duration, which are the second entries of requests that waited for approval.
func (s *Store) countLoggedRequests(ctx context.Context, f Filter, within span) (n int64, err error) {
	where := f.where("a.at")
	where.And("a.seq BETWEEN ? AND ? AND a.originator <> '' AND a.duration_ms = 0", within.first, within.last)
	where.Equal("a.event", string(audit.EventRequest))
	_, err = sqldb.Get(s.db.Read(ctx), []any{&n}, `SELECT count(*) FROM audit a`+where.SQL(), where.Args()...)
	return n, err
}
