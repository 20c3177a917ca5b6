package decision_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
)

func post[T any](s *server, route, body string) T {
	s.t.Helper()
	status, answer := s.local(http.MethodPost, route, body)
	return decode[T](s.t, status, answer)
}

// suspend takes the fields that say what to suspend.
func (s *server) suspend(fields string) decision.Suspended {
	s.t.Helper()
	return post[decision.Suspended](s, govapi.PathSuspensions, `{`+fields+`, "reason": "a private reason"}`)
}

func (s *server) resume(id string) {
	s.t.Helper()
	s.answers(http.StatusOK, "DELETE /v1/suspensions/"+id+"?reason=fixed", "", id)
}

// answers asserts that a call gets the status, and a body that has the text.
func (s *server) answers(want int, route, body, text string) {
	s.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	status, answer := s.local(method, path, body)
	assert.Equal(s.t, want, status, "%s %s: %s", route, body, answer)
	assert.Contains(s.t, string(answer), text, "%s %s", route, body)
}

func (s *server) suspensions() []ledger.Suspension {
	return get[govapi.SuspensionList](s, govapi.PathSuspensions).Suspensions
}

// replica returns a second server on PostgreSQL, and s itself on SQLite.
func (s *server) replica() *server {
	if strings.HasPrefix(s.source, "postgres") {
		return s.start()
	}
	return s
}

// stopped lists the delegations that have a STOP entry.
func (s *server) stopped() (ids []protocol.ID) {
	for _, e := range s.audit("event=STOP&limit=1000").Entries {
		ids = append(ids, e.DelegationID)
	}
	return ids
}

func TestWhatASuspensionMatches(t *testing.T) {
	const child, orphan = "root~a~b~1", "ended~a~b~1"
	work := map[protocol.ID]*protocol.Request{
		"root":   hop("a", "root", "b", capability("other"), forUser("u-1"), reserving(1)),
		child:    hop("a", child, "c", reserving(1)),
		"second": hop("a", "second", "b", forUser("u-2"), reserving(1)),
		orphan:   hop("a", orphan, "c", reserving(1)),
		"own":    hop("b", "own", "d", forUser("u-1")),
	}
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		for fields, want := range map[string][]protocol.ID{
			`"all": true`:                            {"root", child, "second", orphan, "own"},
			`"app": "a"`:                             {"root", child, "second", orphan},
			`"app": "b"`:                             {"root", child, "second", orphan, "own"},
			`"app": "c"`:                             {child, orphan},
			`"capability_id": "other"`:               {"root", child, orphan},
			`"user_id": "u-1"`:                       {"root", child, "own"},
			`"app": "d", "user_id": "u-1"`:           {"own"},
			`"app": "c", "capability_id": "other"`:   nil,
			`"app": "slow", "capability_id": "work"`: nil,
		} {
			s := newWorld(t, newStore(), testPolicy).start()
			closed := s.run(hop("a", "ended", "b", capability("other"), reserving(1)))
			for _, id := range []protocol.ID{"root", child, "second", orphan, "own"} {
				s.run(work[id])
			}
			s.end(closed, 1)

			assert.EqualValues(t, len(want), s.suspend(fields).Stopped, fields)
			assert.ElementsMatch(t, want, s.stopped(), fields)
			var denied []protocol.ID
			for id, r := range work {
				if s.ask(r.Delegate, asVerify(r)).ReasonCode == protocol.ReasonSuspended {
					denied = append(denied, id)
				}
			}
			assert.ElementsMatch(t, want, denied, fields)
			s.wholeChain()
			s.stop()
		}
	})
}

