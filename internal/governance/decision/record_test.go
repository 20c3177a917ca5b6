package decision_test

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/otlptest"
)

func TestSettling(t *testing.T) {
	const expire = -2
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		for name, c := range map[string]struct {
			verified bool
			steps    []int64
			want     [3]int64
			events   string
		}{
			"open":     {true, nil, [3]int64{100, 0, 0}, ""},
			"reported": {true, []int64{40, 90, unreported, expire}, [3]int64{0, 40, 0}, "RECORD SUCCESS"},
			"overrun":  {true, []int64{250}, [3]int64{0, 250, 0}, "RECORD SUCCESS"},
			"assumed":  {true, []int64{unreported, unreported}, [3]int64{0, 0, 100}, "RECORD TIMEOUT"},
			"released": {false, []int64{unreported}, [3]int64{}, "RECORD TIMEOUT"},
			"corrected once": {true, []int64{unreported, 7, 9}, [3]int64{0, 7, 0},
				"RECORD TIMEOUT,CORRECTION TIMEOUT"},
			"expired":            {true, []int64{expire, expire}, [3]int64{0, 0, 100}, "EXPIRY EXPIRED"},
			"expired unverified": {false, []int64{expire}, [3]int64{}, "EXPIRY EXPIRED"},
			"recorded once overdue": {true, []int64{expire, unreported, 7}, [3]int64{0, 7, 0},
				"EXPIRY EXPIRED,RECORD TIMEOUT,CORRECTION TIMEOUT"},
		} {
			t.Run(name, func(t *testing.T) {
				s := newWorld(t, newStore(), testPolicy).start()
				r := s.allow(hop("a", "1", "b"))
				if c.verified {
					s.run(r)
				}
				before := len(s.events(""))
				for _, step := range c.steps {
					if step == expire {
						s.pass(180 * time.Second)
						s.service.Sweep(t.Context())
					} else {
						s.end(r, step)
					}
				}
				assert.Equal(t, c.want, s.tokens("a"))
				s.hasLeft(300 - c.want[0] - c.want[1] - c.want[2])
				assert.Equal(t, c.events, strings.Join(s.events("")[before:], ","))
			})
		}
	})
}

func TestAnAllowExpiresSixtySecondsPastItsTimeout(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		r := s.allow(hop("a", "1", "b"))
		s.pass(180*time.Second - time.Millisecond)
		s.service.Sweep(t.Context())
		s.run(r)
		s.pass(time.Millisecond)
		assert.Equal(t, protocol.ReasonNotRequested, s.ask("b", asVerify(r)).ReasonCode, "it needs no sweep")
		assert.Equal(t, protocol.ReasonChain, s.ask("b", hop("a", "1~a~b~1", "c")).ReasonCode)
		assert.EqualValues(t, 1, s.usage("").Total.Expired)
	})
}

func TestAChargeBelongsToItsAllowsWindow(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.pass(44 * time.Minute)
		r := s.run(hop("a", "1", "b"))
		s.pass(time.Minute)
		s.hasLeft(300)
		s.end(r, 5000)
		s.hasLeft(300)
		assert.EqualValues(t, 5000, s.usage("until=2027-03-01T10:00:00Z").Total.Reported)

		s.end(s.run(hop("a", "2", "b")), 301)
		assert.Equal(t, protocol.ReasonBudget, s.ask("a", hop("a", "3", "b", reserving(0))).ReasonCode,
			"an overrun leaves nothing")
	})
}

func TestAChainIsChargedOnceToItsOriginatorInAnyOrder(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		for _, order := range []string{"012", "210", "102", "00112", "201201"} {
			s := newWorld(t, newStore(), testPolicy).start()
			chain := []*protocol.Request{
				s.run(hop("a", "r", "b")),
				s.run(hop("a", "r~a~b~1", "c")),
				s.run(hop("a", "r~a~b~2", "c")),
			}
			for _, i := range order {
				s.end(chain[i-'0'], 1<<(i-'0'))
			}
			assert.Equal(t, [3]int64{0, 7, 0}, s.tokens("a"), order)
			assert.Len(t, s.usage("by=originator").Groups, 1)
			assert.Len(t, s.events("event=RECORD"), 3)
			s.hasLeft(293)
			s.stop()
		}
	})
}

