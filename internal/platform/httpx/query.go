package httpx

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"imdp/internal/protocol"
)

// Query returns the request's query. A parameter that is not in known is an error, because a misspelt filter or
// dry_run would otherwise be ignored without notice.
func Query(r *http.Request, known ...string) (url.Values, *protocol.Error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, badQuery("the query string is malformed")
	}
	for name, values := range query {
		if !slices.Contains(known, name) {
			takes := cmp.Or(strings.Join(known, ", "), "none")
			return nil, badQuery("?%s is not a parameter of this route; it takes: %s", protocol.Label(name), takes)
		}
		valid := protocol.ValidLabel(values[0]) || protocol.ID(values[0]).Validate() == nil
		if len(values) > 1 || !valid {
			return nil, badQuery("?%s must be given once, and be %s", name, protocol.LabelRule)
		}
	}
	return query, nil
}

// QueryInt reads a parameter that is a whole number from low to high. If it is absent, the result is fallback.
func QueryInt(query url.Values, name string, fallback, low, high int64) (int64, *protocol.Error) {
	if query.Get(name) == "" {
		return fallback, nil
	}
	n, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil || n < low || n > high {
		return 0, badQuery("?%s must be a whole number from %d to %d", name, low, high)
	}
	return n, nil
}

// QueryBool reads a parameter that is true or false. If it is absent, the result is false.
func QueryBool(query url.Values, name string) (bool, *protocol.Error) {
	value, err := strconv.ParseBool(query.Get(name))
	if err != nil && query.Has(name) {
		return false, badQuery("?%s must be true or false", name)
	}
	return value, nil
}

func badQuery(format string, args ...any) *protocol.Error {
	return protocol.Errorf(protocol.CodeInvalidMessage, format, args...)
}
