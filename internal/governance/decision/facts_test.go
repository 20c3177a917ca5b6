package decision_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

const conditionPolicy = `
deny:
  - {id: frozen, when: 'delegate.labels.?state.orValue("") == "frozen"'}
originators:
  - app_id: a
    may_delegate:
      - {id: small, to: b, capabilities: [work], context_types: [doc], when: facts.amount <= 100}
      - {id: optional, to: b, capabilities: [other], context_types: [doc], when: 'facts.?amount.orValue(0) <= 100'}
      - {id: plain, to: b, capabilities: [plain], context_types: [doc]}
      - {id: onward, to: c, via: [b], capabilities: [work], context_types: [doc]}
`

var inputsA, inputsB, inputsC = strings.Repeat("a", 64), strings.Repeat("b", 64), strings.Repeat("c", 64)

// stating makes the message of a party that knows of facts.
func stating(facts protocol.Facts) change {
	return func(r *protocol.Request) {
		r.Facts = facts
		r.InputsSHA256 = inputsA
	}
}

func withInputs(digest string) change { return func(r *protocol.Request) { r.InputsSHA256 = digest } }

// unaware makes the message of a party that knows nothing of facts.
func unaware(r *protocol.Request) {
	r.Facts = ""
	r.InputsSHA256 = ""
}

// publishLabels stores a directory in which b has the given state.
func (s *server) publishLabels(state string) {
	apps := []protocol.DirectoryApp{{AppID: "a"}, {AppID: "b", Labels: map[string]string{"state": state}}, {AppID: "c"}}
	s.publish(apps)
}

func (s *server) publish(apps []protocol.DirectoryApp) {
	require.NoError(s.t, s.store.Update(s.now, func(b *ledger.Batch) {
		b.PutDirectory(b.DirectoryVersion()+1, apps)
		b.Append(audit.Entry{Event: audit.EventDirectory, Signer: protocol.GovernanceID})
	}))
}

func withConditions(t *testing.T, test func(t *testing.T, s *server)) {
	withPolicy(t, conditionPolicy, func(t *testing.T, s *server) {
		s.publishLabels("open")
		test(t, s)
	})
}

// restart returns a server that has nothing in its cache.
func (s *server) restart() *server {
	s.stop()
	return s.start()
}

func (s *server) pastRequests() (all []*ledger.Delegation) {
	page, err := s.store.Requests(context.Background(), ledger.Filter{}, 0)
	require.NoError(s.t, err)
	for _, r := range page.Requests {
		all = append(all, r.Delegation)
	}
	return all
}

func TestVerifyHoldsADelegationToItsFacts(t *testing.T) {
	const five, nine = protocol.Facts(`{"amount":5}`), protocol.Facts(`{"amount":9000}`)
	withConditions(t, func(t *testing.T, s *server) {
		for i, c := range []struct {
			name, capability string
			request, verify  []change
			// denial is a part of the reason, or "" for an ALLOW.
			denial string
		}{
			{"the same", "work", []change{stating(five)}, nil, ""},
			{"another amount", "work", []change{stating(five)}, []change{stating(nine)}, "facts that arrived"},
			{"a hidden amount", "other", []change{stating("")}, []change{stating(nine)}, "facts that arrived"},
			{"other pointers", "work", []change{stating(five)}, []change{withInputs(inputsB)}, "inputs_sha256"},
			{"no inputs asked", "work", []change{stating(five), withInputs("")}, []change{stating(five)}, ""},
			{"an old sender", "other", nil, []change{stating(nine)}, "the sender stated none"},
			{"an old delegate", "other", []change{stating("")}, []change{unaware}, "sidecar of b does not state"},
			{"two old parties", "other", nil, nil, "sidecar of b does not state"},
			{"facts that are only stored", "plain", []change{stating(five)}, []change{stating(nine)}, "facts that arrived"},
			{"an old sender, and no condition", "plain", nil, []change{stating(nine)}, ""},
			{"an old delegate, and no condition", "plain", []change{stating("")}, []change{unaware}, ""},
			{"a new schema, and no facts", "plain", []change{stating("")}, []change{withInputs(inputsB)}, ""},
		} {
			r := s.allow(hop("a", numbered(i), "b", append(c.request, capability(c.capability))...))
			answer := s.verify(r, c.verify...)
			assert.Equal(t, c.denial == "", answer.Decision == protocol.Allow, c.name)
			assert.Contains(t, answer.Reason, c.denial, c.name)
		}
		s = s.restart()
		first := hop("a", numbered(0), "b", stating(five))
		assert.Equal(t, protocol.Allow, s.verify(first).Decision)
		assert.Equal(t, protocol.Deny, s.verify(first, stating(nine)).Decision)
		s.wholeChain()
	})
}

