package console_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

const directoryVersion = 7

// enlist publishes a directory, and notes signs of life of its apps.
func (s *site) enlist(apps []protocol.DirectoryApp, signs ...ledger.Presence) {
	require.NoError(s.t, s.store.Update(s.now, func(b *ledger.Batch) {
		b.PutDirectory(directoryVersion, apps)
		b.Append(audit.Entry{Event: audit.EventDirectory, Signer: protocol.GovernanceID})
	}))
	require.NoError(s.t, s.store.NotePresence(signs))
}

// watching returns the sign of a watch that is open by the store's own clock.
func (s *site) watching(app, version string) ledger.Presence {
	return ledger.Presence{
		AppID: app, Process: "p1", Version: version, DirectoryVersion: directoryVersion,
		HeardAt: s.now().UnixMilli(), LiveUntil: s.store.Now().Add(time.Hour).UnixMilli(),
	}
}

// enlistMany publishes n apps in ten teams, most of which are watching.
func (s *site) enlistMany(n int) {
	teams := strings.Fields("payments support search identity analytics platform legal growth billing research")
	jobs := strings.Fields("triage refunds summariser planner reviewer translator indexer")
	var apps []protocol.DirectoryApp
	var signs []ledger.Presence
	for i := range n {
		id := fmt.Sprintf("%s-%03d", jobs[i*len(jobs)/n], i)
		labels := map[string]string{"team": teams[i%len(teams)], "env": []string{"prod", "prod", "staging"}[i%3]}
		apps = append(apps, protocol.DirectoryApp{AppID: id, Labels: labels})
		sign := s.watching(id, []string{"v0.2.0", "v0.2.0", "v0.2.1"}[i%3])
		switch {
		case i%47 == 9:
			continue
		case i%23 == 4:
			sign.HeardAt -= (95 * time.Minute).Milliseconds()
			sign.LiveUntil = min(sign.HeardAt, s.store.Now().UnixMilli()-1)
			sign.HeardAt = sign.LiveUntil
		case i%61 == 7:
			sign = ledger.Presence{AppID: id, HeardAt: sign.HeardAt}
		}
		signs = append(signs, sign)
	}
	slices.SortFunc(apps, func(a, b protocol.DirectoryApp) int { return strings.Compare(a.AppID, b.AppID) })
	s.enlist(apps, signs...)
}

func TestTheFleet(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		assert.Contains(t, s.text("fleet"), "No apps yet")
		behind := s.watching("b", markup)
		behind.DirectoryVersion--
		unwatched := ledger.Presence{AppID: "c", HeardAt: s.now().Add(-90 * time.Minute).UnixMilli()}
		s.enlist([]protocol.DirectoryApp{
			{AppID: "a", Labels: map[string]string{"team": "pay", "site": "New York"}},
			{AppID: "b", Labels: map[string]string{"team": "payments", "note": markup}},
			{AppID: "c"},
			{AppID: "d"},
		}, s.watching("a", "v1"), behind, unwatched)
		s.ask(request("b", "one", "c", "work", ""))
		s.ask(request("a", "two", "c", "work", ""))

		viewer := s.as("viewer")
		assert.Equal(t, []string{
			"a site=New York team=pay v1 Watching just now 1 0",
			"b note=" + markup + " team=payments " + markup + " Watching old directory just now 1 0",
			"c No watch 1 h 30 min ago 0 2",
			"d Never seen 0 0",
		}, viewer.rows("fleet"))
		assert.NotContains(t, viewer.page("fleet"), "<img src=x")
		assert.NotContains(t, viewer.page("fleet"), "/console/suspend")
		assert.Contains(t, s.as("operator").page("fleet"), `href="/console/suspend?name=a"`)

		for query, want := range map[string]string{
			"q=PAY": "a b", "q=team%3Dpay": "a", "q=site%3DNew+York": "a", "q=pay+york": "a", "q=zzz": "",
			"state=no_watch": "c", "q=pay&state=no_watch": "", "order=work": "c a b d", "before=999": "a b c d",
		} {
			names := find(`<td class="lead"><a [^>]*>(.*?)</a>`, viewer.page("fleet?"+query))
			assert.Equal(t, want, strings.Join(names, " "), query)
		}
	})
}

