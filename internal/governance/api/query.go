package api

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// readFilter reads the parameters that audit and usage share. Others names the parameters of the one route.
func readFilter(r *http.Request, others ...string) (url.Values, ledger.Filter, *protocol.Error) {
	names := append(others, "originator", "delegate", "capability_id", "user_id", "since", "until")
	query, fault := httpx.Query(r, names...)
	since, badSince := queryTime(query, "since")
	until, badUntil := queryTime(query, "until")
	fault = protocol.First(fault, badSince, badUntil)
	if fault == nil && !until.IsZero() && !until.After(since) {
		fault = protocol.Errorf(protocol.CodeInvalidMessage, "?until must be later than ?since")
	}
	return query, ledger.Filter{
		Originator:   query.Get("originator"),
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
		// The year 9999 is refused, because rounding up to an hour could give a year that JSON cannot hold.
		if t, err := time.Parse(layout, query.Get(name)); err == nil && t.Year() >= 1970 && t.Year() < 9999 {
			return t, nil
		}
	}
	const format = "?%s must be a date (2027-01-31) or a time (2027-01-31T09:00:00Z, with any + written as %%2B) " +
		"in the years 1970 to 9998"
	return time.Time{}, protocol.Errorf(protocol.CodeInvalidMessage, format, name)
}

// QueryChoice reads a parameter that must be empty or one of the choices. Any other value is an error, because it
// would match nothing and look like an empty result.
func QueryChoice[S ~string](query url.Values, name string, choices ...S) (S, *protocol.Error) {
	value := S(query.Get(name))
	if value == "" || slices.Contains(choices, value) {
		return value, nil
	}
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	return "", protocol.Errorf(protocol.CodeInvalidMessage, "?%s must be one of: %s", name, strings.Join(words, ", "))
}