func TestWhatWasNeverAllowedIsRecordedAndChargesNothing(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		root, child := s.run(hop("a", "r", "b", forUser("u-1"))), s.run(hop("a", "r~a~b~1", "c"))
		s.end(root, 0)
		s.end(child, 0)
		denied, overtaken, thirdHop := hop("a", "denied", "d"), hop("a", "overtaken", "b"), hop("a", "r~a~b~c~1", "d")
		s.ask("a", denied)
		for _, r := range []*protocol.Request{
			denied, overtaken, thirdHop, hop("a", "cycle", "a"), hop("a", "r~a~b~2", "a"), hop("a", "nobody", ""),
		} {
			s.end(r, 50)
			s.end(r, 60)
		}
		assert.Equal(t, protocol.Deny, s.ask("a", overtaken).Decision)
		assert.Equal(t, protocol.Deny, s.ask("b", asVerify(overtaken)).Decision)
		assert.Equal(t, [3]int64{}, s.tokens("a"))
		s.hasLeft(300)
		assert.Len(t, s.events("event=RECORD"), 8)
		assert.Empty(t, s.events("event=CORRECTION"))
		entry := s.audit("delegation_id=" + string(thirdHop.DelegationID)).Entries[0]
		assert.Equal(t, []any{child.DelegationID, "a", "u-1"}, []any{entry.ParentID, entry.Originator, entry.UserID})
	})
}

func TestOneBadRecordDoesNotHoldUpTheOthers(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		good := ended(s.run(hop("a", "1", "b")), 10)
		good.DurationMS = math.MaxInt64
		good.ResultSHA256 = strings.Repeat("AB", 32)
		good.ErrorCode = `<é"\>`
		answer := s.post(
			"a",
			protocol.TypeRecord,
			[]byte(`{"protocol_version": "1", "message_type": "RECORD", "records": [{"status": 7}, `+
				string(protocol.Marshal(ended(hop("b", "1", "c"), 1)))+`, `+string(protocol.Marshal(good))+`, {}]}`),
		)
		refused := decode[protocol.Receipt](t, answer.Status, answer.Body).Refused
		require.Len(t, refused, 3)
		assert.Equal(t, []int{0, 1, 3}, []int{refused[0].Index, refused[1].Index, refused[2].Index})
		assert.Equal(t, "/status", refused[0].Error.Details[0].Path)
		assert.Equal(t, [3]int64{0, 10, 0}, s.tokens("a"))
		assert.EqualValues(t, 3, s.wholeChain())
	})
}

func TestEverythingSurvivesARestart(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		allowed, denied := hop("a", "1", "b", forUser("u-1"), models("small")), hop("a", "3", "b", reserving(200))
		first := s.ask("a", allowed)
		s.run(hop("a", "2", "b"))
		denial := s.ask("a", denied)
		s = s.restart()
		assert.Equal(t, first, s.ask("a", allowed))
		assert.Equal(t, denial, s.ask("a", denied))
		s.hasLeft(100)
		assert.Equal(t, first, s.ask("b", asVerify(allowed)))
		s.end(allowed, 10)
		s.stop()

		s.pass(10 * time.Minute)
		s = s.start()
		require.Eventually(t, func() bool { return s.tokens("a") == [3]int64{0, 10, 100} }, 10*time.Second,
			5*time.Millisecond, "it sweeps by itself")
		assert.EqualValues(t, 7, s.wholeChain())
	})
}

