package replay_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/cli/render"
	"imdp/internal/cli/replay"
	"imdp/internal/governance/condition"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
)

const rules = `
deny:
  - {id: before-2020, when: now.getFullYear() < 2020}
originators:
  - app_id: a
    may_delegate:
      - {id: plain, to: b, capabilities: [plain]}
      - {id: mine, to: b, capabilities: [mine], when: 'user.id != "banned"'}
      - {id: pay, to: b, capabilities: [pay], when: facts.n < 100, approval: {when: facts.n > 10, by: [x, y]}}
`

var allowed = &policy.Outcome{Decision: policy.Allowed}

func past(capability string, facts protocol.Facts, was *policy.Outcome) decision.Past {
	return decision.Past{DelegationID: "del-1", Outcome: was, Request: policy.Request{Input: condition.Input{
		Facts:      facts,
		Originator: condition.App{ID: "a"},
		Sender:     condition.App{ID: "a"},
		Delegate:   condition.App{ID: "b"},
		Capability: condition.Capability{ID: capability},
		Depth:      1,
		Now:        time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC),
	}}}
}

func run(t *testing.T, limit int, pages ...decision.PastPage) *replay.Report {
	p, err := policy.Load(filetest.Write(t, t.TempDir(), "policy.yaml", rules))
	require.NoError(t, err)
	r := replay.New(p, limit)
	for _, page := range pages {
		r.Add(&page)
	}
	return r.Report()
}

func TestAllChangesAreCountedAndTheFirstAreListed(t *testing.T) {
	approval := func(by ...string) *policy.Outcome {
		return &policy.Outcome{Decision: policy.NeedsApproval, By: policy.Approvers{by}}
	}
	denied := &policy.Outcome{Decision: policy.Denied, ReasonCode: protocol.ReasonNoRule}
	old := past("plain", "", allowed)
	old.Request.Now = old.Request.Now.AddDate(-10, 0, 0)
	report := run(t, 1, decision.PastPage{Decisions: []decision.Past{
		past("pay", `{"n":1}`, allowed),
		past("pay", `{"n":11}`, approval("y", "x")),
		past("pay", `{"n":100}`, denied),
		past("pay", "{\"n\":11,\"note\":\"\\u001b[2J\u202e\"}", allowed),
	}}, decision.PastPage{Decisions: []decision.Past{
		past("pay", `{"n":12}`, allowed),
		past("pay", `{"n":11}`, approval("x")),
		past("plain", "", denied),
		old,
	}})
	var out strings.Builder
	render.Replay(&out, report)
	assert.Equal(t, `2027-01-04T00:00:00Z  del-1  a -> b  pay
  facts       {"n":11,"note":"\u001b[2J\u202e"}
  was         allow
  would be    approval by x or y (rule pay)

Not listed: 4 changes; raise --limit to see more.

COUNT  FROM      TO
2      allow     approval by x or y (rule pay)
1      allow     deny (DENY_RULE, rule before-2020)
1      approval  approval by x or y (rule pay)
1      deny      allow (rule plain)

Judged 8 decisions, of which 5 would change.
Budgets, rates and suspensions are not replayed.
`, out.String())
}

func TestWhatIsNoLongerKnownIsNeverAChange(t *testing.T) {
	erased := func(capability string) decision.Past {
		p := past(capability, "", allowed)
		p.FactsErased = true
		p.Request.User.Erased = true
		return p
	}
	incomplete := past("gone", "", allowed)
	incomplete.Incomplete = true
	report := run(t, 10, decision.PastPage{Expired: 3}, decision.PastPage{Expired: 4, Decisions: []decision.Past{
		erased("pay"), erased("mine"), erased("plain"), incomplete, past("plain", "", nil),
	}})
	want := replay.NotJudged{Expired: 7, Erased: 2, Incomplete: 1, OtherDenials: 1}
	assert.Equal(t, &replay.Report{Judged: 1, NotJudged: want}, report)
}
