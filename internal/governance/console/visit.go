package console

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/platform/daemon"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// formTime is how a datetime-local input writes a time. The console reads and shows all times as UTC.
const formTime = "2006-01-02T15:04"

// visit is one request for a page. It is also the data that the page's template gets.
type visit struct {
	Page page
	// Session is nil unless the visitor has signed in.
	Session *session
	// Query holds the parameters that have a value.
	Query url.Values
	// Live makes the page refresh itself.
	Live bool
	// ReloadFailures and NotifyProblems are empty unless the visitor has a role.
	ReloadFailures []daemon.ReloadFailure
	NotifyProblems []string
	// Suspensions are those in force, newest first. It is empty unless the visitor has a role.
	Suspensions []ledger.Suspension
	// Waiting counts the approvals that wait for anyone.
	Waiting int64
	// Note says what the last form did. It may be nil.
	Note *note
	// Form holds what was posted, and Problem says why it was refused.
	Form    url.Values
	Problem string
	Data    any

	ctx context.Context
	now time.Time
	// until is zero unless the query sets an end to the period.
	until time.Time
}

// frame returns a visit with what every page shows around its content. The visit is usable even after an error.
func (c *Console) frame(r *http.Request, p page) (v *visit, err error) {
	v = &visit{Page: p, Session: sessionOf(r), Query: url.Values{}, ctx: r.Context(), now: c.opts.Clock()}
	if !v.May(operator.Viewer) {
		return v, nil
	}
	v.ReloadFailures = c.opts.ReloadFailures()
	v.NotifyProblems = c.opts.NotifyProblems()
	if v.Suspensions, err = c.opts.Service.Suspensions(v.ctx); err != nil {
		return v, err
	}
	slices.Reverse(v.Suspensions)
	waiting, err := c.opts.Ledger.CountApprovals(v.ctx)
	v.Waiting = int64(waiting)
	return v, err
}

func (c *Console) newVisit(r *http.Request, p page) (*visit, error) {
	v, err := c.frame(r, p)
	if err != nil {
		return v, err
	}
	query, fault := httpx.Query(r, p.params...)
	if fault != nil {
		return v, fault
	}
	for name := range query {
		value := query.Get(name)
		// People paste names with spaces around them. Only a user's id can really begin or end with a space.
		if name != "user_id" {
			value = strings.TrimSpace(value)
		}
		if value != "" {
			v.Query.Set(name, value)
		}
	}
	if v.Query.Has("until") {
		until, err := time.Parse(formTime, v.Query.Get("until"))
		if err != nil || until.Year() < 1970 {
			return v, protocol.Errorf(protocol.CodeInvalidMessage,
				"?until must be a time in UTC from 1970 on, such as 2027-01-31T09:00")
		}
		v.until = until
	}
	return v, nil
}

// May reports whether the visitor has a role.
func (v *visit) May(role operator.Role) bool { return v.Session != nil && v.Session.Has(role) }

// AllSuspended reports whether a suspension of all work is in force.
func (v *visit) AllSuspended() bool {
	return slices.ContainsFunc(v.Suspensions, func(s ledger.Suspension) bool { return s.All })
}

// listing is a table of suspensions.
type listing struct {
	Suspensions []ledger.Suspension
	MayResume   bool
}

// Listing returns the table for some suspensions.
func (v *visit) Listing(some []ledger.Suspension) listing {
	return listing{some, v.May(operator.Stopper)}
}

// With returns the address of this list's first page, with one parameter changed. An empty value removes it.
func (v *visit) With(name, value string) string {
	query := maps.Clone(v.Query)
	query.Del("before")
	query.Del(name)
	if value != "" {
		query.Set(name, value)
	}
	return address(v.Page.Name, query)
}

// Filtered reports whether the query has any parameter other than the one for paging.
func (v *visit) Filtered() bool { return v.With("before", "") != Path+v.Page.Name }

// field is a text input of a filter form.
type field struct{ Label, Name, Value string }

// Field returns the input for a parameter.
func (v *visit) Field(label, name string) field { return field{label, name, v.Query.Get(name)} }

// link returns the address of a page. Params holds pairs of a name and a value.
func link(name string, params ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(params, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return address(name, query)
}

func address(name string, query url.Values) string {
	return (&url.URL{Path: Path + name, RawQuery: query.Encode()}).String()
}
