package policytest_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/cli/policytest"
	"imdp/internal/governance/policy"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/project"
)

const rules = `
deny:
  - {id: exact, capabilities: [exact], when: facts.n == 9007199254740993}
  - {id: night, when: now.getHours() < 6}
  - {id: frozen, when: 'sender.labels.?state.orValue("") == "frozen"'}
originators:
  - app_id: a
    models: [small]
    may_delegate:
      - {id: plain, to: b, capabilities: [plain, exact], context_types: [doc]}
      - {id: onward, to: c, via: [b], capabilities: [plain], when: depth == 2}
      - {id: staff, to: b, capabilities: [staff], when: 'user.verified && "hr" in user.claims.groups'}
      - {id: mine, to: b, capabilities: [mine], when: 'user.id == "007" && !user.verified'}
      - {id: pay, to: b, capabilities: [pay], approval: {when: facts.amount > 500, by: [finance, audit]}}
`

const header = "defaults: {originator: a, to: b, capability: plain}\ncases:\n"

func run(t testing.TB, rules, cases string) ([]policytest.Result, error) {
	dir := t.TempDir()
	filetest.Write(t, dir, "policy.yaml", rules)
	file, err := policytest.Load(filetest.Write(t, dir, "t.yaml", cases))
	if err != nil {
		return nil, err
	}
	p, err := policy.Load(file.Policy)
	require.NoError(t, err)
	return file.Run(p), nil
}

func requireAll(t *testing.T, passed bool, rules, cases string) []policytest.Result {
	t.Helper()
	results, err := run(t, rules, cases)
	require.NoError(t, err)
	require.Len(t, results, strings.Count(cases, "expect:"))
	for _, r := range results {
		assert.Equal(t, passed, r.Passed, "line %d: %s: %s", r.Line, r.Decided, r.Decided.Reason)
	}
	return results
}

func TestEveryPartOfARequestReachesThePolicy(t *testing.T) {
	cases := header + `
  - {expect: allow, rule: plain, context_types: [doc], models: [small]}
  - {expect: deny, reason_code: CONTEXT_TYPE, context_types: [other]}
  - {expect: deny, reason_code: CONSENT_TIER, consent_tier: 1}
  - {expect: deny, reason_code: MODEL, models: [large]}
  - {expect: deny, reason_code: NO_RULE, to: c}
  - {expect: allow, to: c, via: b}
  - {expect: deny, reason_code: CHAIN, via: b}
  - {expect: deny, rule: frozen, to: c, via: b, labels: {b: {state: frozen}}}
  - {expect: allow, to: c, via: b, labels: {a: {state: frozen}}}
  - {expect: deny, rule: night, now: 2027-01-05T07:00:00+02:00}
  - {expect: deny, reason_code: DENY_RULE, capability: exact, facts: {n: 9007199254740993}}
  - {expect: allow, capability: exact, facts: {n: 9007199254740992}}
  - {expect: allow, capability: staff, user: {id: u, claims: {groups: [hr]}}}
  - {expect: deny, reason_code: CONDITION, capability: staff, user: u}
  - {expect: allow, capability: mine, user: 007}
  - {expect: approval, by: [audit, finance], capability: pay, facts: {amount: 500.01}}
`
	requireAll(t, true, rules, cases)
	requireAll(t, true, rules, "\ufeff# A comment\r\n"+strings.ReplaceAll(cases, "\n", "\r\n"))
	requireAll(t, true, rules, "- {originator: a, to: b, capability: plain, expect: allow}")
}

func TestEachPartOfAnExpectationCanFail(t *testing.T) {
	results := requireAll(t, false, rules, header+`  - {expect: approval, capability: pay, facts: {amount: 500}}
  - {expect: allow, capability: pay}
  - {expect: allow, rule: other}
  - {expect: deny, reason_code: CONDITION, to: c}
  - {expect: approval, by: [finance], capability: pay, facts: {amount: 501}}
`)
	assert.Equal(t, 3, results[0].Line)
	assert.Contains(t, results[0].Decided.Reason, "no approval, because `facts.amount > 500` is false")
	assert.Regexp(t, `facts.amount is missing \(.*policy.yaml:14\)$`, results[1].Decided.Reason)
}

func TestAFileThatWouldTestLessThanItSeemsToIsRefused(t *testing.T) {
	for _, text := range []string{"", "\ufeff\r\n", "# a comment\n", "[]", "cases:", "cases: []", "policy: p"} {
		_, err := run(t, rules, text)
		assert.ErrorContains(t, err, "has no cases", "%q", text)
	}
	for text, want := range map[string]string{
		`{}`:                                  "t.yaml:3: cases[0].expect: is missing",
		``:                                    "expect: is missing",
		`{expect: }`:                          "expect: is missing",
		`{expect: ""}`:                        "expect: is missing",
		`{expect: maybe}`:                     "must be one of allow, deny, approval",
		`{expect: allow, fact: {}}`:           `did you mean "facts"`,
		`{expect: deny, rule: }`:              "rule: is missing",
		`{expect: deny, reason_code: }`:       "must be one of CHAIN",
		`{expect: deny, reason_code: RATE}`:   "knows no budgets",
		`{expect: allow, reason_code: MODEL}`: "only for `expect: deny`",
		`{expect: allow, by: [finance]}`:      "only for `expect: approval`",
		`{expect: approval, by: []}`:          "names no group",
		`{expect: deny, to: }`:                "to: is missing",
		`{expect: deny, now: 01/02/2027}`:     "must be a date",
		`{expect: deny, labels: {team: x}}`:   "the labels of one app",
		`{expect: deny, facts: {n: 1,000}}`:   "could not be the facts",
		`{expect: deny, facts: {n: 010}}`:     "is not a number as JSON writes them",
		`{expect: deny, facts: {n: 500.00000000000000001}}`:          "holds exactly",
		`{expect: deny, user: {id: u, verified: false, claims: {}}}`: "only a verified user has claims",
	} {
		_, err := run(t, rules, header+"  - "+text)
		assert.ErrorContains(t, err, want, text)
	}
	_, err := run(t, rules, "defaults: {expect: allow}\ncases: [{originator: a, to: b, capability: plain}]")
	filetest.RequireProblems(t, err, "defaults.expect: is not a known key", "cases[0].expect: is missing")
	_, err = run(t, rules, rules)
	assert.ErrorContains(t, err, "is a policy")
}

func TestTheManualsExamplePasses(t *testing.T) {
	example := func(page, start string) string {
		text := filetest.Read(t, project.Path("docs/reference/"+page))
		return regexp.MustCompile("(?s)```yaml\n(" + start + ".*?)```").FindStringSubmatch(text)[1]
	}
	requireAll(t, true, example("conditions.md", "deny:"), example("policy-tools.md", "policy:"))
}

func FuzzLoad(f *testing.F) {
	f.Add(header + "  - {expect: approval, by: [x], via: c, facts: {n: 1.0}, user: {id: u, claims: {a: [1]}}}")
	f.Add("- {originator: a, to: b, capability: plain, labels: {a: {state: x}}, now: 2027-01-01, expect: allow}")
	p, err := policy.Load(filetest.Write(f, f.TempDir(), "policy.yaml", rules))
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, text string) {
		if file, err := policytest.Load(filetest.Write(t, t.TempDir(), "t.yaml", text)); err == nil {
			require.NotEmpty(t, file.Run(p))
		}
	})
}
