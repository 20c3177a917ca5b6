package httpx

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"imdp/internal/protocol"
)

// Bearer is the request's bearer token, or "" if it has none.
func Bearer(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// TokenMatches compares in constant time, whatever the lengths. An empty token matches nothing.
func TokenMatches(given, token string) bool {
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1 && token != ""
}

// BadToken is the error for a call to a local listener that lacks a good token.
func BadToken() *protocol.Error {
	return protocol.Errorf(protocol.CodeAuthenticationFailed, "send a valid token as Authorization: Bearer <token>")
}

// RequireBearer admits the calls whose bearer token admit accepts, and tells refused of the others.
func RequireBearer(admit func(token string) bool, refused func()) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if admit(Bearer(r)) {
				Authenticated(r.Context())
				next.ServeHTTP(w, r)
				return
			}
			refused()
			Refuse(w, r, BadToken())
		})
	}
}

// SameSite keeps web pages from elsewhere away from a local listener. Host must be an address, localhost
// or publicURL's host, which DNS rebinding cannot arrange, and an Origin, if sent, must be this listener.
func SameSite(publicURL string) func(http.Handler) http.Handler {
	public, err := url.Parse(publicURL)
	if err != nil {
		public = &url.URL{}
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			host := (&url.URL{Host: r.Host}).Hostname()
			_, notAddress := netip.ParseAddr(host)
			_, origin, _ := strings.Cut(r.Header.Get("Origin"), "://")
			switch {
			case notAddress != nil && !strings.EqualFold(host, "localhost") && !strings.EqualFold(host, public.Hostname()):
				Refuse(
					w,
					r,
					protocol.Errorf(
						protocol.CodeForbidden,
						"this listener is not known by that Host; set local.public_url to the URL that you use",
					),
				)
			case r.Header.Get("Origin") != "" && !strings.EqualFold(origin, r.Host) && !strings.EqualFold(origin, public.Host):
				Refuse(w, r, protocol.Errorf(protocol.CodeForbidden, "calls from another Origin are not allowed"))
			default:
				next.ServeHTTP(w, r)
			}
		})
	}
}

// QueryInt reads a whole-number query parameter from low to high; absent, it is fallback.
func QueryInt(query url.Values, name string, fallback, low, high int64) (int64, *protocol.Error) {
	if query.Get(name) == "" {
		return fallback, nil
	}
	n, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil || n < low || n > high {
		return 0, protocol.Errorf(
			protocol.CodeInvalidMessage,
			"?%s must be a whole number from %d to %d",
			name,
			low,
			high,
		)
	}
	return n, nil
}

// Query returns the request's query. A parameter that is not one of known is an
// error, since a misspelt filter or dry_run would otherwise do the wrong thing silently.
func Query(r *http.Request, known ...string) (url.Values, *protocol.Error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, protocol.Errorf(protocol.CodeInvalidMessage, "the query string is malformed")
	}
	for name, values := range query {
		if !slices.Contains(known, name) {
			return nil, protocol.Errorf(
				protocol.CodeInvalidMessage,
				"?%s is not a parameter of this route; it takes: %s",
				protocol.Label(name),
				strings.Join(known, ", "),
			)
		}
		if len(values) > 1 || !protocol.ValidLabel(values[0]) && protocol.ID(values[0]).Validate() != nil {
			return nil, protocol.Errorf(
				protocol.CodeInvalidMessage,
				"?%s must be given once, and be %s",
				name,
				protocol.LabelRule,
			)
		}
	}
	return query, nil
}