func TestNoReplicaAllowsSuspendedWorkUntilItIsResumed(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		other := s.replica()
		running, pending := other.run(hop("a", "running", "b")), other.allow(hop("a", "pending", "b"))
		recordedEarly := other.run(hop("a", "recorded-early", "b"))
		other.end(recordedEarly, 0)
		recheck := asVerify(recordedEarly)
		recheck.DryRun, recheck.ContextTypes = true, nil

		suspension := s.suspend(`"app": "b"`)
		for name, answer := range map[string]protocol.Decision{
			"a REQUEST":          other.ask("a", hop("a", "new", "b")),
			"a dry run":          other.ask("a", hop("a", "dry", "b", dryRun)),
			"a repeated REQUEST": other.ask("a", pending),
			"an ended REQUEST":   other.ask("a", recordedEarly),
			"a VERIFY":           other.ask("b", asVerify(pending)),
			"a repeated VERIFY":  other.ask("b", asVerify(running)),
			"a recheck":          other.ask("b", recheck),
		} {
			assert.Equal(t, protocol.ReasonSuspended, answer.ReasonCode, name)
			assert.False(t, answer.Denial().Retryable, name)
			assert.Contains(t, answer.Reason, suspension.ID, name)
			assert.NotContains(t, answer.Reason, "private", name)
		}
		assert.Equal(t, []ledger.Suspension{suspension.Suspension}, other.suspensions())
		other.answers(http.StatusOK, "GET /metrics", "", "imdp_suspensions 1\n")

		other.resume(suspension.ID)
		s.allow(hop("a", "later", "b"))
		assert.Equal(t, protocol.Deny, s.ask("a", pending).Decision, "stopped work stays stopped")
		assert.Empty(t, s.suspensions())
		s.answers(http.StatusNotFound, "DELETE /v1/suspensions/"+suspension.ID, "", "lifted already")

		var actions []string
		for _, e := range s.audit("signer=operator:local").Entries {
			assert.Equal(t, suspension.ID, e.RuleID)
			actions = append(actions, fmt.Sprint(e.Event, " ", e.Reason))
		}
		assert.Equal(t, []string{
			"SUSPEND a private reason", "STOP a private reason", "STOP a private reason", "RESUME fixed",
		}, actions)
		s.wholeChain()
	})
}

func TestNothingIsAllowedOrLeftOpenAfterASuspensionUnderLoad(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		other := s.replica()
		var acknowledged atomic.Bool
		var started, senders sync.WaitGroup
		for sender := range 4 {
			started.Add(1)
			senders.Go(func() {
				for n, last := 0, false; !last; n++ {
					last = acknowledged.Load()
					rulings, err := other.service.Decide(t.Context(), "b",
						[]*protocol.Request{hop("b", protocol.ID(fmt.Sprint("del-", sender, "-", n)), "c")})
					if assert.NoError(t, err) && last {
						assert.Equal(t, protocol.ReasonSuspended, rulings[0].Decision.ReasonCode)
					}
					if n == 0 {
						started.Done()
					}
				}
			})
		}
		started.Wait()
		stopped := s.suspend(`"app": "c"`).Stopped
		acknowledged.Store(true)
		senders.Wait()
		total := s.usage("").Total
		assert.Equal(t, total.Allowed, stopped)
		assert.Equal(t, total.Allowed, total.Failed)
	})
}

func TestASuspensionLapses(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		first := s.suspend(`"app": "b", "seconds": 60`)
		assert.Equal(t, epoch.Add(time.Minute), first.EndsAt)
		s.suspend(`"app": "d", "seconds": 120`)
		s.pass(time.Minute - time.Millisecond)
		assert.Equal(t, protocol.ReasonSuspended, s.ask("a", hop("a", "early", "b")).ReasonCode)
		s.pass(time.Millisecond)
		assert.Len(t, s.suspensions(), 1)
		s.allow(hop("a", "late", "b"))

		s.pass(time.Minute)
		s.service.Sweep(t.Context())
		assert.Equal(t, []string{"SUSPEND", "SUSPEND", "REQUEST DENY", "LAPSE", "REQUEST ALLOW", "LAPSE"}, s.events(""))
	})
}

func TestABadSuspensionSuspendsNothing(t *testing.T) {
	s := newWorld(t, filepath.Join(t.TempDir(), "store.db"), testPolicy).start()
	for body, cause := range map[string]string{
		``:                              "must name an app",
		`null`:                          "must name an app",
		`{"reason": "r"}`:               "must name an app",
		`{"all": false, "reason": "r"}`: "must name an app",
		`[]`:                            "must be an object",
		`{"all": true, "app": "a", "reason": "r"}`:                   "cannot be combined",
		`{"all": true, "app": "", "reason": "r"}`:                    "app must not be null or empty",
		`{"all": true, "user_id": null, "reason": "r"}`:              "user_id must not be null or empty",
		`{"app": "a", "user_id": "", "reason": "r"}`:                 "user_id must not be null or empty",
		`{"app": "a", "seconds": null, "reason": "r"}`:               "seconds must not be null or empty",
		`{"app": "a", "user": "u", "reason": "r"}`:                   "user is not a known field",
		`{"app": "a", "app": "b", "reason": "r"}`:                    "duplicate",
		`{"all": "true", "reason": "r"}`:                             "all must be true or false",
		`{"app": " ", "reason": "r"}`:                                "app must be",
		`{"app": "*", "reason": "r"}`:                                "app must be",
		`{"user_id": " ", "reason": "r"}`:                            "must not be blank",
		`{"app": "a"}`:                                               "reason is required",
		`{"app": "a", "reason": " "}`:                                "reason is required",
		`{"app": "a", "reason": "two\nlines"}`:                       "control characters",
		`{"app": "a", "reason": "r", "seconds": 0}`:                  "seconds must be from 1",
		`{"app": "a", "reason": "r", "seconds": 9000000000000}`:      "seconds must be from 1",
		`{"app": "a", "reason": "` + strings.Repeat("r", 257) + `"}`: "at most 256 bytes",
	} {
		s.answers(http.StatusBadRequest, "POST /v1/suspensions", body, cause)
	}
	s.answers(http.StatusBadRequest, "POST /v1/suspensions?user_id=u", `{"app": "a", "reason": "r"}`, "not a parameter")
	s.answers(http.StatusBadRequest, "GET /v1/suspensions?unknown=1", "", "not a parameter")
	for _, route := range []string{
		"POST /v1/suspensions", "DELETE /v1/suspensions/sus-1", "POST /v1/delegations/del-1/cancel",
		"POST /v1/delegations/del-1/charge", "POST /v1/audit/erase-user",
	} {
		s.answers(http.StatusBadRequest, route, "{", "INVALID_MESSAGE")
	}
	assert.Empty(t, s.events(""))
}

