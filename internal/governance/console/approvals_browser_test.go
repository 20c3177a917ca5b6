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

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/console"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

func TestAnApprovalInABrowserStartsTheAgentThroughAnotherReplica(t *testing.T) {
	server := dbtest.StartPostgres(t)
	m := meshtest.New(t, meshtest.Spec{
		Apps: []meshtest.App{
			{ID: "triage"},
			{ID: "billing", Capabilities: meshtest.Capability("refund", "facts: {amount: /input/amount}")},
		},
		Policy:     strings.ReplaceAll(approvalPolicy, "[doc]", "[input]"),
		Governance: "operators: [{name: finance-lead, token: 'env:LEAD', roles: [viewer], groups: [finance]}]",
		Env:        []string{"LEAD=" + tokenOf("finance-lead")},
		NewStore:   func() string { return server.NewDatabase(t) },
	})
	m.Start()
	// The sidecars know only the first replica.
	replica := m.Governance.Replica()
	replica.Start()
	b := newBrowser(t, replica.Client.URL)
	b.open("approvals")
	b.signIn(tokenOf("finance-lead"))
	b.await("Nothing waits for approval")

	d := m.Node("triage").Ask("refund", `{"amount": 900}`)
	b.await("Decide…")
	b.follow(`#yours .button`)
	assert.Contains(t, b.text(), "900")
	assert.Empty(t, m.Calls(d.DelegationID))
	clicked := time.Now()
	b.do(chromedp.Click(chromedp.CSS(`#approve`)))
	call := m.AwaitCall(d.DelegationID, 1)
	t.Logf("the agent started %v after the click", time.Since(clicked).Round(time.Millisecond))
	b.await("Allowed at")
	call.Succeed()
	m.AwaitEnd(m.Client("triage"), d.DelegationID, protocol.StatusSuccess, "")
}

func TestTheInboxInABrowser(t *testing.T) {
	s := newApprovalSite(t, filepath.Join(t.TempDir(), "store.db"))
	var waiting []string
	for _, r := range []struct{ capability, user, facts string }{
		{"refund", "u-1042", `{"amount": 1250.5, "order": "A-20417", "coupon": "SPRING"}`},
		{"export", "u-2001", `{"rows": 48000, "tables": ["orders", "customers"]}`},
		{"refund", "u-1187", `{"amount": 900, "order": "A-20533"}`},
		{"refund", "", `{"amount": "7400", "order": "A-\u202e91602"}`},
	} {
		waiting = append(waiting, s.askApproval(s.patientRequest(r.capability, r.user, r.facts))...)
		s.advance(17 * time.Minute)
	}
	b := newBrowser(t, s.url)
	b.open("approvals")
	b.signIn(tokenOf("finance-lead"))
	if *update {
		b.do(chromedp.EmulateViewport(1280, 680))
		b.save(project.Path("docs/guides/inbox.png"))
	}
	b.look("inbox", "approvals")

	// While the pointer is over the list, a row that another operator decides stays where it is.
	pointAt := func(x, y float64) { b.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, x, y)) }
	pointAt(600, 240)
	require.Equal(t, 1, b.count(`#yours:hover`))
	s.as("finance-deputy").post(console.ApprovalPage+waiting[0], "decision", "approve")
	b.await("Held while in use")
	assert.Contains(t, b.text(), "A-20417")
	assert.Equal(t, " 3", run(b, chromedp.Evaluate[string](`document.getElementById("waiting").textContent`)))
	pointAt(5, 5)
	b.await("Live")
	assert.NotContains(t, b.text(), "A-20417")

	// A link on another site keeps the session. Enter in the reason denies, and does not approve.
	chat := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><a href="%s">The notification</a>`, s.url+console.ApprovalPage+waiting[3])
	}))
	defer chat.Close()
	b.do(chromedp.Navigate(strings.Replace(chat.URL, "127.0.0.1", "localhost", 1)), chromedp.Click(chromedp.CSS(`a`)))
	b.await("Reason to deny")
	b.look("approval", "approval?id="+waiting[3])
	b.fill("reason", "The amount is not a number\r")
	b.await("You have denied this.")
	b.look("approval-denied", "approval?id="+waiting[3])
	b.follow(`.pairs a`)
	b.look("approval-chain", strings.TrimPrefix(run(b, chromedp.Location()), b.base))

	long := s.askApproval(s.patientRequest("refund", strings.Repeat("u", 200),
		`{"note": "`+strings.Repeat("W", 3000)+`", "`+strings.Repeat("n", 63)+`": 1}`))
	b.look("inbox-long", "approvals")
	b.look("approval-long", "approval?id="+long[0])
}
