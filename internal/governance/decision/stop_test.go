package decision_test

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// manyHops returns REQUESTs of b that testPolicy allows.
func manyHops(n int) []*protocol.Request {
	requests := make([]*protocol.Request, n)
	for i := range requests {
		requests[i] = hop("b", numbered(i), "c")
	}
	return requests
}

// orders reads an app's orders page by page, as a watch does. A recheck is listed as "recheck".
func (s *server) orders(appID string, pageSize int) (ids []protocol.ID) {
	s.t.Helper()
	for after := int64(0); ; {
		page, err := s.store.Stops(s.t.Context(), appID, after, pageSize)
		require.NoError(s.t, err)
		if len(page) == 0 {
			return ids
		}
		for _, stop := range page {
			require.Greater(s.t, stop.Seq, after)
			require.Equal(s.t, stop.DelegationID == "", stop.Recheck)
			require.NotContains(s.t, stop.Reason, "private")
			after = stop.Seq
			ids = append(ids, cmp.Or(stop.DelegationID, "recheck"))
		}
	}
}

func (s *server) cancel(id protocol.ID) decision.Cancelled {
	s.t.Helper()
	return post[decision.Cancelled](s, "/v1/delegations/"+string(id)+"/cancel", `{"reason": "a private reason"}`)
}

func TestBothPartiesAreOrderedToStopUntilTheDeadlineHasPassed(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		const child = "root~a~b~1"
		other := s.replica()
		heard := make(chan string, 100)
		other.store.OnStops(func(appID string) { heard <- appID })
		s.run(hop("a", "root", "b"))
		s.pass(time.Minute)
		s.run(hop("a", child, "c"))

		s.suspend(`"app": "a"`)
		s.suspend(`"app": "d"`)
		for told := map[string]bool{}; len(told) < 4; {
			told[meshtest.Receive(t, "a, b, c and every app are told", heard)] = true
		}
		assert.Equal(t, []protocol.ID{"root", "recheck"}, other.orders("a", 1))
		assert.Equal(t, []protocol.ID{"root", child, "recheck"}, other.orders("b", 2))
		assert.Equal(t, []protocol.ID{"recheck"}, other.orders("d", 9))

		s.pass(2*time.Minute + time.Second)
		s.service.Sweep(t.Context())
		assert.Equal(t, []protocol.ID{child, "recheck"}, other.orders("b", 9))
		s.pass(24 * time.Hour)
		s.service.Sweep(t.Context())
		assert.Empty(t, other.orders("b", 9))
	})
}

func TestStoppedWorkKeepsItsEndAndARecordSettlesItsTokens(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		running, pending := s.run(hop("a", "running", "b")), s.allow(hop("a", "pending", "b"))
		s.resume(s.suspend(`"all": true`).ID)
		assert.Equal(t, [3]int64{0, 0, 100}, s.tokens("a"), "only the verified work costs its reservation")
		s.hasLeft(200)
		s.answers(http.StatusOK, "GET /metrics", "", `imdp_stopped_total{originator="a"} 2`)

		s.end(pending, unreported)
		s.end(running, 30)
		s.end(running, 99)
		assert.Equal(t, ledger.Counts{Delegations: 2, Allowed: 2, Failed: 2, Reported: 30}, s.usage("").Total)
		s.hasLeft(270)
		assert.Equal(t, []string{"REQUEST ALLOW", "VERIFY ALLOW", "STOP FAILED", "RECORD FAILED"},
			s.events("delegation_id=running"))
		record := s.audit("delegation_id=running&event=RECORD").Entries[0]
		assert.Equal(t, protocol.CodeCancelled, record.ErrorCode)
		assert.EqualValues(t, 30, record.Tokens)
		assert.Contains(t, record.Reason, "its sender recorded SUCCESS")
	})
}

