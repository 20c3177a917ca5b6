package console_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/daemon"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestEmptyPages(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		for name, want := range map[string]string{
			"": "No delegations yet", "?originator=a&until=2027-01-01T00:00": "No delegation matches",
			"graph":   "No delegations in this period",
			"denials": "Nothing has been denied", "budgets": "0 of 1,000 per 24 h", "audit": "The audit log is empty",
		} {
			assert.Contains(t, s.text(name), want)
		}
		for _, name := range []string{"", "assets/console.css", "assets/live.js", "missing"} {
			header := s.get("/console/" + name).Header
			assert.Contains(t, header.Get("Content-Security-Policy"), "default-src 'none'")
			assert.NotContains(t, header.Get("Content-Security-Policy"), "unsafe")
			assert.Equal(t, "no-store", header.Get("Cache-Control"))
		}
	})
}

func TestBadAddressesAreExplained(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		for address, want := range map[string]string{
			"?status=DONE":                     "400 ?status must be one of: PENDING",
			"?orginator=a":                     "400 ?orginator is not a parameter",
			"?before=-1":                       "400 ?before must be a whole number",
			"?user_id=%00":                     "400 ?user_id must be given once",
			"?id=%ff":                          "400 ?id must be given once",
			"denials?until=noon":               "400 ?until must be a time",
			"denials?reason=x":                 "400 ?reason must be one of",
			"graph?period=1y":                  "400 ?period must be one of",
			"budgets?until=0001-01-01T00:00":   "400 ?until must be a time",
			"chain?id=x":                       "400 needs both",
			"chain?id=x&originator=a":          "404 the ledger has no delegation x of a",
			"assets/../templates/sign-in.html": "404 no such page",
		} {
			a := s.get("/console/" + address)
			assert.Equal(t, want[:3], fmt.Sprint(a.StatusCode), address)
			assert.Contains(t, textOf(a.body), want[4:])
		}
		for _, address := range []string{
			"budgets?until=1970-01-01T00:00", "graph?until=9999-12-31T23:59", "?id=~", "?until=9999-12-31T23:59",
		} {
			s.page(address)
		}
	})
}

// addHistory records two hours of work: a chain from a through b to c and d, a timeout, a denial and some open work.
func addHistory(s *site) {
	root := s.ask(request("a", "root", "b", "work", "u-1"))
	s.advance(time.Second)
	s.verify(root)
	child := s.verify(s.ask(request("a", "root~a~b~one", "c", "work", "")))
	s.advance(time.Second)
	s.ask(request("a", "root~a~b~two", "d", "secret", ""))
	s.end(child, protocol.StatusFailed, markup, 30)
	s.advance(2 * time.Second)
	s.end(root, protocol.StatusSuccess, "", 250)

	s.advance(time.Hour)
	s.end(s.verify(s.ask(request("z", "root", "c", "work", markup))), protocol.StatusTimeout, "", 0)
	s.ask(request("a", "waiting", "b", "work", ""))
	s.verify(request("a", "unasked", "c", "work", ""))
}

