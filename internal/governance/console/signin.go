package console

import (
	"crypto/rand"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
)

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
	Next string
	// Problem says why the last try failed.
	Problem string
	Tokens  bool
	// Issuer is the issuer's host, and IssuerLink begins a sign-in there. Both are empty without sign_in.
	Issuer, IssuerLink string
}

func (c *Console) showSignIn(w http.ResponseWriter, status int, next, problem string) {
	view := signInView{Next: next, Problem: problem, Tokens: c.opts.Operators.HasTokens()}
	if settings := c.opts.Operators.SignIn(); settings != nil {
		if issuer, err := url.Parse(settings.Issuer); err == nil {
			view.Issuer = issuer.Host
		}
		// The issuer sends the browser back to the public URL, so the attempt's cookie must be set there.
		view.IssuerLink = c.opts.PublicURL + link(beginName, "next", next)
	}
	c.render(w, status, &visit{Page: page{Title: "Sign in", template: "sign-in"}, Data: view})
}

func (c *Console) signInForm(w http.ResponseWriter, r *http.Request) {
	next := destination(r.URL.Query().Get("next"))
	if s := sessionOf(r); s != nil && s.Has(operator.Viewer) {
		http.Redirect(w, r, next, http.StatusSeeOther)
		return
	}
	c.showSignIn(w, http.StatusOK, next, "")
}

func (c *Console) signIn(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBody)
	next := destination(r.PostFormValue("next"))
	token := strings.TrimSpace(r.PostFormValue("token"))
	o, found := c.opts.Operators.Holder(token)
	switch {
	case !found:
		c.opts.Refused()
		c.showSignIn(w, http.StatusForbidden, next, "That is not the token of any operator.")
	case !o.Has(operator.Viewer):
		c.showSignIn(w, http.StatusForbidden, next,
			"The operator "+o.Name+" has no role. An admin can give one in governance’s config, under operators.")
	default:
		c.opts.Log.Info().Str("operator", o.Name).Msg("signed in to the console")
		cookie := c.tokenCookie(c.expiry(sessionLength), rand.Text(), token)
		http.SetCookie(w, c.sessionCookie(cookie, postedOverTLS(r)))
		http.Redirect(w, r, next, http.StatusSeeOther)
	}
}

func (c *Console) signOut(w http.ResponseWriter, r *http.Request) {
	if s := sessionOf(r); s != nil {
		if err := c.endSession(w, r, s); err != nil {
			c.fail(w, r, err)
			return
		}
	}
	http.Redirect(w, r, link("sign-in"), http.StatusSeeOther)
}

func (c *Console) endSession(w http.ResponseWriter, r *http.Request, s *session) error {
	if fault := s.checkForm(w, r); fault != nil {
		return fault
	}
	http.SetCookie(w, c.sessionCookie("", postedOverTLS(r)))
	cookie := cookieValue(r, c.cookieName())
	if settings := c.opts.Operators.SignIn(); settings != nil && strings.HasPrefix(cookie, storedPrefix) {
		return c.opts.Ledger.EndSession(c.storedID(settings, cookie))
	}
	// Copies of the cookie must stop working too.
	ended := ledger.Session{Subject: "signed out " + s.Name, Name: s.Name}
	return c.opts.Ledger.AddSession(c.signedOutID(cookie), ended, c.opts.Clock(), sessionLength)
}
