package decision_test

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
)

func TestAnAllowCarriesTheOriginatorsAuthority(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		assert.Equal(t, protocol.Decision{Decision: protocol.Allow, RuleID: "to-b", Governance: &protocol.Governance{
			AppID: "a", UserID: "u-1", MaxTokens: new(int64(100)), Models: []string{"small", "medium"}, ConsentTier: 2,
		}}, s.ask("a", hop("a", "root", "b", forUser("u-1"))))

		// b may do anything in its own name, but here a's policy applies.
		child := hop("a", "root~a~b~1", "c", forUser("someone-else"), models("large", "small"), reserving(30))
		want := &protocol.Governance{
			AppID:       "a",
			UserID:      "u-1",
			MaxTokens:   new(int64(30)),
			Models:      []string{"small"},
			ConsentTier: 2,
		}
		assert.Equal(t, want, s.ask("b", child).Governance)
		assert.Equal(t, want, s.ask("c", asVerify(child)).Governance)
		assert.Equal(t, protocol.ReasonNoRule, s.ask("b", hop("a", "root~a~b~2", "d")).ReasonCode)

		assert.Nil(t, s.ask("b", hop("b", "root", "c")).Governance.MaxTokens,
			"neither capability nor budget names a figure")
		assert.Equal(t, [3]int64{130, 0, 0}, s.tokens("a"))
	})
}

func TestEachDenialSaysWhatToChangeAndIsRepeated(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.run(hop("a", "open", "b"))
		s.run(hop("a", "open~a~b~1", "c"))
		s.end(s.run(hop("a", "closed", "b")), 0)
		s.allow(hop("slow", "1", "b"))
		s.allow(hop("slow", "2", "b"))
		cases := []struct {
			signer  string
			request *protocol.Request
			code    protocol.ReasonCode
			says    string
			wait    int
		}{
			{"d", hop("d", "1", "b"), protocol.ReasonNoRule, "no entry for d", 0},
			{"a", hop("a", "2", "c"), protocol.ReasonNoRule, "may_delegate", 0},
			{"a", hop("a", "3", "b", types("doc", "secret")), protocol.ReasonContextType, "context secret;", 0},
			{"a", hop("a", "4", "b", tier(3)), protocol.ReasonConsentTier, "raise its consent_tier", 0},
			{"a", hop("a", "5", "b", models("large")), protocol.ReasonModel, "(large)", 0},
			{"a", hop("a", "6", "b", reserving(301)), protocol.ReasonBudget, "whole budget", 0},
			{
				"a",
				hop("a", "7", "b", reserving(101)),
				protocol.ReasonBudget,
				"100 of 300 left; wait until 2027-03-01T10:00:00Z",
				45 * 60,
			},
			{"slow", hop("slow", "8", "b"), protocol.ReasonRate, "rate.delegations", 60},
			{"b", hop("b", "9", "b"), protocol.ReasonChain, "already in the chain", 0},
			{"b", hop("a", "open~a~b~2", "a"), protocol.ReasonChain, "already in the chain", 0},
			{"c", hop("a", "open~a~b~c~1", "d"), protocol.ReasonChain, "may not delegate further", 0},
			{"b", hop("a", "closed~a~b~1", "c"), protocol.ReasonChain, "parent delegation has ended", 0},
			{"b", hop("a", "none~a~b~1", "c"), protocol.ReasonChain, "in the name of a", 0},
			{"b", hop("a", "10", "b"), protocol.ReasonChain, "in the name of a", 0},
			{"b", asVerify(hop("a", "11", "b")), protocol.ReasonNotRequested, "must get an ALLOW", 0},
			{"b", asVerify(hop("a", "closed", "b")), protocol.ReasonNotRequested, "has ended", 0},
			{"b", asVerify(hop("a", "4", "b")), protocol.ReasonNotRequested, "was denied", 0},
		}
		var first []protocol.Decision
		for _, c := range cases {
			d := s.ask(c.signer, c.request)
			assert.Equal(t, []any{protocol.Deny, c.code, c.wait},
				[]any{d.Decision, d.ReasonCode, d.RetryAfterSeconds}, c.request.DelegationID)
			assert.Contains(t, d.Reason, c.says)
			assert.Nil(t, d.Governance)
			first = append(first, d)
		}
		assert.Len(t, s.events("outcome=DENY"), len(cases))
		s.hasLeft(100)

		s.pass(time.Minute)
		s.service.SetPolicy(loadPolicy(t, strings.ReplaceAll(testPolicy, "tokens: 300", "tokens: 9000")))
		for i, c := range cases {
			assert.Equal(t, first[i], s.ask(c.signer, c.request))
		}
		s.allow(hop("a", "12", "b", reserving(301)))
		s.allow(hop("slow", "13", "b"))
	})
}

