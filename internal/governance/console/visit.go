package console

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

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
	// ReloadFailures is empty unless the visitor has a role.
	ReloadFailures []daemon.ReloadFailure
	Data           any

	ctx context.Context
	now time.Time
	// until is zero unless the query sets an end to the period.
	until time.Time
}

func newVisit(r *http.Request, p page, now time.Time) (*visit, error) {
	v := &visit{Page: p, Session: sessionOf(r), Query: url.Values{}, ctx: r.Context(), now: now}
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