func TestARepeatWithOtherFactsIsAConflict(t *testing.T) {
	withConditions(t, func(t *testing.T, s *server) {
		r := s.allow(hop("a", "del-1", "b", stating(`{"amount":19.9}`)))
		respelt := strings.Replace(string(protocol.Marshal(r)), "19.9", "1.990e1", 1)
		assert.Equal(t, http.StatusOK, s.post("a", protocol.TypeRequest, []byte(respelt)).Status)
		for _, other := range []change{stating(`{"amount":20}`), stating(""), withInputs(inputsB)} {
			repeat := hop("a", "del-1", "b", stating(r.Facts), other)
			assert.Equal(t, http.StatusConflict, s.post("a", protocol.TypeRequest, protocol.Marshal(repeat)).Status)
		}
		inexact := strings.Replace(respelt, "1.990e1", "100.00000000000000001", 1)
		answer := s.post("a", protocol.TypeRequest, []byte(inexact))
		assert.Equal(t, http.StatusBadRequest, answer.Status)
		assert.Contains(t, string(answer.Body), "facts/amount has a number")
	})
}

func TestTheAuditLogHasOnlyASaltedDigestOfFacts(t *testing.T) {
	withConditions(t, func(t *testing.T, s *server) {
		const facts = protocol.Facts(`{"amount":"SECRET"}`)
		for i := range 2 {
			assert.Equal(t, protocol.ReasonCondition, s.ask("a", hop("a", numbered(i), "b", stating(facts))).ReasonCode)
		}
		s.allow(hop("a", "no-facts", "b", capability("plain"), stating("")))
		entries, stored := s.audit("event=REQUEST").Entries, s.pastRequests()
		assert.Equal(t, []int{2, 2, 1}, []int{entries[0].Version, entries[1].Version, entries[2].Version})
		assert.Equal(t, audit.FactsDigest(stored[0].FactsSalt, facts), entries[0].FactsSHA256)
		assert.NotEqual(t, entries[0].FactsSHA256, entries[1].FactsSHA256)
		assert.Equal(t, "small", entries[0].RuleID)
		assert.NotContains(t, string(protocol.Marshal(entries))+s.log.text(), "SECRET")
		s.wholeChain()

		previous := s.audit("event=DIRECTORY").Entries[0]
		for _, forged := range []string{"", entries[1].FactsSHA256} {
			e := entries[0]
			e.FactsSHA256 = forged
			v := audit.Verifier{Head: audit.Head{Seq: previous.Seq, Hash: previous.Hash}}
			assert.ErrorContains(t, v.Check(protocol.Marshal(&e)), "was altered")
		}
	})
}

