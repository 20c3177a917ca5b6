package decision_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// history makes twelve entries over two hours.
func (s *server) history() {
	root := s.run(hop("a", "r", "b", forUser("u-1@example.com")))
	s.end(s.run(hop("a", "r~a~b~1", "c")), 20)
	s.end(root, unreported)
	s.pass(time.Hour)
	s.end(s.run(hop("b", "r2", "c", capability("other"), forUser("u-2"))), 3)
	s.run(hop("a", "r3", "b"))
	s.ask("a", hop("a", "r4", "d"))
}

func TestTheAuditLogIsPagedAndFiltered(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		_, empty := s.local(http.MethodGet, "/v1/audit", "")
		assert.JSONEq(t, `{"entries": [], "head": {"seq": 0, "hash": ""}}`, string(empty))
		s.history()
		for query, want := range map[string]string{
			"limit=2":                       "[1 2] 2",
			"limit=2&after=10":              "[11 12] 0",
			"delegation_id=r":               "[1 2 3 4 5 6] 0",
			"delegation_id=r~a~b~1&limit=2": "[3 4] 4",
			"originator=b":                  "[7 8 9] 0",
			"delegate=c&event=RECORD":       "[5 9] 0",
			"capability_id=other&signer=c":  "[8] 0",
			"user_id=u-2":                   "[7 8 9] 0",
			"user_id=nobody":                "[] 0",
			"outcome=DENY":                  "[12] 0",
			"since=2027-03-01T10:15:00Z":    "[7 8 9 10 11 12] 0",
			"since=2027-03-01&until=2027-03-01T11:15:00%2B01:00": "[1 2 3 4 5 6] 0",
		} {
			page := s.audit(query)
			var found []int64
			for _, e := range page.Entries {
				found = append(found, e.Seq)
			}
			assert.Equal(t, want, fmt.Sprint(found, page.Next), query)
			assert.EqualValues(t, 12, page.Head.Seq)
		}
		e := s.audit("after=4&limit=1").Entries[0]
		assert.Equal(t, audit.Entry{
			Version:      1,
			Seq:          5,
			Time:         "2027-03-01T09:15:00.000Z",
			Event:        audit.EventRecord,
			Signer:       "b",
			DelegationID: "r~a~b~1",
			ParentID:     "r",
			Originator:   "a",
			Delegate:     "c",
			CapabilityID: "work",
			Outcome:      "SUCCESS",
			RuleID:       "to-c",
			Settlement:   audit.Reported,
			Tokens:       20,
			PolicySHA256: protocol.Raw(testPolicy).SHA256(),
			User:         audit.User{UserHash: e.UserHash, UserID: "u-1@example.com", UserSalt: e.UserSalt},
			Hash:         e.Hash,
		}, e)

		for _, route := range []string{
			"audit?limit=0", "audit?limit=1001", "audit?after=-1", "audit?since=yesterday",
			"audit?outcome=deny", "audit?event=x", "audit?orginator=a",
			"audit?user_id=%00", "usage?by=colour", "usage?since=2027-02-01&until=2027-01-01",
			"usage?until=9999-12-31T23:59:59Z",
		} {
			status, body := s.local(http.MethodGet, "/v1/"+route, "")
			assert.Equal(t, http.StatusBadRequest, status, route)
			assert.Contains(t, string(body), "?", route)
		}
	})
}

// usageLines lists each group's key, delegations, and reserved, reported and assumed tokens.
func (s *server) usageLines(query string) (lines []string) {
	for _, g := range s.usage(query).Groups {
		lines = append(lines, fmt.Sprint(g.Key, ":", g.Delegations, g.Reserved, g.Reported, g.Assumed))
	}
	return lines
}

