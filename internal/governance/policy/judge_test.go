package policy

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/condition"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/project"
)

// refund is a request by triage on a Monday.
func refund(facts protocol.Facts) *Request {
	return &Request{ContextTypes: []string{"refund"}, Input: condition.Input{
		Facts:      facts,
		Originator: condition.App{ID: "triage"},
		Sender:     condition.App{ID: "triage"},
		Delegate:   condition.App{ID: "refunds", Labels: map[string]string{"team": "payments"}},
		Capability: condition.Capability{ID: "refund", InputsSHA256: strings.Repeat("a", 64)},
		Depth:      1,
		Now:        time.Date(2027, 3, 1, 9, 0, 0, 0, time.UTC),
	}}
}

// inWords gives a verdict in a few words.
func inWords(v Verdict) string {
	switch {
	case v.ReasonCode != "":
		return fmt.Sprintf("%s %s", v.ReasonCode, v.RuleID)
	case v.Approval != nil:
		return fmt.Sprintf("%s asks %s for %s", v.RuleID, v.Approval.By, v.Approval.Expires)
	}
	return v.RuleID + " allows"
}

func TestTheManualsPolicy(t *testing.T) {
	page := filetest.Read(t, project.Path("docs/reference/conditions.md"))
	p := mustLoad(t, regexp.MustCompile("(?s)```yaml\n(deny:.*?)```").FindStringSubmatch(page)[1])
	for facts, want := range map[protocol.Facts]string{
		`{"amount":500}`:   "refunds allows",
		`{"amount":500.5}`: "refunds asks finance for 4h0m0s",
		`{"amount":10001}`: "CONDITION refunds",
		`{"amount":50001}`: "DENY_RULE too-large",
		`{"amount":"9"}`:   "CONDITION too-large",
		``:                 "CONDITION too-large",
	} {
		assert.Equal(t, want, inWords(p.Judge(refund(facts))), facts)
	}
	assert.Equal(t,
		"rule refunds of triage allows refund at refunds only when `facts.amount <= 10000`, and that is false",
		p.Judge(refund(`{"amount":10001}`)).Reason)
	assert.Equal(t, "rule too-large denies refund at refunds when `facts.amount > 50000`",
		p.Judge(refund(`{"amount":50001}`)).Reason)

	r := refund("")
	r.Capability.InputsSHA256 = ""
	assert.Equal(t, "the condition `facts.amount > 50000` of rule too-large cannot be evaluated: "+
		"facts.amount is missing; the sidecar of triage does not state facts, and must be upgraded", p.Judge(r).Reason)
	r = refund(`{"amount":1}`)
	r.Now = r.Now.AddDate(0, 0, -1)
	assert.Equal(t, "DENY_RULE no-weekend-payments", inWords(p.Judge(r)))
}

// withRules returns a policy in which each rule of triage matches a refund, and has the given further keys.
func withRules(keys ...string) string {
	text := "originators:\n- app_id: triage\n  may_delegate:\n"
	for _, more := range keys {
		text += "  - {to: refunds, capabilities: [refund], context_types: [refund], " + more + "}\n"
	}
	return text
}

func TestSeveralRulesThatMatch(t *testing.T) {
	for want, keys := range map[string][]string{
		"#2 allows":    {"when: facts.amount < 5", "when: facts.amount < 50", ""},
		"CONDITION #1": {"when: facts.amount < 5", "when: facts.amount < 6"},
		"CONDITION #2": {"", "when: facts.other < 5"},
		"CONDITION #3": {"", "", "approval: {when: facts.other > 5, by: [x]}"},
		"#1 allows":    {"", "when: facts.amount > 50, approval: {by: [x]}", "via: [b], when: facts.other < 5"},

		"#2 asks x or y for 24h0m0s":       {"", "approval: {by: [x, y]}", "approval: {by: [x, y]}"},
		"#1 asks x, and also y for 1h0m0s": {"approval: {by: [x]}", "approval: {by: [y], expires: 1h}"},
	} {
		assert.Equal(t, want, inWords(mustLoad(t, withRules(keys...)).Judge(refund(`{"amount":9}`))))
	}
}

func TestAnApproverMustSatisfyEveryRule(t *testing.T) {
	by := Approvers{{"finance", "audit"}, {"legal", "audit"}}
	assert.True(t, by.Admits([]string{"audit"}))
	assert.True(t, by.Admits([]string{"legal", "finance"}))
	assert.False(t, by.Admits([]string{"finance"}))
	assert.False(t, Approvers{}.Admits([]string{"finance"}))
	assert.Equal(t, []string{"audit", "finance", "legal"}, by.Groups())
}

