// Package console serves governance's web pages: delegations, chains, approvals, the fleet, the graph of apps, denials,
// budgets and the state of the audit log. It reads the ledger, and its forms call the same service as the local API.
package console

import (
	"cmp"
	"embed"
	"net/http"
	"net/url"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/platform/daemon"
	"imdp/internal/protocol"
)

// Path is where the console is, on the local listener.
const Path = "/console/"

// contentPolicy lets a page use the console's own script, stylesheet and icon, and nothing else.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

//go:embed assets templates
var files embed.FS

// Options are what a Console depends on.
type Options struct {
	Ledger    *ledger.Store
	Service   *decision.Service
	Operators *operator.Roster
	Issuer    *operator.Issuer
	// PublicURL is local.public_url. The issuer sends browsers back to it.
	PublicURL string
	// ReloadFailures returns the parts of the settings that could not be reloaded. Every page shows them.
	ReloadFailures func() []daemon.ReloadFailure
	// NotifyProblems describes the notifications that are overdue or were given up. Every page shows them.
	NotifyProblems func() []string
	// Refused is called for each sign-in with a wrong token.
	Refused func()
	Log     zerolog.Logger
	// Clock replaces the database's clock in tests. It may be nil.
	Clock func() time.Time
}

// Console is the set of pages. It does no work until one is asked for.
type Console struct {
	opts    Options
	checker *checker
	// issuerWarning limits the log lines that visitors can cause without signing in.
	issuerWarning rate.Sometimes
}

// New makes a console.
func New(opts Options) *Console {
	if opts.Clock == nil {
		opts.Clock = opts.Ledger.Now
	}
	return &Console{opts: opts, checker: newChecker(opts), issuerWarning: rate.Sometimes{Interval: time.Second}}
}

// Close stops any check of the audit log.
func (c *Console) Close() { c.checker.group.Close() }

// page is one address of the console.
type page struct {
	// Name is its path below Path.
	Name, Title string
	template    string
	// params are the query parameters that it takes.
	params []string
	load   func(*Console, *visit) (any, error)
	// submit is nil unless the page is a form that changes something.
	submit func(*Console, *visit) (outcome, error)
	role   operator.Role
}

func newPage(name, title string, load func(*Console, *visit) (any, error), params ...string) page {
	return page{
		Name:     name,
		Title:    title,
		template: cmp.Or(name, "delegations"),
		params:   params,
		load:     load,
		role:     operator.Viewer,
	}
}

// form returns the page as a form that only the role may see and send.
func (p page) form(role operator.Role, submit func(*Console, *visit) (outcome, error)) page {
	p.role, p.submit = role, submit
	return p
}

// pages lists every page. The first menuLength of them are in the menu.
var pages = []page{
	newPage("", "Delegations", (*Console).delegations, append([]string{"status", "id"}, searchParams...)...),
	newPage("approvals", "Approvals", (*Console).inbox, "part", "after"),
	newPage("fleet", "Fleet", (*Console).fleet, "q", "state", "order", "before"),
	newPage("graph", "Graph", (*Console).graph, "app", "period", "until"),
	newPage("denials", "Denials", (*Console).denials, append([]string{"reason"}, searchParams...)...),
	newPage("budgets", "Budgets", (*Console).budgets, "originator", "period", "until", "by", "unit"),
	newPage("actions", "Actions", (*Console).actions),
	newPage("audit", "Audit log", (*Console).audit),
	newPage("chain", "Chain", (*Console).chain, "originator", "id"),
	// Groups, not roles, say who may decide.
	newPage("approval", "Approval", (*Console).approval, "id").form(operator.Viewer, (*Console).decide),
	newPage("suspend", "Suspend", (*Console).suspendForm, "kind", "name").form(operator.Stopper, (*Console).suspend),
	newPage("resume", "Resume", (*Console).resumeForm, "id").form(operator.Stopper, (*Console).resume),
	newPage("cancel", "Cancel", (*Console).delegationForm, "originator", "id").
		form(operator.Stopper, (*Console).cancel),
	newPage("charge", "Correct a charge", (*Console).delegationForm, "originator", "id").
		form(operator.Admin, (*Console).correctCharge),
}

const menuLength = 8

// Mount adds the console to a router that already checks Host and Origin, and redirects / to it.
func (c *Console) Mount(router chi.Router) {
	router.Method(http.MethodGet, "/", http.RedirectHandler(Path, http.StatusFound))
	router.Route(Path[:len(Path)-1], func(router chi.Router) {
		router.Use(securityHeaders, c.crossOriginProtection().Handler)
		router.NotFound(c.readSession(c.refuse(protocol.CodeNotFound, "the console has no such page")).ServeHTTP)
		for _, name := range []string{"console.css", "live.js", "icon.svg"} {
			router.Get("/assets/"+name, func(w http.ResponseWriter, r *http.Request) {
				http.ServeFileFS(w, r, files, "assets/"+name)
			})
		}
		router.Post("/sign-in", c.signIn)
		router.Get("/"+beginName, c.withSignIn(c.beginSignIn))
		router.Get("/"+callbackName, c.withSignIn(c.finishSignIn))

		router = router.With(c.followLinkFromChat, c.readSession)
		router.Get("/sign-in", c.signInForm)
		router.Post("/sign-out", c.signOut)
		for _, p := range pages {
			allowed := router.With(c.require(p.role))
			allowed.Get("/"+p.Name, c.serve(p))
			if p.submit != nil {
				allowed.Post("/"+p.Name, c.receive(p))
			}
		}
		router.With(c.require(operator.Viewer)).Get("/"+exportPage.Name, c.exportUsage)
		// The check changes nothing in the store, so it needs no higher role than the page.
		router.With(c.require(operator.Viewer)).Post("/audit/recheck", c.recheck)
	})
}

// crossOriginProtection refuses a form that the browser says is from another origin, such as another port of this
// host. It also covers the form for signing in, which has no session and so no key.
func (c *Console) crossOriginProtection() *http.CrossOriginProtection {
	protection := http.NewCrossOriginProtection()
	if public, err := url.Parse(c.opts.PublicURL); err == nil {
		// This fails only if there is no public URL.
		_ = protection.AddTrustedOrigin(public.Scheme + "://" + public.Host)
	}
	protection.SetDenyHandler(c.refuse(protocol.CodeForbidden, "the form came from another site, so nothing was done"))
	return protection
}

func securityHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		// With no-referrer, browsers would post the forms with an Origin of null, which is refused.
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
