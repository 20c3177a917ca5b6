package console

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"imdp/internal/platform/httpx"
)

const (
	sessionLength = 8 * time.Hour
	maxSignInBody = 64 << 10
	signInPath    = Path + "sign-in"
)

// sign uses the store's secret as its key. All replicas therefore accept the same cookies, and a cookie does not
// help anyone to guess the token.
func (c *Console) sign(text string) string {
	mac := hmac.New(sha256.New, c.opts.Ledger.Secret())
	mac.Write([]byte("console\n" + text))
	return hex.EncodeToString(mac.Sum(nil))
}

// session returns the cookie's value. Its signature covers the token, so a new token ends every session.
func (c *Console) session(expires, token string) string {
	return expires + "." + c.sign(expires+"\n"+token)
}

// cookieName differs between stores, because browsers share a host's cookies among its ports.
func (c *Console) cookieName() string { return "imdp_console_" + c.sign("name")[:8] }

func (c *Console) setCookie(w http.ResponseWriter, r *http.Request, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name:     c.cookieName(),
		Value:    value,
		Path:     strings.TrimSuffix(Path, "/"),
		MaxAge:   maxAge,
		HttpOnly: true,
		SameSite: http.SameSiteStrictMode,
		// Behind a proxy that terminates TLS, only the Origin header shows that the browser uses HTTPS.
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	})
}

func (c *Console) signedIn(r *http.Request) bool {
	cookie, err := r.Cookie(c.cookieName())
	if err != nil {
		return false
	}
	expires, _, _ := strings.Cut(cookie.Value, ".")
	seconds, err := strconv.ParseInt(expires, 10, 64)
	return err == nil && c.opts.Clock().Unix() < seconds &&
		httpx.TokenMatches(cookie.Value, c.session(expires, c.opts.Token()))
}

func (c *Console) requireSession(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.signedIn(r) {
			httpx.Authenticated(r.Context())
			next.ServeHTTP(w, r)
		} else {
			http.Redirect(w, r, link("sign-in", "next", destination(r.URL.RequestURI())), http.StatusSeeOther)
		}
	})
}

// destination returns where to go after signing in. It is built from a known page and that page's parameters, so
// it cannot lead to another site.
func destination(wanted string) string {
	path, rawQuery, _ := strings.Cut(wanted, "?")
	for _, p := range pages {
		if path == Path+p.Name {
			query, _ := url.ParseQuery(rawQuery)
			maps.DeleteFunc(query, func(name string, _ []string) bool { return !slices.Contains(p.params, name) })
			return address(p.Name, query)
		}
	}
	return Path
}

type signInView struct {
	Next  string
	Wrong bool
}

func (c *Console) showSignIn(w http.ResponseWriter, status int, view signInView) {
	c.render(w, status, &visit{Page: page{Title: "Sign in", template: "sign-in"}, Data: view})
}

func (c *Console) signInForm(w http.ResponseWriter, r *http.Request) {
	next := destination(r.URL.Query().Get("next"))
	if c.signedIn(r) {
		http.Redirect(w, r, next, http.StatusSeeOther)
		return
	}
	c.showSignIn(w, http.StatusOK, signInView{Next: next})
}

func (c *Console) signIn(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxSignInBody)
	token := c.opts.Token()
	next := destination(r.PostFormValue("next"))
	if !httpx.TokenMatches(strings.TrimSpace(r.PostFormValue("token")), token) {
		c.opts.Refused()
		c.showSignIn(w, http.StatusForbidden, signInView{Next: next, Wrong: true})
		return
	}
	expires := strconv.FormatInt(c.opts.Clock().Add(sessionLength).Unix(), 10)
	c.setCookie(w, r, c.session(expires, token), int(sessionLength.Seconds()))
	http.Redirect(w, r, next, http.StatusSeeOther)
}

func (c *Console) signOut(w http.ResponseWriter, r *http.Request) {
	c.setCookie(w, r, "", -1)
	http.Redirect(w, r, signInPath, http.StatusSeeOther)
}