func TestDenyIsMatchedByNameBeforeItsCondition(t *testing.T) {
	p := mustLoad(t,
		"deny: [{to: other, when: facts.x > 1}, {capabilities: [other], when: facts.x > 1}]\n"+withRules(""))
	verdict := p.Judge(refund(""))
	assert.Equal(t, "#1 allows", inWords(verdict))
	assert.False(t, verdict.ReadFacts)
	assert.Equal(t, "DENY_RULE deny#2", inWords(mustLoad(t, "deny: [{to: b}, {}]\n"+withRules("")).Judge(refund(""))))
}

func TestOnlyADenyWithoutAConditionHidesAnOffer(t *testing.T) {
	const all = `originators: [{app_id: a, may_delegate: [{to: "*", capabilities: ["*"], when: "false"}]}]`
	p := mustLoad(t, `deny: [{to: b}, {to: c, capabilities: [x]}, {to: d, when: "true"}]`+"\n"+all)
	filter := rules.NewPart(p.Part("a")).Filter(protocol.Chain{"a"})
	assert.False(t, filter.Reaches("b"))
	assert.False(t, filter.MayAsk("c", "x"))
	assert.True(t, filter.MayAsk("c", "y"))
	assert.True(t, filter.MayAsk("d", "x"))
	assert.NotEqual(t, mustLoad(t, all).PartDigest("a"), p.PartDigest("a"))
}

func TestABadConditionIsReportedAtItsPlace(t *testing.T) {
	// In each case the mistake is at the last $.
	for _, when := range []string{
		`depth == 1 && $`,
		`'sender.id == "é" && $'`,
		`"sender.id == \"a\" && $"`,
		`&anchor depth == $`,
		"depth == 1 &&\n      depth == $",
		"> # a comment\n      depth == 1 &&\n\n      depth == $",
		"|\n      depth == 1 &&\n        depth == $",
	} {
		text := "# the policy\ndeny:\n  - when: " + when + "\n"
		before := text[:strings.LastIndex(text, "$")]
		line := strings.Count(before, "\n") + 1
		column := len([]rune(before[strings.LastIndex(before, "\n"):]))
		for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
			_, err := load(t, saved)
			assert.ErrorContains(t, err, fmt.Sprintf("policy.yaml:%d:%d: deny[0].when: does not compile", line, column))
		}
	}
}

func TestMistakesInConditionsAndApprovals(t *testing.T) {
	for text, want := range map[string]string{
		"deny:\n- when:":                              "deny[0].when: is empty",
		"deny:\n- when: ! user.verified":              "starts with !",
		"deny:\n- when: facts.amount * 2":             "must be true or false",
		"deny:\n- when: [a]":                          "must be one value",
		"deny:\n- capabilities: []":                   "capabilities: is empty",
		"deny:\n- to:":                                "deny[0].to: is missing",
		"deny:\n-":                                    "deny[0]: is missing",
		"deny: [{id: a}, {id: a}]":                    "is already on line",
		withRules("approval: "):                       "approval.by: names no group",
		withRules("approval: {by: []}"):               "approval.by: names no group",
		withRules("approval: {by: [a], when: ''}"):    "approval.when: is empty",
		withRules("approval: {by: [a], expires: 8d}"): "must be at most 7d",
	} {
		_, err := load(t, text)
		var problems yamlfile.Problems
		require.ErrorAs(t, err, &problems, text)
		assert.Len(t, problems, 1, text)
		assert.ErrorContains(t, err, want, text)
	}
}

func BenchmarkJudge(b *testing.B) {
	hundred := func(format string) (items []string) {
		for i := range 100 {
			items = append(items, fmt.Sprintf(format, 1000+i))
		}
		return items
	}
	denies := func(when string) string {
		return "deny:\n" + strings.Join(hundred("- when: '"+when+"'\n"), "") + withRules("")
	}
	for name, text := range map[string]string{
		"no conditions": withRules(""),
		"100 rules":     withRules(hundred("when: facts.amount <= %d")...),
		"100 denies":    denies(`facts.amount > %d`),
		"100 denies, long": denies(`facts.order == "o-%d" || delegate.labels.?team.orValue("") == "x"` +
			` || now.getHours("Asia/Tokyo") in [0, 6]`),
		"100 denies, sums":  denies(`facts.amount * 1.2 > %d`),
		"100 denies, loops": denies(`facts.items.exists(i, i > %d)`),
	} {
		b.Run(name, func(b *testing.B) {
			p, r := mustLoad(b, text), refund(`{"amount":19.9,"items":[1,2,3],"order":"o-1"}`)
			require.Equal(b, "#1 allows", inWords(p.Judge(r)))
			b.ReportAllocs()
			for b.Loop() {
				p.Judge(r)
			}
		})
	}
}
