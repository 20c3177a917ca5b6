//go:build integration

package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/oauth2-proxy/mockoidc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/decision"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

// withLoginPage makes an issuer show a page before it sends the browser back, as real ones do. The way back then
// begins on the issuer's site, so the browser holds back Strict cookies.
func withLoginPage(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == mockoidc.AuthorizationEndpoint && r.Method == http.MethodGet {
			fmt.Fprint(w, `<!doctype html><form method="post"><button id="login">Log in at the issuer</button></form>`)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (b *browser) signInAt(issuer *mockoidc.MockOIDC, user mockoidc.User) {
	issuer.QueueUser(user)
	b.follow(`#issuer`)
	b.do(chromedp.Click(chromedp.CSS(`#login`)))
}

func (b *browser) fill(name, text string) {
	b.do(chromedp.SendKeys(chromedp.CSS(`[name=`+name+`]`), text))
}

func TestAnOperatorSignsInAtAnIssuerAndStopsWork(t *testing.T) {
	issuer := startIssuer(t, withLoginPage)
	worker := meshtest.Offering("b", "work")
	worker.Labels = "{team: payments}"
	m := meshtest.New(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, worker}})
	withSignIn(t, m, issuer, "")
	m.Start()
	b := newBrowser(t, m.Governance.Client.URL)

	b.look("issuer-sign-in", "fleet?q=payments")
	b.signInAt(issuer, person("cy", "sales"))
	b.await("you have no role here")
	b.signInAt(issuer, person("oncall", "sre"))
	b.await("Name or label")
	assert.Equal(t, b.base+"fleet?q=payments", run(b, chromedp.Location()))
	assert.Contains(t, b.text(), "oidc:oncall@example.com")

	// A page on another port of the same host gets the session's cookie sent along, and still cannot suspend.
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" action="%ssuspend"><input name="name" value="b">
			<input name="reason" value="forged"><button>Go</button></form>`, b.base)
	}))
	defer other.Close()
	b.do(chromedp.Navigate(other.URL), chromedp.Click(chromedp.CSS(`button`)))
	b.await("Forbidden")

	call := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	b.open("fleet")
	b.follow(`[aria-label="Suspend b"]`)
	assert.Zero(t, b.count(`script`), "nothing refreshes a form")
	b.fill("reason", markup)
	b.follow(`.dialog button`)
	assert.Contains(t, b.text(), "Suspended app b, and stopped 1 open delegation.")
	assert.Contains(t, b.text(), markup)
	assert.Zero(t, b.count(`main img`))
	m.AwaitAbort(call)

	b.follow(`#suspensions .button`)
	b.follow(`.dialog button`)
	assert.Zero(t, b.count(`.suspended`))
	call = m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	b.open("chain?originator=a&id=" + string(call.DelegationID))
	b.follow(`.facts .button`)
	b.follow(`.dialog button`)
	assert.Contains(t, b.text(), "By oidc:oncall@example.com")
	m.AwaitAbort(call)

	// An open page notices that its operator has lost the role.
	b.open("fleet")
	m.Edit("governance.yaml", "{sre: [operator]}", "{others: [operator]}")
	b.await("This needs the role viewer")
	assert.NotContains(t, b.text(), "payments")
	b.follow(`header button`)
	assert.Equal(t, 1, b.count(`#issuer`))
}

func TestTheFleetFits(t *testing.T) {
	s := newSite(t, filepath.Join(t.TempDir(), "store.db"), testPolicy, time.Now())
	b := newBrowser(t, s.url)
	b.open("")
	b.signIn(token)
	suspend := func(r decision.SuspendRequest) string {
		done, err := s.service.Suspend(t.Context(), "on-call", r)
		require.NoError(t, err)
		return done.ID
	}

	s.enlist([]protocol.DirectoryApp{
		{AppID: "refunds", Labels: map[string]string{"team": "payments", "env": "prod"}},
		{AppID: "search", Labels: map[string]string{"team": "platform", "env": "prod"}},
		{AppID: "triage", Labels: map[string]string{"team": "support", "env": "prod"}},
	}, s.watching("refunds", "v0.2.0"), s.watching("search", "v0.2.0"), s.watching("triage", "v0.2.0"))
	for i := range 4 {
		delegate := []string{"search", "refunds"}[i/3]
		s.verify(s.ask(request("triage", protocol.ID(fmt.Sprint("job-", i)), delegate, "work", "")))
	}
	id := suspend(
		decision.SuspendRequest{App: "refunds", Reason: "It refunds each order twice", Seconds: new(int64(3600))})
	b.look("fleet-3", "fleet")
	if *update {
		b.do(chromedp.EmulateViewport(1280, 640))
		b.save(project.Path("docs/guides/fleet.png"))
	}
	for name, address := range map[string]string{
		"suspend": "suspend?name=search", "suspend-all": "suspend?kind=all", "resume": "resume?id=" + id,
		"cancel": "cancel?originator=triage&id=job-0", "charge": "charge?originator=triage&id=job-3",
		"open-chain": "chain?originator=triage&id=job-0", "stopped-chain": "chain?originator=triage&id=job-3",
	} {
		b.look(name, address)
	}

	_, err := s.service.Resume(t.Context(), "on-call", id, "The fix is deployed")
	require.NoError(t, err)
	s.enlistMany(500)
	suspend(decision.SuspendRequest{App: "indexer-435", Reason: "It retries without end"})
	b.look("actions", "actions")
	for i := range 90 {
		to := fmt.Sprintf("indexer-%03d", 429+i*i%17)
		s.ask(request(fmt.Sprintf("indexer-%03d", 446+i%3), protocol.ID(fmt.Sprint("many-", i)), to, "work", ""))
	}
	b.look("fleet-500", "fleet")

	long := strings.Repeat("W", 256)
	labels := map[string]string{}
	for i := range 16 {
		labels[fmt.Sprint(long[:60], i)] = long
	}
	s.enlist([]protocol.DirectoryApp{{AppID: long[:63], Labels: labels}}, s.watching(long[:63], long))
	for range 7 {
		suspend(decision.SuspendRequest{UserID: long, Reason: long})
	}
	b.look("crowded-fleet", "fleet")
	b.look("crowded-actions", "actions")
}