func TestWaitingIsAdvisedOnlyWhenItHelps(t *testing.T) {
	const rules = `
originators:
  - app_id: a
    budget: {tokens: 1, per: 1m, default_max_tokens: 1}
    rate: {delegations: 1, per: 1h}
    may_delegate: &all [{to: "*", capabilities: ["*"], context_types: ["*"]}]
  - {app_id: c, rate: {delegations: 0, per: 1m}, may_delegate: *all}
`
	withPolicy(t, rules, func(t *testing.T, s *server) {
		s.allow(hop("a", "1", "b"))
		assert.Equal(t, 45*60, s.ask("a", hop("a", "2", "b")).RetryAfterSeconds, "the later of two full windows")
		never := s.ask("c", hop("c", "1", "b"))
		assert.Equal(t, []any{protocol.ReasonRate, 0}, []any{never.ReasonCode, never.RetryAfterSeconds})
	})
}

func TestARepeatIsFreeAndChangedTermsConflict(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		terms := func(changes ...change) *protocol.Request {
			return hop("a", "1", "b", append([]change{forUser("u-1"), types("doc", "extra")}, changes...)...)
		}
		first := s.ask("a", terms())
		assert.Equal(t, first, s.ask("a", terms(types("extra", "doc"))))
		for _, changed := range []change{
			forUser("u-2"), forUser(""), types("doc"), reserving(100), tier(1), models("small"), capability("other"),
			func(r *protocol.Request) { r.Delegate = "c" },
			func(r *protocol.Request) { r.TimeoutSeconds++ },
			func(r *protocol.Request) { r.ContextSHA256 = strings.Repeat("a", 64) },
		} {
			answer := s.post("a", protocol.TypeRequest, protocol.Marshal(terms(changed)))
			assert.Equal(t, http.StatusConflict, answer.Status)
			assert.Equal(t, protocol.CodeDelegationConflict, httpx.ReadProblem(answer.Status, answer.Body).Code)
		}
		s.hasLeft(200)
		s.end(terms(), 5)
		assert.Equal(t, first, s.ask("a", terms()))
		assert.Equal(t, []string{"REQUEST ALLOW", "RECORD SUCCESS"}, s.events(""),
			"dry runs and repeats are not logged")

		once := s.run(s.run(hop("slow", "1", "b")))
		s.ask("slow", hop("slow", "denied", "c"))
		s.allow(hop("slow", "dry", "b", dryRun))
		s.end(once, 0)
		s.allow(hop("slow", "2", "b"))
		assert.Equal(t, protocol.ReasonRate, s.ask("slow", hop("slow", "3", "b")).ReasonCode)
	})
}

func TestVerifyCatchesUnderstatedTerms(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.allow(hop("a", "1", "b", reserving(50), forUser("u-1")))
		need := func(changes ...change) *protocol.Request {
			return asVerify(hop("a", "1", "b", append([]change{reserving(50)}, changes...)...))
		}
		for _, c := range []struct {
			change change
			code   protocol.ReasonCode
		}{
			{capability("other"), protocol.ReasonNotRequested},
			{types("doc", "extra"), protocol.ReasonContextType},
			{types(), protocol.ReasonContextType},
			{tier(3), protocol.ReasonConsentTier},
			{models("large"), protocol.ReasonModel},
			{reserving(51), protocol.ReasonBudget},
			{func(r *protocol.Request) { r.MaxTokens = nil }, protocol.ReasonBudget},
		} {
			assert.Equal(t, c.code, s.ask("b", need(c.change)).ReasonCode)
		}
		assert.Equal(t, s.ask("c", asVerify(hop("a", "unknown", "c"))), s.ask("c", asVerify(hop("a", "1", "c"))),
			"a third app learns nothing")
		assert.Equal(t, protocol.ReasonNotRequested, s.ask("c", need()).ReasonCode)
		assert.Equal(t, protocol.ReasonNotRequested, s.ask("a", need()).ReasonCode)

		s.service.SetPolicy(loadPolicy(t, ""))
		for range 2 {
			assert.Equal(
				t,
				&protocol.Governance{
					AppID:       "a",
					UserID:      "u-1",
					MaxTokens:   new(int64(20)),
					Models:      []string{"medium"},
					ConsentTier: 2,
				},
				s.ask("b", need(reserving(20), models("medium", "large"), tier(2))).Governance,
			)
		}
		assert.Len(t, s.events("event=VERIFY&outcome=ALLOW"), 1)
	})
}