func TestPages(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		addHistory(s)

		t.Run("delegations", func(t *testing.T) {
			assert.Equal(t, []string{
				"2027-03-01 10:15:04 a → b work PENDING <b>rule</b> reserved 100",
				"2027-03-01 10:15:04 z → c work TIMEOUT open " + markup + " 1.25 s assumed 100",
				"2027-03-01 09:15:02 a → b → d secret REJECTED NO_RULE denied u-1",
				"2027-03-01 09:15:01 a → b → c work FAILED AGENT_ERROR <b>rule</b> u-1 1.25 s 30",
				"2027-03-01 09:15:00 a → b work SUCCESS <b>rule</b> u-1 1.25 s 250",
			}, s.rows(""))
			for query, want := range map[string]string{
				"originator=z": "root", "delegate=+d+": "root~a~b~two", "capability_id=secret": "root~a~b~two",
				"status=PENDING":            "waiting",
				"status=FAILED&user_id=u-1": "root~a~b~one", "user_id=" + url.QueryEscape(markup): "root",
				"id=root~a~b~one":      "root~a~b~one",
				"id=root&originator=a": "root~a~b~two root~a~b~one root", "until=2027-03-01T10:15&delegate=b": "root",
				"id=roo": "", "user_id=nobody": "", "status=RUNNING": "", "originator=b": "",
			} {
				assert.Equal(t, want, strings.Join(ids(s.page("?"+query)), " "), query)
			}
		})
		t.Run("chain", func(t *testing.T) {
			page := s.page("chain?originator=a&id=root~a~b~two")
			assert.Equal(t, []string{"0", "1", "1"}, find(`<li class="depth-(\d)`, page))
			assert.Equal(t, []string{"From 0 ms to 4 s", "From 1 s to 2 s", "From 2 s to 2 s"},
				find(`role="img" aria-label="(.*?)"`, page))
			assert.Contains(t, page, `<rect x="25.00%" width="75.00%"`)
			assert.Contains(t, textOf(page), "Length 4 s Tokens 280")
			assert.Contains(t, textOf(page), "250 REPORTED of 100 reserved")
			assert.Contains(t, textOf(page), "no rule of a allows secret at d via b")
			assert.Len(t, find(`<li class="(depth)`, s.page("chain?originator=z&id=root")), 1,
				"an id is unique only within its originator")
		})
		t.Run("graph", func(t *testing.T) {
			assert.Equal(t, []string{
				"a → b First 2 0 0 350",
				"z → c First 1 0 1 100",
				"b → c Sub-delegation 1 0 1 30",
				"b → d Sub-delegation 1 1 0 0",
			}, s.rows("graph"))
			assert.Equal(t, []string{"", "troubled", "troubled", "denied"}, find(`class="line (\w*)"`, s.page("graph")))
			assert.Equal(t, []string{"b → d Sub-delegation 1 1 0 0"}, s.rows("graph?app=d&period=30d"))
			assert.Len(t, s.rows("graph?until=2027-03-01T10:00"), 3)
		})
		t.Run("denials", func(t *testing.T) {
			rows := s.rows("denials")
			require.Len(t, rows, 2)
			assert.Contains(t, rows[0], "VERIFY by c unasked work unproven NOT_REQUESTED")
			assert.Contains(t, rows[1], "b → d secret a u-1 NO_RULE no rule of a allows secret at d via b")
			assert.Equal(t, rows[1:], s.rows("denials?reason=NO_RULE"))
			assert.Equal(t, rows[1:], s.rows("denials?user_id=u-1"))
			assert.Contains(t, s.text("denials"),
				"The latest 2 denials of the whole mesh, by reason NOT_REQUESTED 1 NO_RULE 1")
		})
		t.Run("budgets", func(t *testing.T) {
			assert.Equal(t, []string{
				"a 380 of 1,000 per 24 h Starts afresh at 2027-03-02 00:00:00 " +
					"1 of 50 per 1 h Starts afresh at 2027-03-01 11:00:00 380",
				"z 100 of 1,000,000,000 per 24 h Starts afresh at 2027-03-02 00:00:00 unlimited 100",
			}, s.rows("budgets"))
			bars := func(query string) []string { return find(`<g><title>(.*?)</title>`, s.page("budgets?"+query)) }
			assert.Equal(t, []string{
				"2027-03-01 09:00: 280 reported",
				"2027-03-01 10:00: 100 assumed, 100 reserved",
			}, bars(""))
			assert.Equal(t, []string{"2027-03-01 00:00: 280 reported, 100 reserved"},
				bars("period=30d&originator=a"))
		})
		t.Run("markup stays text", func(t *testing.T) {
			given := url.QueryEscape(markup)
			for _, address := range append([]string{
				"chain?originator=a&id=root", "chain?originator=z&id=root", "chain?originator=a&id=" + given,
				"?id=" + given, "?" + given, "graph?app=" + given,
				"budgets?originator=" + given, "denials?user_id=" + given,
			}, everyPage...) {
				assert.NotRegexp(t, `<img src=x|<b>rule| style=|<style|<script>`, s.get("/console/"+address).body,
					address)
			}
		})
		t.Run("an erased user is gone", func(t *testing.T) {
			_, err := s.service.EraseUser(t.Context(), "local", "u-1", "")
			require.NoError(t, err)
			for _, address := range []string{"", "denials", "chain?originator=a&id=root"} {
				assert.NotContains(t, s.text(address), " u-1 ")
				assert.Contains(t, s.text(address), "erased")
			}
			assert.Empty(t, s.rows("?user_id=u-1"))
		})
	})
}

func TestLongListsAndChains(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		s.ask(request("z", "root", "b", "work", ""))
		var children []*protocol.Request
		var newestFirst []string
		for i := range 250 {
			children = append(children, request("z", protocol.ID(fmt.Sprint("root~z~b~", i)), "c", "secret", ""))
			newestFirst = append([]string{string(children[i].DelegationID)}, newestFirst...)
		}
		s.decide("b", children...)
		for _, first := range []string{"?delegate=c", "?id=root&status=REJECTED", "denials"} {
			var seen []string
			for next := []string{first}; len(next) > 0; {
				page := s.page(next[0])
				assert.Equal(t, next[0] == first, strings.Contains(page, "live.js"), "only the first page is live")
				seen, next = append(seen, ids(page)...), find(`rel="next" href="(.*?)"`, page)
			}
			assert.Equal(t, newestFirst, seen, first)
		}
		assert.Contains(t, s.text("chain?originator=z&id=root"), "Only 200 of this chain’s delegations are drawn")
	})
}