func TestUsage(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.history()
		for query, want := range map[string][]string{
			"":                                    {"a:4 100 20 100", "b:1 0 3 0"},
			"by=delegate":                         {"b:2 100 0 100", "c:2 0 23 0", "d:1 0 0 0"},
			"by=capability&delegate=c":            {"other:1 0 3 0", "work:1 0 20 0"},
			"by=user":                             {":2 100 0 0", "u-1@example.com:2 0 20 100", "u-2:1 0 3 0"},
			"by=user&originator=b":                {"u-2:1 0 3 0"},
			"by=user&user_id=u-2":                 {"u-2:1 0 3 0"},
			"by=delegate&user_id=u-1@example.com": {"b:1 0 0 100", "c:1 0 20 0"},
			"until=2027-03-01T09:01:00Z":          {"a:2 0 20 100"},
			"since=2027-03-01T10:59:00Z":          {"a:2 100 0 0", "b:1 0 3 0"},
			"since=2027-03-02":                    nil,
		} {
			assert.Equal(t, want, s.usageLines(query), query)
		}
		usage := s.usage("by=user&since=2027-03-01T09:30:00Z&until=2027-03-01T10:30:00Z")
		assert.Equal(t, "09:00 11:00", usage.Since.Format("15:04 ")+usage.Until.Format("15:04"))
		assert.Equal(
			t,
			ledger.Counts{
				Delegations: 5,
				Allowed:     4,
				Denied:      1,
				Success:     2,
				Timeout:     1,
				Rejected:    1,
				Reserved:    100,
				Reported:    23,
				Assumed:     100,
			},
			usage.Total,
		)
	})
}

func TestErasingAUserKeepsTheChainWhole(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		const user = "u-1@example.com"
		s.history()
		open := s.allow(hop("a", "open", "b", forUser(user)))
		other := s.replica()
		erase := func() bool {
			status, body := other.local(http.MethodPost, govapi.PathEraseUser, `{"user_id": "`+user+`"}`)
			return decode[govapi.EraseAnswer](t, status, body).Erased
		}
		total := s.usage("by=user").Total
		require.True(t, erase())
		assert.False(t, erase())
		assert.Equal(t, total, s.usage("by=user").Total)
		assert.Equal(t, []string{":5 200 20 100", "u-2:1 0 3 0"}, s.usageLines("by=user"))

		assert.Empty(t, s.ask("a", open).Governance.UserID, "a repeat neither conflicts nor brings the user back")
		assert.Empty(t, s.ask("b", asVerify(open)).Governance.UserID)
		s.end(open, 1)
		s.allow(hop("a", "dry", "b", forUser(user), dryRun))
		assert.EqualValues(t, 16, s.wholeChain())
		assert.Equal(t, []string{"ERASURE"}, s.events("signer=operator:local"))
		_, log := s.local(http.MethodGet, "/v1/audit", "")
		assert.NotContains(t, string(log), user)
		assert.Contains(t, string(log), `"user_id":"u-2"`)
		files, _ := filepath.Glob(s.source + "*")
		for _, file := range files {
			content, err := os.ReadFile(file)
			require.NoError(t, err)
			assert.False(t, bytes.Contains(content, []byte(user)), file)
		}

		s.allow(hop("a", "again", "b", forUser(user)))
		assert.Len(t, s.events("user_id="+user), 1, "a user who comes back is not linked to the past")
		for _, body := range []string{``, `{}`, `{"user": "u-2"}`, `{"user_id": "a\u0000"}`} {
			status, _ := s.local(http.MethodPost, govapi.PathEraseUser, body)
			assert.Equal(t, http.StatusBadRequest, status, body)
		}
	})
}

func TestRetentionKeepsTheLogAndUsage(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		const old = 300 // More than one step of a sweep.
		requests := make([]*protocol.Request, old)
		for i := range requests {
			requests[i] = hop("b", numbered(i), "c", reserving(1))
		}
		_, err := s.service.Decide(t.Context(), "b", requests)
		require.NoError(t, err)
		s.pass(time.Hour)
		s.service.Sweep(t.Context())
		assert.EqualValues(t, old, s.usage("").Total.Expired)
		s.end(s.run(hop("a", "budgeted", "b")), 9)
		s.pass(24 * time.Hour)
		young := s.run(hop("b", "young", "c"))
		s.end(young, 1)
		usage, entries := s.usage(""), s.wholeChain()

		s.pass(6*24*time.Hour + 2*time.Hour)
		s.service.Sweep(t.Context())
		assert.Equal(t, usage, s.usage(""))
		assert.Equal(t, entries, s.wholeChain())
		known := func(id protocol.ID) bool {
			return s.post("b", protocol.TypeRequest, protocol.Marshal(hop("b", id, "d"))).Status == http.StatusConflict
		}
		assert.Equal(t, []bool{false, false, true},
			[]bool{known(numbered(0)), known(numbered(old - 1)), known("young")})
	})
}