func TestABudgetForThreeAllowsThreeOfTwoHundred(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		w := newWorld(t, newStore(), testPolicy)
		replicas := []*server{w.start()}
		if strings.HasPrefix(w.source, "postgres") {
			replicas = append(replicas, w.start())
		}
		var allowed atomic.Int32
		var callers sync.WaitGroup
		for i := range 200 {
			s := replicas[i%len(replicas)]
			callers.Go(func() {
				if decision := s.ask("a", hop("a", numbered(i), "b")); decision.Decision == protocol.Allow {
					allowed.Add(1)
				} else {
					assert.Equal(t, protocol.ReasonBudget, decision.ReasonCode)
				}
			})
			if i%20 == 0 {
				callers.Go(func() { s.wholeChain() })
				callers.Go(func() { assert.LessOrEqual(t, s.tokens("a")[0], int64(300)) })
				callers.Go(func() { s.service.Sweep(t.Context()) })
			}
		}
		callers.Wait()
		assert.EqualValues(t, 3, allowed.Load())
		for _, s := range replicas {
			assert.EqualValues(t, 200, s.wholeChain())
			assert.NotContains(t, s.log.text(), `"level":"warn"`)
			assert.NotContains(t, s.log.text(), `"level":"error"`)
		}
	})
}

func TestNoAppCanUseAnothersName(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		real := s.run(hop("a", "real", "b"))
		s.ask("a", hop("a", "denied", "d"))
		before := s.usage("")
		for _, forged := range []*protocol.Request{
			real,
			hop("a", "future", "b"),
			hop("a", "real~a~b~1", "c"),
			hop("a", "real~a~d~1", "c"),
			hop("a", "denied~a~d~1", "c"),
			hop("a", "future~a~d~1", "c"),
			hop("a", "real~a~b~d~1", "c"),
			hop("a", "real~d~d~1", "c"),
			hop("d", "real~a~b~1", "c"),
		} {
			assert.Equal(t, protocol.ReasonChain, s.ask("d", forged).ReasonCode, forged.DelegationID)
			refused := s.record("d", ended(forged, 1000))
			require.Len(t, refused, 1, forged.DelegationID)
			assert.Equal(t, protocol.CodeForbidden, refused[0].Error.Code)
		}
		assert.Len(t, s.record("b", ended(real, 0)), 1, "the delegate does not record")
		assert.Equal(t, before, s.usage(""))
		assert.Empty(t, s.events("originator=a&signer=d"))
		assert.Len(t, s.events("signer=d"), 9)

		s.end(hop("d", "future", "b"), 0) // An id is unique only for its originator.
		s.run(hop("a", "future", "b"))
		s.run(hop("a", "real~a~b~1", "c"))
	})
}

func TestABatchJudgesEachItemAlone(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.allow(hop("a", "1", "b"))
		item := func(r *protocol.Request) string { return string(protocol.Marshal(r)) }
		batch := func(items string) []byte {
			return []byte(`{"protocol_version": "1", "message_type": "BATCH", "requests": ` + items + `}`)
		}
		answer := s.post("b", protocol.TypeBatch, batch("["+strings.Join([]string{
			item(asVerify(hop("a", "1", "b"))),
			`null`,
			item(hop("a", "1~a~b~1", "c")),
			`{"timeout_seconds": "soon"}`,
			item(hop("a", "1~a~b~1", "c")),
			item(hop("a", "1~a~b~1", "c", tier(1))),
			item(hop("a", "1~a~b~2", "c")),
			item(hop("a", "1~a~b~3", "c")),
		}, ",")+"]"))
		var got []string
		for _, ruling := range decode[protocol.BatchAnswer](t, answer.Status, answer.Body).Answers {
			if ruling.Error != nil {
				got = append(got, string(ruling.Error.Code))
			} else {
				got = append(got, string(ruling.Decision.Decision))
			}
		}
		assert.Equal(
			t,
			[]string{
				"ALLOW",
				"INVALID_MESSAGE",
				"ALLOW",
				"INVALID_MESSAGE",
				"ALLOW",
				"DELEGATION_CONFLICT",
				"ALLOW",
				"DENY",
			},
			got,
		)

		for items, status := range map[string]int{
			`[]`: 200, `{}`: 400, `null`: 400, `[1,`: 400, `[{"a":1,"a":2}]`: 400,
			"[" + strings.Repeat("0,", protocol.MaxBatch-1) + "0]": 200,
			"[" + strings.Repeat("0,", protocol.MaxBatch) + "0]":   413,
		} {
			assert.Equal(t, status, s.post("b", protocol.TypeBatch, batch(items)).Status, protocol.Clip(items, 20))
		}
		assert.Equal(t, 400, s.post("a", protocol.TypeVerify, protocol.Marshal(hop("a", "1", "b"))).Status)
	})
}