// A sender of the first release repeats its REQUEST after a crash. It takes a denial to mean that the work never began.
func TestVerifiedWorkIsNotFreeWhenAnOldSenderRecordsADenial(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		ran, unverified := s.run(hop("a", "ran", "b")), s.allow(hop("a", "unverified", "b"))
		// A current sender records a denial only if the delegate says that the work did not start.
		queued := s.run(hop("a", "queued", "b", stating("")))
		s.resume(s.suspend(`"all": true`).ID)
		for _, r := range []*protocol.Request{ran, ran, unverified, queued} {
			record := ended(r, 0)
			record.Status, record.ErrorCode = protocol.StatusRejected, protocol.CodeGovernanceDenied
			require.Empty(t, s.record("a", record))
		}
		assert.Equal(t, [3]int64{0, 0, 100}, s.tokens("a"))
		assert.Empty(t, s.events("event=CORRECTION"))

		s.end(ran, 30)
		assert.Equal(t, [3]int64{0, 30, 0}, s.tokens("a"))
	})
}

// The store is left as by a process that was killed after a suspension's first commit.
func TestAStopThatWasCutShortIsFinishedAndSparesLaterWork(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		const open = 1100 // More than one commit stops.
		for some := range slices.Chunk(manyHops(open), protocol.MaxBatch) {
			_, err := s.service.Decide(t.Context(), "b", some)
			require.NoError(t, err)
		}
		s.stop()
		store, err := ledger.Open(t.Context(), sqldb.Options{Source: s.source, Owner: protocol.GovernanceID})
		require.NoError(t, err)
		require.NoError(t, store.Update(s.now, func(b *ledger.Batch) {
			b.Suspend(ledger.Suspension{ID: "sus-1", App: "c"},
				audit.Entry{Event: audit.EventSuspend, RuleID: "sus-1", Delegate: "c"})
			b.Lift("sus-1", audit.Entry{Event: audit.EventResume})
			later := &ledger.Delegation{Key: ledger.KeyOf("b", "later"), Originator: "b", Delegate: "c"}
			later.ExpiresAt = epoch.Add(time.Hour).UnixMilli()
			b.Add(later)
			b.Append(audit.Entry{Event: audit.EventRequest})
		}))
		store.Close()

		s = s.start()
		meshtest.Eventually(t, "the job is finished", func() bool {
			jobs, err := s.store.StopJobs(t.Context())
			return err == nil && len(jobs) == 0
		})
		assert.EqualValues(t, open, s.usage("").Total.Failed)
		assert.Len(t, s.orders("c", 500), open+1)
		assert.Empty(t, s.events("delegation_id=later"))
	})
}

func TestRemovingAnAppStopsItsOpenWork(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.run(hop("a", "root", "b"))
		s.run(hop("a", "root~a~b~1", "c"))
		s.run(hop("b", "own", "c"))
		require.NoError(t, s.store.Update(s.now, func(b *ledger.Batch) {
			b.RemoveApp("d")
			b.RemoveApp("a")
		}))
		s.service.Sweep(t.Context())
		assert.ElementsMatch(t, []protocol.ID{"root", "root~a~b~1"}, s.stopped())
		assert.Equal(t, []protocol.ID{"root~a~b~1"}, s.orders("c", 9))
		assert.Equal(t, "a was removed from the directory", s.audit("event=STOP").Entries[0].Reason)
	})
}

func TestCancelStopsOneDelegationAndAllBelowIt(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		const first, second, third = "root~a~b~1", "root~a~b~2", "root~a~b~3"
		root := s.run(hop("a", "root", "b", reserving(1)))
		for _, id := range []protocol.ID{first, second, third} {
			s.run(hop("a", id, "c", reserving(1)))
		}
		s.run(hop("a", "root2", "b", reserving(1)))

		assert.Equal(t, decision.Cancelled{
			DelegationID: first, Originator: "a", Stopped: 1,
			Status: protocol.StatusFailed, ErrorCode: protocol.CodeCancelled,
		}, s.cancel("root%7Ea%7Eb%7E1"))
		assert.Equal(t, protocol.Allow, s.ask("b", asVerify(root)).Decision)

		// The sender claims that the root has ended, while b still works on it.
		s.end(root, 0)
		answer := s.cancel("root")
		assert.Equal(t, protocol.StatusSuccess, answer.Status)
		assert.EqualValues(t, 2, answer.Stopped)
		assert.Equal(t, []protocol.ID{first, second, third}, s.stopped())
		assert.Equal(t, []protocol.ID{first, "root", second, third}, s.orders("b", 9))

		s.answers(http.StatusOK, "POST /v1/delegations/root2/cancel", "", `"stopped":1`)
		assert.Zero(t, s.cancel("root2").Stopped)
		assert.Equal(t, protocol.ReasonSuspended, s.ask("a", hop("a", "root2", "b", reserving(1))).ReasonCode)
		assert.Equal(t, protocol.ReasonChain, s.ask("b", hop("a", "root2~a~b~1", "c")).ReasonCode)
		s.wholeChain()
	})
}