func TestAnUnknownNameIsSuspendedWithAWarning(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.allow(hop("a", "known", "b", forUser("u-1")))
		assert.Empty(t, s.suspend(`"app": "a", "capability_id": "work", "user_id": "u-1"`).Warnings)
		assert.Equal(t, []string{
			"the directory has no app aa; check the spelling",
			"no delegation of the last 30 days was for unused; check the spelling",
			"no delegation was ever made for that user; check the spelling",
		}, s.suspend(`"app": "aa", "capability_id": "unused", "user_id": "u1"`).Warnings)
		assert.Len(t, s.suspensions(), 2)
	})
}

func TestSuspensionsAreBoundedButAllCanStillBeSuspended(t *testing.T) {
	s := newWorld(t, filepath.Join(t.TempDir(), "store.db"), testPolicy).start()
	require.NoError(t, s.store.Update(s.now, func(b *ledger.Batch) {
		for n := range decision.MaxSuspensions {
			b.EndStopJob(b.Suspend(ledger.Suspension{ID: fmt.Sprint(n), App: "d"}, audit.Entry{}))
		}
	}))
	s.answers(http.StatusConflict, "POST /v1/suspensions", `{"app": "a", "reason": "r"}`, "resume one first")
	s.suspend(`"all": true`)
	s.answers(http.StatusConflict, "POST /v1/suspensions", `{"all": true, "reason": "r"}`, "resume one first")
}

func TestSuspendedWorkIsDeniedEvenOverTheRateForRefusals(t *testing.T) {
	w := newWorld(t, filepath.Join(t.TempDir(), "store.db"), testPolicy)
	w.refusalRate = 1e-9
	s := w.start()
	s.suspend(`"all": true`)
	rulings, err := s.service.Decide(t.Context(), "b", manyHops(protocol.MaxBatch+5))
	require.NoError(t, err)
	for _, ruling := range rulings {
		require.Nil(t, ruling.Error)
		require.Equal(t, protocol.ReasonSuspended, ruling.Decision.ReasonCode)
	}
	assert.EqualValues(t, protocol.MaxBatch, s.usage("").Total.Denied, "the others were not stored")
}

func TestErasingASuspendedUserIsRefusedUntilTheyAreResumed(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		const erase = `{"user_id": "someone", "reason": "they asked"}`
		s.run(hop("a", "open", "b", forUser("someone")))
		id := s.suspend(`"user_id": "someone"`).ID
		s.answers(http.StatusConflict, "POST "+govapi.PathEraseUser, erase, "imdp resume "+id)
		assert.Equal(t, protocol.ReasonSuspended, s.ask("a", hop("a", "new", "b", forUser("someone"))).ReasonCode)
		assert.Equal(t, "someone", s.audit("event=SUSPEND").Entries[0].UserID)

		s.resume(id)
		assert.True(t, post[govapi.EraseAnswer](s, govapi.PathEraseUser, erase).Erased)
		_, log := s.local(http.MethodGet, govapi.PathAudit, "")
		assert.NotContains(t, string(log), "someone")
		erasure := s.audit("event=ERASURE").Entries[0]
		assert.Equal(t, []string{"local", "they asked"}, []string{erasure.Operator(), erasure.Reason})
		s.wholeChain()
	})
}
