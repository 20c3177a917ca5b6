package console

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"
	"time"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// Each form that changes something has a page of its own. That page never refreshes itself, so nothing that is typed
// into it can be lost.

// outcome is what a form has done.
type outcome struct {
	// Next is the address of the page that shows the result.
	Next string
	note
}

// note is shown once, on the page that follows a form.
type note struct {
	Text     string
	Warnings []string
}

// receive handles a posted form. After a refusal it shows the form again, with what was typed.
func (c *Console) receive(p page) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v, err := c.newVisit(r, p)
		if err != nil {
			c.fail(w, r, err)
			return
		}
		v.Form = r.PostForm
		done, err := p.submit(c, v)
		if err == nil {
			text := base64.RawURLEncoding.EncodeToString(protocol.Marshal(done.note))
			http.SetCookie(w, c.noteCookie(text+"."+c.sign("note", text), r))
			http.Redirect(w, r, done.Next, http.StatusSeeOther)
			return
		}
		refusal := httpx.Public(&c.opts.Log, err)
		// A message about a field begins with its JSON Pointer.
		v.Problem = strings.TrimPrefix(refusal.Message, "/")
		if v.Data, err = p.load(c, v); err != nil {
			c.fail(w, r, refusal)
			return
		}
		c.render(w, httpx.StatusOf(refusal), v)
	}
}

func (c *Console) noteCookie(value string, r *http.Request) *http.Cookie {
	return newCookie(c.noteCookieName(), value, time.Minute, http.SameSiteStrictMode, postedOverTLS(r))
}

func (c *Console) noteCookieName() string { return c.cookieName() + "_note" }

// takeNote returns the note that the last form left, or nil, and removes it.
func (c *Console) takeNote(w http.ResponseWriter, r *http.Request) *note {
	text, signature, ok := strings.Cut(cookieValue(r, c.noteCookieName()), ".")
	if !ok || !httpx.TokenMatches(signature, c.sign("note", text)) {
		return nil
	}
	http.SetCookie(w, c.noteCookie("", r))
	var n note
	if raw, err := base64.RawURLEncoding.DecodeString(text); err != nil || protocol.Unmarshal(raw, &n) != nil {
		return nil
	}
	return &n
}

// typed returns a field of the form, without the spaces that come with pasting.
func typed(form url.Values, name string) string { return strings.TrimSpace(form.Get(name)) }