func TestALargeFleetComesInPages(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		s.enlistMany(1000)
		var rows []string
		for next := []string{"fleet?q=team%3Dlegal"}; next != nil; {
			rows = append(rows, s.rows(next[0])...)
			next = find(`rel="next" href="([^"]*)"`, s.page(next[0]))
		}
		assert.Len(t, rows, 100)
		assert.Len(t, slices.Compact(rows), 100)
		assert.Contains(t, s.text("fleet?before=950"), "951 to 1,000 of 1,000 apps")
	})
}

// follow requires that a form was accepted, and returns the text of the page that comes next.
func (c *client) follow(a answer) string {
	c.t.Helper()
	require.Equal(c.t, http.StatusSeeOther, a.StatusCode, textOf(a.body))
	return c.text(a.Header.Get("Location"))
}

func (s *site) suspensions() []ledger.Suspension {
	list, err := s.service.Suspensions(s.t.Context())
	require.NoError(s.t, err)
	return list
}

func TestSuspendAndResume(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		s.enlist([]protocol.DirectoryApp{{AppID: "a"}, {AppID: "b"}})
		s.ask(request("a", "one", "b", "work", ""))
		c := s.as("operator")

		for _, refused := range [][]string{
			{"suspend", "app is required", "name", " "},
			{"suspend", "app is required", "all", "true"},
			{"suspend?kind=user", "user is required"},
			{"suspend?kind=all", "confirmation must be “suspend all”"},
			{"suspend?kind=all", "confirmation must be “suspend all”", "confirm", "yes"},
			{"suspend", "seconds must be a whole number", "name", "b", "seconds", "1h"},
			{"suspend", "seconds must be from 1", "name", "b", "seconds", "0"},
		} {
			a := c.post(refused[0], append(refused[2:], "reason", markup)...)
			assert.Equal(t, http.StatusBadRequest, a.StatusCode)
			assert.Contains(t, textOf(a.body), refused[1])
			assert.Equal(t, []string{markup}, find(`name="reason" value="([^"]*)"`, a.body), "what was typed stays")
		}
		assert.Contains(t, c.post("suspend", "name", "b", "reason", " ").body, "reason is required")
		require.Empty(t, s.suspensions())

		text := c.follow(c.post("suspend", "name", " b ", "reason", markup, "seconds", "3600"))
		assert.Contains(t, text, "Suspended app b, and stopped 1 open delegation.")
		assert.Contains(t, text, "app b "+markup+" operator 2027-03-01 09:15 2027-03-01 10:15 Resume…")
		assert.Contains(t, text, "b SUSPENDED")
		assert.NotContains(t, c.text("fleet"), "Suspended app b", "the note is shown once")
		viewer := s.as("viewer")
		for _, name := range append([]string{"chain?originator=a&id=one"}, everyPage...) {
			assert.Contains(t, viewer.text(name), "A suspension is in force: app b.", name)
			assert.NotContains(t, viewer.page(name), "/console/resume")
			assert.NotContains(t, viewer.page(name), "<img src=x")
		}
		assert.Contains(t, viewer.text("chain?originator=a&id=one"),
			"Stopped By operator at 2027-03-01 09:15:00: "+markup)
		assert.NotContains(t, s.stranger().page("sign-in"), "suspension")

		resume := "resume?id=" + s.suspensions()[0].ID
		assert.Contains(t, c.text(resume), "Because "+markup)
		assert.Contains(t, c.follow(c.post(resume, "reason", "fixed")), "Lifted the suspension of app b.")
		assert.Equal(t, http.StatusNotFound, c.post(resume).StatusCode)
		assert.Equal(t, []string{
			"2027-03-01 09:15:00 Resumed app b operator fixed 5",
			"2027-03-01 09:15:00 Suspended app b for 1 h operator " + markup + " 3",
		}, viewer.rows("actions"))

		assert.Contains(t, c.follow(c.post("suspend?kind=capability", "name", "unused", "reason", "r")),
			"check the spelling")
		assert.Contains(t, c.follow(c.post("suspend?kind=user", "name", " u", "reason", "r")), `Suspended user " u"`)
		c.follow(c.post("suspend?kind=all", "confirm", "suspend all", "reason", "r"))
		assert.Contains(t, viewer.text("graph"), "All work is suspended.")
	})
}