func TestDecisionsAreLoggedCountedAndTraced(t *testing.T) {
	receiver := otlptest.Start(t)
	for _, entry := range receiver.Env() {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	const trace = "1a2b3c4d5e6f708192a3b4c5d6e7f801"
	s := newWorld(t, t.TempDir()+"/store.db", testPolicy).start()
	traced := hop("a", "good", "b", forUser("u-1"))
	traced.Traceparent = "00-" + trace + "-a1b2c3d4e5f60718-01"
	s.end(s.run(traced), 42)
	s.ask("a", hop("a", "bad", "d"))

	_, metrics := s.local(http.MethodGet, "/metrics", "")
	assert.Contains(t, string(metrics), `imdp_tokens_total{kind="reported",originator="a"} 42`)
	assert.Contains(t, string(metrics), `imdp_denials_total{kind="REQUEST",originator="a",reason="NO_RULE"} 1`)
	assert.Contains(t, string(metrics), `imdp_decisions_total{decision="ALLOW",kind="VERIFY",originator="a"} 1`)
	assert.Equal(t, 3, strings.Count(s.log.text(), `{"level":"debug","delegation_id":"good"`))
	assert.Equal(t, 1, strings.Count(s.log.text(), `{"level":"info","delegation_id":"bad"`))
	assert.NotContains(t, s.log.text(), `"u-1"`)

	s.stop()
	spans := receiver.Wait(t, 4)
	assert.Equal(t, []string{"governance request", "governance verify", "governance record"},
		[]string{spans[0].Name, spans[1].Name, spans[2].Name})
	assert.Equal(t, trace, spans[0].TraceID)
	assert.True(t, spans[3].Error)
}

// recordJSON sends one record for r, whose last members are given as JSON.
func (s *server) recordJSON(r *protocol.Request, members string) []protocol.RefusedRecord {
	s.t.Helper()
	answer := s.post("a", protocol.TypeRecord, fmt.Appendf(nil, `{"protocol_version": "1", "message_type": "RECORD",
		"records": [{"delegation_id": %q, "app_id": "a", "capability_id": "work", "status": "FAILED", %s}]}`,
		r.DelegationID, members))
	return decode[protocol.Receipt](s.t, answer.Status, answer.Body).Refused
}

func TestUnreadableTokensCostTheReservation(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		unreadable := []string{`{}`, `"many"`, `{"total_tokens": -1}`, `{"spent": 5}`, `[]`, `1e99`, `{"a": 1, "a": 2}`}
		for i, tokens := range unreadable {
			r := s.allow(hop("a", numbered(i), "b", reserving(10)))
			if i%2 == 0 {
				s.run(r)
			}
			for range 2 {
				assert.Empty(t, s.recordJSON(r, `"tokens": `+tokens), tokens)
			}
			assert.Equal(t, [3]int64{0, 0, int64(10 * (i + 1))}, s.tokens("a"), tokens)
		}
		assert.Len(t, s.events("outcome=FAILED"), len(unreadable))

		s.recordJSON(hop("a", numbered(0), "b"), `"tokens": {"promptTokens": 3, "completionTokens": 1.0}`)
		assert.Equal(t, [3]int64{0, 4, 60}, s.tokens("a"), "a later report replaces the assumed charge")

		released := s.allow(hop("a", "released", "b", reserving(10)))
		s.end(released, unreported)
		s.recordJSON(released, `"tokens": {}`)
		s.hasLeft(300 - 4 - 70)
	})
}

func TestNoFaultInARecordFailsItsMessage(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		r := s.run(hop("a", "1", "b"))
		for _, fault := range []string{
			`"status": "FAILED"`, `"x": {"a": 1, "a": 2}`, "\"x\": \"\xff\"", `"duration_ms": 1e99`, `"delegate": 5`,
		} {
			assert.Len(t, s.recordJSON(r, fault), 1, fault)
		}
		twice := `{"protocol_version": "1", "message_type": "RECORD", "records": [], "records": []}`
		assert.Equal(t, http.StatusBadRequest, s.post("a", protocol.TypeRecord, []byte(twice)).Status)
	})
}

func TestAnAgentsCodeReachesNoLog(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		for i, code := range []string{`KeyError: 078-05`, `SSN_078-05`, `078-05\n` + strings.Repeat("x", 300)} {
			assert.Empty(t, s.recordJSON(s.run(hop("a", numbered(i), "b")), `"error_code": "`+code+`"`))
		}
		entries := s.audit("event=RECORD").Entries
		require.Len(t, entries, 3)
		for _, e := range entries {
			assert.Equal(t, protocol.CodeAgentError, e.ErrorCode)
		}
		assert.NotContains(t, s.log.text(), "078-05")
	})
}

func TestARootThatItsSidecarRefusedHasAnErasableUser(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.recordJSON(hop("a", "refused", ""), `"user_id": "u-1"`)
		s.recordJSON(s.run(hop("a", "requested", "b", forUser("u-2"))), `"user_id": "u-1"`)
		child := ended(hop("a", "requested~a~b~1", "c"), 0)
		child.UserID = "u-1"
		s.record("b", child)
		assert.Equal(t, []string{"RECORD FAILED"}, s.events("user_id=u-1"), "a record cannot change a known user")
		assert.Equal(t, []string{"u-1:1 0 0 0"}, s.usageLines("by=user&user_id=u-1"))

		erased, err := s.service.EraseUser(t.Context(), "local", "u-1", "")
		require.NoError(t, err)
		assert.True(t, erased)
		assert.True(t, s.audit("delegation_id=refused").Entries[0].Erased())
		s.wholeChain()
	})
}
