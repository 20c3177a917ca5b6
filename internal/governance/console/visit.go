package console

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// formTime is how a datetime-local input writes a time. The console reads and shows all times as UTC.
const formTime = "2006-01-02T15:04"

// visit is one request for a page, and what its template is given.
type visit struct {
	Page     page
	SignedIn bool
	// Query holds the parameters that have a value.
	Query url.Values
	// Live makes the page refresh itself.
	Live bool
	Data any

	ctx context.Context
	now time.Time
	// until is zero unless the query sets an end to the period.
	until time.Time
}

func newVisit(r *http.Request, p page, now time.Time) (*visit, error) {
	v := &visit{Page: p, SignedIn: true, Query: url.Values{}, ctx: r.Context(), now: now}
	query, fault := httpx.Query(r, p.params...)
	if fault != nil {
		return v, fault
	}
	for name := range query {
		value := query.Get(name)
		// Names get pasted with spaces around them. Only a user's id can really have some.
		if name != "user_id" {
			value = strings.TrimSpace(value)
		}
		if value != "" {
			v.Query.Set(name, value)
		}
	}
	if v.Query.Has("until") {
		var err error
		if v.until, err = time.Parse(formTime, v.Query.Get("until")); err != nil || v.until.Year() < 1970 {
			return v, protocol.Errorf(
				protocol.CodeInvalidMessage,
				"?until must be a time in UTC from 1970 on, such as 2027-01-31T09:00",
			)
		}
	}
	return v, nil
}

// choice reads a parameter that is empty or one of the choices. Any other value would pass for an empty list.
func (v *visit) choice(name string, choices []string) (string, *protocol.Error) {
	if value := v.Query.Get(name); value == "" || slices.Contains(choices, value) {
		return value, nil
	}
	return "", protocol.Errorf(protocol.CodeInvalidMessage, "?%s must be one of: %s", name, strings.Join(choices, ", "))
}

// With is this page's address, from its first row, with one parameter changed. An empty value removes it.
func (v *visit) With(name, value string) string {
	query := maps.Clone(v.Query)
	query.Del("before")
	if query.Del(name); value != "" {
		query.Set(name, value)
	}
	return address(v.Page.Name, query)
}

// Filtered reports whether the query does more than turn pages.
func (v *visit) Filtered() bool { return v.With("before", "") != Path+v.Page.Name }

// field is a text input of a filter form.
type field struct{ Label, Name, Value string }

// Field is the input for a parameter.
func (v *visit) Field(label, name string) field { return field{label, name, v.Query.Get(name)} }

// link is the address of a page, with parameters given as names and values in turn.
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
