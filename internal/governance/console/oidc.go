package console

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const (
	beginName    = "sign-in/oidc"
	callbackName = "sign-in/callback"
	// attemptLength is how long someone may take at the issuer.
	attemptLength = 10 * time.Minute
	// maxNext keeps an attempt's cookie below the 4 KiB that browsers accept.
	maxNext = 2000
)

// attempt derives the secrets of a sign-in from its cookie. They therefore fit only the browser that began it, the
// state proves that the cookie is unchanged, and any replica can finish the sign-in.
func (c *Console) attempt(cookie string) operator.Attempt {
	return operator.Attempt{
		RedirectURL: c.opts.PublicURL + link(callbackName),
		State:       c.sign("state", cookie),
		Nonce:       c.sign("nonce", cookie),
		Verifier:    c.sign("verifier", cookie),
	}
}

// attemptCookie is Lax, because a browser sends no Strict cookie when it comes back from the issuer's site.
func (c *Console) attemptCookie(value string) *http.Cookie {
	return newCookie(c.attemptCookieName(), value, attemptLength, http.SameSiteLaxMode, c.publicTLS())
}

func (c *Console) attemptCookieName() string { return c.cookieName() + "_attempt" }

func (c *Console) publicTLS() bool { return strings.HasPrefix(c.opts.PublicURL, "https://") }

// withSignIn adapts a handler that needs sign_in in the config.
func (c *Console) withSignIn(handler func(http.ResponseWriter, *http.Request, *config.SignIn)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if settings := c.opts.Operators.SignIn(); settings != nil {
			handler(w, r, settings)
		} else {
			c.showSignIn(w, http.StatusNotFound, Path, "Governance’s config has no sign_in.")
		}
	}
}

// beginSignIn is reached by a link. The content policy would stop a form from being redirected to the issuer.
func (c *Console) beginSignIn(w http.ResponseWriter, r *http.Request, settings *config.SignIn) {
	next := destination(r.URL.Query().Get("next"))
	if len(next) > maxNext {
		next = Path
	}
	cookie := rand.Text() + "." + c.expiry(attemptLength) + "." + base64.RawURLEncoding.EncodeToString([]byte(next))
	issuerURL, err := c.opts.Issuer.Begin(settings, c.attempt(cookie))
	if err != nil {
		c.issuerFailed(w, next, err)
		return
	}
	http.SetCookie(w, c.attemptCookie(cookie))
	http.Redirect(w, r, issuerURL, http.StatusSeeOther)
}

// checkAttempt returns the page that the attempt leads to, and whether this browser began it a short time ago.
func (c *Console) checkAttempt(cookie, state string) (next string, ok bool) {
	parts := strings.Split(cookie, ".")
	if len(parts) != 3 || !httpx.TokenMatches(state, c.attempt(cookie).State) {
		return Path, false
	}
	wanted, _ := base64.RawURLEncoding.DecodeString(parts[2])
	return destination(string(wanted)), !c.expired(parts[1])
}

func (c *Console) finishSignIn(w http.ResponseWriter, r *http.Request, settings *config.SignIn) {
	query, cookie := r.URL.Query(), cookieValue(r, c.attemptCookieName())
	next, ok := c.checkAttempt(cookie, query.Get("state"))
	if !ok {
		c.showSignIn(w, http.StatusForbidden, next, "That sign-in has expired, or began in another browser. Try again.")
		return
	}
	http.SetCookie(w, c.attemptCookie(""))
	if query.Has("error") {
		c.showSignIn(w, http.StatusForbidden, next,
			protocol.Label("The issuer refused the sign-in: "+query.Get("error")+". "+query.Get("error_description")))
		return
	}
	o, err := c.opts.Issuer.Finish(r.Context(), settings, c.attempt(cookie), query.Get("code"))
	switch {
	case err != nil:
		c.issuerFailed(w, next, err)
	case !o.Has(operator.Viewer):
		c.showSignIn(w, http.StatusForbidden, next, fmt.Sprintf(
			"The issuer knows you as %s, but you have no role here. Its claim “%s” lists %s for you. "+
				"An admin can give a group a role in governance’s config, under sign_in.roles.",
			o.Name, settings.GroupsClaim, count(int64(len(o.Groups)), "group")))
	default:
		c.startStoredSession(w, r, settings, o, next)
	}
}

func (c *Console) startStoredSession(
	w http.ResponseWriter, r *http.Request, settings *config.SignIn, o operator.Operator, next string,
) {
	cookie := storedPrefix + rand.Text()
	stored := ledger.Session{Subject: o.Subject, Name: o.Name, Groups: o.Groups}
	err := c.opts.Ledger.AddSession(c.storedID(settings, cookie), stored, c.opts.Clock(), sessionLength)
	if err != nil {
		c.fail(w, r, err)
		return
	}
	c.opts.Log.Info().Str("operator", o.Name).Str("subject", o.Subject).Msg("signed in to the console")
	http.SetCookie(w, c.sessionCookie(cookie, c.publicTLS()))
	c.continueAt(w, "Signed in", next)
}

// continueAt answers a browser that comes from another site. A redirect would still count as coming from there, and the
// browser would leave out the Strict cookie. So it gets a page, which moves on by itself.
func (c *Console) continueAt(w http.ResponseWriter, title, next string) {
	w.Header().Set("Refresh", "0; url="+next)
	c.render(w, http.StatusOK, &visit{Page: page{Title: title, template: "continue"}, Data: next})
}

// issuerFailed keeps the cause out of the page, because the visitor has not signed in.
func (c *Console) issuerFailed(w http.ResponseWriter, next string, err error) {
	c.issuerWarning.Do(func() {
		c.opts.Log.Warn().Str("cause", protocol.Clip(err.Error(), 1000)).Msg("a sign-in at the issuer failed")
	})
	c.showSignIn(w, http.StatusBadGateway, next,
		"The issuer could not be reached, or its answer was not valid. Governance’s log has the cause.")
}