func TestCancelAndCorrect(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		root := s.verify(s.ask(request("a", "one", "b", "work", "")))
		s.ask(request("a", root.DelegationID.Child(protocol.Chain{"a", "b"}), "c", "work", ""))
		const chain, about = "chain?originator=a&id=one", "?originator=a&id=one"
		viewer, stopper, admin := s.as("viewer"), s.as("operator"), s.as("admin")
		buttons := func(c *client) []string { return find(`<a class="button[^>]*>(.*?)</a>`, c.page(chain)) }

		assert.Empty(t, buttons(viewer))
		assert.Equal(t, []string{"Cancel the chain…", "Cancel…"}, buttons(stopper))
		assert.Equal(t, http.StatusConflict, admin.post("charge"+about, "tokens", "1", "reason", "r").StatusCode)
		assert.Contains(t, stopper.text("cancel"+about), "a → b, work RUNNING")
		text := stopper.follow(stopper.post("cancel"+about, "reason", "a loop"))
		assert.Contains(t, text, "Stopped 2 open delegations.")
		assert.Equal(t, 2, strings.Count(text, "By operator at 2027-03-01 09:15:00: a loop"))

		assert.Empty(t, buttons(stopper))
		assert.Equal(t, []string{"Correct the charge…", "Correct the charge…"}, buttons(admin))
		for _, tokens := range []string{"", "-1", "1,000"} {
			assert.Equal(t, http.StatusBadRequest,
				admin.post("charge"+about, "tokens", tokens, "reason", "r").StatusCode)
		}
		text = admin.follow(admin.post("charge"+about, "tokens", "12", "reason", "it did little"))
		assert.Contains(t, text, "Corrected the charge from 100 to 12 tokens.")
		assert.Contains(t, text, "To 12 tokens, by admin at 2027-03-01 09:15:00: it did little")
		assert.Contains(t, viewer.rows("actions")[0], "Corrected work at b to 12 tokens admin it did little")
		assert.Equal(t, http.StatusNotFound, admin.get("/console/charge?originator=b&id=one").StatusCode)
	})
}

func TestFormsFromElsewhereAreRefused(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		key := s.formKey()
		for name, sent := range map[string]struct {
			key     string
			headers []string
		}{
			"no key and no Origin":    {},
			"another session's key":   {key: s.as("admin").formKey()},
			"another port":            {key, []string{"Origin", "http://127.0.0.1:1"}},
			"another port, no Origin": {key, []string{"Sec-Fetch-Site", "same-site"}},
			"another site, no Origin": {key, []string{"Sec-Fetch-Site", "cross-site"}},
			"a sandboxed frame":       {key, []string{"Origin", "null"}},
		} {
			form := url.Values{
				"form_key": {sent.key},
				"name":     {"b"},
				"reason":   {"r"},
				"tokens":   {"1"},
				"token":    {token},
			}
			paths := []string{"suspend", "resume", "cancel", "charge", "audit/recheck", "sign-out"}
			if sent.headers != nil {
				paths = append(paths, "sign-in")
			}
			for _, path := range paths {
				a := s.do(http.MethodPost, "/console/"+path, form, sent.headers...)
				assert.Equal(t, http.StatusForbidden, a.StatusCode, "%s: %s", path, name)
			}
		}
		assert.Empty(t, s.suspensions())
		assert.Equal(t, "local admin", s.who())
	})
}
