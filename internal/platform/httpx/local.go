package httpx

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"imdp/internal/protocol"
)

// Bearer returns the request's bearer token, or "" if it has none.
func Bearer(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// TokenMatches compares in constant time, even if the lengths differ. An empty token matches nothing.
func TokenMatches(given, token string) bool {
	a := sha256.Sum256([]byte(given))
	b := sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1 && token != ""
}

// BadToken returns the error for a call to a local listener without a valid token.
func BadToken() *protocol.Error {
	return protocol.Errorf(protocol.CodeAuthenticationFailed, "send a valid token as Authorization: Bearer <token>")
}

// RequireBearer is middleware that passes on the requests whose token admit accepts. It answers the others with
// 401, and calls refused for each.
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

// SameSite is middleware that keeps web pages of other sites away from a local listener. Host must be an IP
// address, localhost or the host of publicURL, which defeats DNS rebinding. An Origin must name this listener.
func SameSite(publicURL string) func(http.Handler) http.Handler {
	public, err := url.Parse(publicURL)
	if err != nil {
		public = &url.URL{}
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case !knownHost(r, public):
				Refuse(w, r, protocol.Errorf(protocol.CodeForbidden,
					"this listener is not known by that Host; set local.public_url to the URL that you use"))
			case !sameOrigin(r, public):
				Refuse(w, r, protocol.Errorf(protocol.CodeForbidden, "calls from another Origin are not allowed"))
			default:
				next.ServeHTTP(w, r)
			}
		})
	}
}

func knownHost(r *http.Request, public *url.URL) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	_, err := netip.ParseAddr(host)
	return err == nil || strings.EqualFold(host, "localhost") || strings.EqualFold(host, public.Hostname())
}

func sameOrigin(r *http.Request, public *url.URL) bool {
	origin := r.Header.Get("Origin")
	_, host, _ := strings.Cut(origin, "://")
	return origin == "" || strings.EqualFold(host, r.Host) || strings.EqualFold(host, public.Host)
}
