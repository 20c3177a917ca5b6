package console

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strconv"
	"strings"
	"time"

	"imdp/internal/governance/operator"
	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const (
	sessionLength = 8 * time.Hour
	maxFormBody   = 64 << 10
	// storedPrefix marks the cookie of a session that is kept in the store.
	storedPrefix = "oidc."
)

// session is someone who has signed in. Their roles are read from the current config for each request.
type session struct {
	operator.Operator
	// FormKey is a hidden field of each form. A page of another origin cannot read it, and so cannot send the form.
	FormKey string
}

type sessionKey struct{}

// sessionOf returns the request's session, or nil.
func sessionOf(r *http.Request) *session {
	s, _ := r.Context().Value(sessionKey{}).(*session)
	return s
}

// sign uses the store's secret as its key. All replicas therefore accept the same cookies, and a cookie does not
// help anyone to guess a token.
func (c *Console) sign(parts ...string) string {
	mac := hmac.New(sha256.New, c.opts.Ledger.Secret())
	mac.Write([]byte("console\n" + strings.Join(parts, "\n")))
	return hex.EncodeToString(mac.Sum(nil))
}

// tokenCookie returns the cookie for an operator's token. Its signature covers the token, so a new token ends that
// operator's sessions. Only a sign-out is stored, so operators can sign in while the store takes no writes.
func (c *Console) tokenCookie(expires, nonce, token string) string {
	return expires + "." + nonce + "." + c.sign(expires, nonce, token)
}

// signedOutID returns the id under which the store notes that a token's cookie was signed out.
func (c *Console) signedOutID(cookie string) string { return c.sign("signed out", cookie) }

// storedID returns the id under which a cookie's session is stored. Another issuer, client or claim ends the session.
func (c *Console) storedID(settings *config.SignIn, cookie string) string {
	return c.sign("session", settings.Issuer, settings.ClientID, settings.GroupsClaim, cookie)
}

// expiry returns the time that is d from now, as cookies hold it.
func (c *Console) expiry(d time.Duration) string {
	return strconv.FormatInt(c.opts.Clock().Add(d).Unix(), 10)
}

func (c *Console) expired(expiry string) bool {
	seconds, err := strconv.ParseInt(expiry, 10, 64)
	return err != nil || seconds <= c.opts.Clock().Unix()
}

// cookieName differs between stores, because browsers share a host's cookies among its ports.
func (c *Console) cookieName() string { return "imdp_console_" + c.sign("name")[:8] }

// sessionCookie returns the cookie that holds a session. An empty value removes it.
func (c *Console) sessionCookie(value string, secure bool) *http.Cookie {
	return newCookie(c.cookieName(), value, sessionLength, http.SameSiteStrictMode, secure)
}

func newCookie(name, value string, life time.Duration, sameSite http.SameSite, secure bool) *http.Cookie {
	maxAge := int(life.Seconds())
	if value == "" {
		maxAge = -1
	}
	return &http.Cookie{
		Name: name, Value: value, Path: strings.TrimSuffix(Path, "/"), MaxAge: maxAge,
		HttpOnly: true, SameSite: sameSite, Secure: secure,
	}
}

func cookieValue(r *http.Request, name string) string {
	if cookie, err := r.Cookie(name); err == nil {
		return cookie.Value
	}
	return ""
}

// postedOverTLS looks at the Origin header too. Behind a proxy that terminates TLS, only that shows HTTPS.
func postedOverTLS(r *http.Request) bool {
	return r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://")
}

// holder returns the operator whose session the cookie holds.
func (c *Console) holder(ctx context.Context, cookie string) (operator.Operator, bool, error) {
	if settings := c.opts.Operators.SignIn(); settings != nil && strings.HasPrefix(cookie, storedPrefix) {
		s, found, err := c.opts.Ledger.Session(ctx, c.storedID(settings, cookie), c.opts.Clock())
		roles := operator.RolesOf(settings, s.Groups)
		return operator.Operator{Name: s.Name, Subject: s.Subject, Groups: s.Groups, Roles: roles}, found, err
	}
	expires, rest, _ := strings.Cut(cookie, ".")
	nonce, _, _ := strings.Cut(rest, ".")
	if c.expired(expires) {
		return operator.Operator{}, false, nil
	}
	o, found := c.opts.Operators.Find(func(token string) bool {
		return httpx.TokenMatches(cookie, c.tokenCookie(expires, nonce, token))
	})
	if !found {
		return o, false, nil
	}
	_, signedOut, err := c.opts.Ledger.Session(ctx, c.signedOutID(cookie), c.opts.Clock())
	return o, !signedOut, err
}

// readSession is middleware that adds the session, if there is one, to the request's context.
func (c *Console) readSession(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cookie := cookieValue(r, c.cookieName())
		o, found, err := c.holder(r.Context(), cookie)
		if err != nil {
			c.fail(w, r, err)
			return
		}
		if found {
			httpx.Authenticated(r.Context())
			r = r.WithContext(context.WithValue(r.Context(), sessionKey{}, &session{o, c.sign("form", cookie)}))
		}
		next.ServeHTTP(w, r)
	})
}

// require is middleware that admits sessions with the role. It checks the key of each form that is posted.
func (c *Console) require(role operator.Role) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s := sessionOf(r)
			if s == nil {
				http.Redirect(w, r, link("sign-in", "next", destination(r.URL.RequestURI())), http.StatusSeeOther)
				return
			}
			if fault := protocol.First(s.Need(role), s.checkForm(w, r)); fault != nil {
				c.fail(w, r, fault)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

// checkForm reads the form of a POST, and refuses one that this session was not given.
func (s *session) checkForm(w http.ResponseWriter, r *http.Request) *protocol.Error {
	if r.Method != http.MethodPost {
		return nil
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBody)
	if r.ParseForm() != nil {
		return protocol.Errorf(protocol.CodeInvalidMessage, "the form is malformed or too large, so nothing was done")
	}
	if !httpx.TokenMatches(r.PostFormValue("form_key"), s.FormKey) {
		return protocol.Errorf(protocol.CodeForbidden,
			"the form is not from this session, so nothing was done; load its page again")
	}
	return nil
}