func TestPagesAreBoundedWhateverTheRequestsList(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		s.ask(request("z", "root", "b", "work", ""))
		var types []string
		for i := range 256 {
			types = append(types, fmt.Sprintf("type-%058d", i))
		}
		var children []*protocol.Request
		for i := range 200 {
			child := request("z", protocol.ID(fmt.Sprint("root~z~b~", i)), "c", "work", "")
			child.ContextTypes = types
			children = append(children, child)
		}
		s.decide("b", children...)
		for _, address := range append([]string{"chain?originator=z&id=root"}, everyPage...) {
			assert.Less(t, len(s.page(address)), 1<<20, address)
		}
		assert.Contains(t, s.text("chain?originator=z&id=root"), types[9]+" and more")
	})
}

func TestFailedReloadsAndNotificationsShowOnlyAfterSigningIn(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		s.reloadFailures = []daemon.ReloadFailure{{Part: "policy", Cause: markup, Since: epoch}}
		s.notifyProblems = []string{markup}
		for _, address := range everyPage {
			assert.Contains(t, s.text(address), "The policy could not be reloaded")
			assert.Contains(t, s.text(address), "Notifications have not arrived")
			assert.GreaterOrEqual(t, strings.Count(s.text(address), markup), 2)
		}
		stranger := s.stranger()
		for _, address := range []string{"sign-in", "missing"} {
			assert.NotRegexp(t, "reloaded|Notifications", stranger.get("/console/"+address).body)
		}
	})
}

func TestALargeGraphFoldsItsQuietestApps(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		requests := []*protocol.Request{request("hub", "again", "app-99", "work", "")}
		for i := range 100 {
			id := protocol.ID(fmt.Sprint("d", i))
			requests = append(requests, request("hub", id, fmt.Sprint("app-", i), "work", ""))
		}
		s.decide("hub", requests...)
		boxes := func(query string) []string { return find(`<g class="box.*?>(.*?)</g>`, s.page("graph"+query)) }
		all := boxes("")
		require.Len(t, all, 13)
		assert.Equal(t, []string{"hub hub 101 out", "app-99 app-99 2 in", "89 other apps 89 in"},
			[]string{all[0], all[1], all[12]})
		assert.Len(t, s.rows("graph"), 100)
		assert.Equal(t, []string{"hub hub 1 out", "app-77 app-77 1 in"}, boxes("?app=app-77"))
	})
}

func TestAPeriodWithVeryManyRoutesIsSummedWhole(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		s.ask(request("a", "one", "b", "work", ""))
		// 7,000 capabilities in each of the three hours before.
		s.tamper(`WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 20999)
			INSERT INTO usage (user_hash, hour, originator, delegate, capability_id, sender, first_seq, last_seq,
				delegations, allowed, denied, success, partial, failed, timeout, rejected, expired,
				reserved, reported, assumed)
			SELECT user_hash, hour - 3600000 * (1 + i % 3), originator, delegate, 'c' || i, sender,
				1, 1, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0 FROM usage, n`)
		assert.Contains(t, textOf(s.page("graph")), "a → b First 21,001 ")
	})
}

func (s *site) awaitAudit(want string) {
	s.t.Helper()
	meshtest.Eventually(s.t, "the audit page says: "+want,
		func() bool { return strings.Contains(s.text("audit"), want) })
}

func TestAuditCheck(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		requests := make([]*protocol.Request, 510)
		for i := range requests {
			requests[i] = request("z", protocol.ID(fmt.Sprint("d", i)), "b", "secret", "u-1")
		}
		s.decide("z", requests[0])
		s.awaitAudit("The chain holds up to entry 1 ")
		s.decide("z", requests[1:]...)
		assert.NotContains(t, s.text("audit"), "holds up to entry 1 ", "a check that is behind must not look finished")
		s.awaitAudit("The chain holds up to entry 510")
		s.ask(request("a", "more", "b", "work", ""))
		s.awaitAudit("511 of 511 entries verified")
		head, err := s.store.Head(t.Context())
		require.NoError(t, err)
		assert.Contains(t, s.text("audit"), head.Hash)

		recheck := func() {
			require.Equal(t, http.StatusSeeOther, s.post("audit/recheck").StatusCode)
		}
		s.tamper(`DELETE FROM audit WHERE seq = 511`)
		recheck()
		s.awaitAudit("The chain is broken entry 511 is missing")

		s.tamper(`UPDATE audit_head SET seq = 510`)
		recheck()
		s.awaitAudit("The chain is broken the head is not the last entry that was checked")

		s.tamper(`UPDATE audit SET outcome = 'ALLOW' WHERE seq = 7`)
		recheck()
		s.awaitAudit("The chain is broken entry 7 was altered")
		assert.Contains(t, s.text("audit"), "6 of 510 entries verified")
	})
}