func TestErasingAUserErasesTheFactsOfTheirChains(t *testing.T) {
	withConditions(t, func(t *testing.T, s *server) {
		facts := func(mark string) change {
			return stating(protocol.Facts(`{"amount":1,"note":"` + strings.Repeat(mark, 500) + `"}`))
		}
		for i := range 20 {
			s.allow(hop("a", numbered(i), "b", forUser("leaving"), facts("SECRET")))
		}
		root := s.run(hop("a", "root", "b", forUser("leaving"), facts("SECRET")))
		child := s.allow(hop("a", root.DelegationID.Child(protocol.Chain{"a", "b"}), "c", facts("SECRET")))
		s.allow(hop("a", "stays", "b", forUser("staying"), facts("PUBLIC")))
		status, body := s.local(http.MethodPost, govapi.PathEraseUser, `{"user_id": "leaving"}`)
		require.Equal(t, http.StatusOK, status, "%s", body)

		s.allow(hop("a", root.DelegationID.Child(protocol.Chain{"a", "b"}), "c", facts("SECRET")))
		assert.Contains(t, s.verify(child).Reason, "were erased")
		for _, d := range s.pastRequests() {
			assert.Equal(t, d.Key.ID() != "stays", d.FactsErased(), d.Key)
			assert.Equal(t, d.Key.ID() != "stays", d.FactsSalt == "", d.Key)
		}
		s.wholeChain()
		files, _ := filepath.Glob(s.source + "*")
		for _, path := range files {
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.False(t, strings.Contains(string(content), "SECRET"), path)
		}
	})
}

func TestFactsGoWithTheirDelegation(t *testing.T) {
	s := newWorld(t, filepath.Join(t.TempDir(), "store.db"), conditionPolicy).start()
	s.publishLabels("open")
	s.end(s.run(hop("a", "old", "b", stating(`{"amount":1,"note":"SECRET"}`))), 1)
	s.pass(time.Minute)
	open := s.allow(hop("a", "open", "b", stating(`{"amount":2}`)))
	require.NoError(t, s.store.Prune(context.Background(), s.now()))
	s = s.restart()
	assert.Equal(t, protocol.Allow, s.verify(open).Decision)
	s.allow(hop("a", "new", "b", stating(`{"amount":3}`)))
	s.stop()
	content, err := os.ReadFile(s.source)
	require.NoError(t, err)
	assert.False(t, strings.Contains(string(content), "SECRET"))
}

func TestAPastRequestIsJudgedAgainAsItWas(t *testing.T) {
	withConditions(t, func(t *testing.T, s *server) {
		s.allow(hop("a", "allowed", "b", stating(`{"amount":1}`)))
		s.ask("a", hop("a", "amount", "b", stating(`{"amount":101}`)))
		s.ask("a", hop("a", "tier", "b", stating(`{"amount":1}`), tier(3)))
		s.ask("a", hop("a", "model", "b", stating(`{"amount":1}`), models("large")))
		s.publishLabels("frozen")
		s = s.restart()
		s.ask("a", hop("a", "label", "b", stating(`{"amount":1}`)))
		s.publishLabels("open")

		var codes []protocol.ReasonCode
		for _, past := range get[decision.PastPage](s, govapi.PathDecisions).Decisions {
			verdict := s.policy.Judge(&past.Request)
			assert.Equal(t, *past.Outcome, verdict.Outcome())
			codes = append(codes, verdict.ReasonCode)
		}
		assert.Equal(t, []protocol.ReasonCode{"", "CONDITION", "CONSENT_TIER", "MODEL", "DENY_RULE"}, codes)
	})
}

func TestOnlyADelegateCanLogAChangeOfItsInputs(t *testing.T) {
	withConditions(t, func(t *testing.T, s *server) {
		n := 0
		delegate := func(asked, verified string) {
			n++
			r := s.allow(hop("a", numbered(n), "b", capability("plain"), withInputs(asked)))
			s.verify(r, withInputs(verified))
		}
		delegate(inputsA, inputsA)
		delegate(inputsC, inputsA)
		assert.Empty(t, s.events("event=INPUTS"))

		s = s.restart()
		for range 3 {
			delegate(inputsB, inputsB)
			delegate(inputsA, inputsA)
		}
		entries := s.audit("event=INPUTS").Entries
		require.Len(t, entries, 1, "replicas that differ during an update")
		assert.Equal(t, fmt.Sprintf("inputs_sha256 changed from %s to %s", inputsA, inputsB), entries[0].Reason)
		s.pass(time.Minute)
		delegate(inputsA, inputsA)
		assert.Len(t, s.events("event=INPUTS"), 2)
	})
}