func TestAnIDNeedsItsOriginatorIfSeveralHaveUsedIt(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.run(hop("a", "same", "b"))
		s.run(hop("b", "same", "c"))
		s.run(hop("a", "same~a~b~1", "c"))
		const cancel, charge = "POST /v1/delegations/same/cancel", "POST /v1/delegations/same/charge"
		s.answers(http.StatusBadRequest, cancel, "", "originator is required, because several")
		s.answers(http.StatusBadRequest, charge, `{"tokens": 1, "reason": "r"}`, "a and b")
		s.answers(http.StatusBadRequest, cancel+"?originator=", "", "must have a value")
		s.answers(http.StatusBadRequest, cancel+"?originator=a", `{"originator": "b"}`, "not be in the body too")
		s.answers(http.StatusNotFound, cancel, `{"originator": "c"}`, "no such delegation")
		s.answers(http.StatusNotFound, "POST /v1/delegations/same~a~b~1/cancel?originator=b", "", "no such delegation")
		s.answers(http.StatusNotFound, "POST /v1/delegations/sam/cancel", "", "no such delegation")
		s.answers(http.StatusBadRequest, "POST /v1/delegations/same~a~/cancel", "", "delegation_id must be")
		assert.Empty(t, s.events("signer=operator:local"))

		s.answers(http.StatusOK, cancel+"?originator=b", "", `"stopped":1`)
		s.answers(http.StatusOK, charge, `{"originator": "b", "tokens": 1}`, `"originator":"b"`)
		assert.Zero(t, s.usage("originator=a").Total.Failed)
	})
}

func TestACorrectedChargeIsFinalAndMovesBudgetAndUsage(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		other := s.replica()
		correct := func(want int, id string, tokens int64, text string) {
			t.Helper()
			body := fmt.Sprintf(`{"tokens": %d, "reason": "it counted bytes"}`, tokens)
			other.answers(want, "POST /v1/delegations/"+id+"/charge", body, text)
		}
		wrong, assumed := s.run(hop("a", "wrong", "b", forUser("u-1"))), s.run(hop("a", "assumed", "b"))
		s.ask("a", hop("a", "denied", "d"))
		correct(http.StatusConflict, "wrong", 1, "still open")
		correct(http.StatusConflict, "denied", 1, "never allowed")

		s.end(wrong, 1_000_000)
		s.cancel("assumed")
		correct(http.StatusBadRequest, "wrong", -1, "tokens must be")
		s.answers(http.StatusBadRequest, "POST /v1/delegations/wrong/charge", `{"reason": "r"}`, "tokens must be")
		correct(http.StatusOK, "wrong", 50, `"previous_tokens":1000000`)
		correct(http.StatusOK, "wrong", 40, `"previous_tokens":50`)
		correct(http.StatusOK, "assumed", 0, `"previous_tokens":100`)
		s.end(wrong, 77)
		s.end(assumed, 77)

		s.hasLeft(260)
		assert.Equal(t, [3]int64{0, 40, 0}, s.tokens("a"))
		assert.EqualValues(t, 40, s.usage("user_id=u-1").Total.Reported)
		last := s.audit("delegation_id=assumed&event=RECORD").Entries[0]
		assert.Equal(t, audit.Corrected, last.Settlement)
		s.wholeChain()

		chain, err := s.store.Chain(t.Context(), "a", "assumed", 1)
		require.NoError(t, err)
		actions, err := s.store.ActionsOn(t.Context(), chain[0], 9)
		require.NoError(t, err)
		require.Len(t, actions, 2)
		assert.Equal(t, []string{"a private reason", "it counted bytes"},
			[]string{actions[0].Reason, actions[1].Reason})
		actions, err = s.store.Actions(t.Context(), 9)
		require.NoError(t, err)
		require.Len(t, actions, 4)
		assert.Equal(t, audit.EventCancel, actions[3].Event)
	})
}
