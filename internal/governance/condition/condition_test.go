package condition_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/condition"
	"imdp/internal/protocol"
)

func compile(t testing.TB, text string) *condition.Condition {
	t.Helper()
	c, fault := condition.Compile(text)
	require.Nil(t, fault, "%s: %v", text, fault)
	return c
}

func input(t testing.TB, factsJSON string) *condition.Input {
	t.Helper()
	facts, fault := protocol.ParseFacts(protocol.Raw(factsJSON))
	require.Nil(t, fault)
	return &condition.Input{
		Facts: facts,
		User: condition.User{
			ID: "u-1", Verified: true,
			Claims: protocol.Raw(`{"groups": ["finance"], "limit": "500", "roles": {"admin": 1}, "huge": 1e999}`),
		},
		Originator: condition.App{ID: "triage"},
		Sender:     condition.App{ID: "gone", Unlisted: true},
		Delegate:   condition.App{ID: "refunds", Labels: map[string]string{"team": "payments"}},
		Capability: condition.Capability{ID: "refund"},
		Depth:      2,
		// It is 23:30 on a Saturday in UTC.
		Now: time.Date(2027, 7, 3, 18, 30, 0, 0, time.FixedZone("", -5*3600)),
	}
}

// outcome returns "true", "false" or the error.
func outcome(c *condition.Condition, in *condition.Input) string {
	result, err := c.Eval(condition.NewEvaluation(in))
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(result)
}

func TestEvaluation(t *testing.T) {
	const (
		stringAndNumber = "a string is compared with a number"
		notAList        = "a list is needed, and the value is an object; use keys() if its keys are meant"
		notAKey         = "`in` finds a value of an object, and no such key; use has() or keys() if a key is meant"
		quotedNumber    = "a number in quotes is put in order; convert it with double()"
	)
	for _, c := range []struct{ text, x, want string }{
		{`facts.x > 500`, `500.01`, "true"},
		{`facts.x > 500.5`, `500`, "false"},
		{`facts.x > 500`, `"900"`, stringAndNumber},
		{`facts.x == 900`, `"900"`, stringAndNumber},
		{`facts.x != 900`, `"900"`, stringAndNumber},
		{`facts.x == 900`, `null`, "null is compared with a number"},
		{`facts.x == 900.0 && facts.x == 900u && depth == 2.0`, `9e2`, "true"},
		{`facts.x > 9007199254740992.0`, `9007199254740993`, "true"},
		{`facts.x == null`, `5`, "false"},
		{`facts.x != null && facts.x > 1`, `null`, "false"},
		{`facts.y > 1`, `1`, "facts.y is missing"},
		{`facts.x.id == 1`, `{}`, "facts.x.id is missing"},
		{`facts.?y.orValue(0) > 1 || has(facts.y) || "y" in facts`, `1`, "false"},
		{`facts.?x == optional.of(1)`, `"1"`, stringAndNumber},
		{`facts.?x.optMap(n, n * 2).orValue(0) == 3`, `1.5`, "true"},
		{`has(facts.x.id)`, `"id"`, "facts.x.id is missing"},
		{`facts.x[?0].hasValue()`, `{"0": 1}`, "a number is compared with a string"},
		{`{"a": 1}[?facts.x].hasValue()`, `1`, "a number is compared with a string"},
		{`{1: "a"}[facts.x] == "a"`, `1.0`, "true"},

		{`facts.x in [1, 2.5]`, `2.5`, "true"},
		{`facts.x in [1, 2]`, `"1"`, stringAndNumber},
		{`facts.x in {"a": 1}`, `1`, "a number is compared with a string"},
		{`"a" in facts.x`, `["b", 1]`, stringAndNumber},
		{`"a" in facts.x`, `[1, "a"]`, "true"},
		{`"a" in facts.x && !("b" in facts.x)`, `{"a": "a", "c": 1}`, "true"},
		{`"a" in facts.x`, `{"0": "a"}`, notAKey},
		{`1 in facts.x`, `{"1": 1}`, "a number is compared with a string"},
		{`"a" in facts.x`, `"a"`, "a list or an object is needed, and the value is a string"},
		{`"admin" in user.claims.roles && user.claims.roles.exists(r, r == "admin")`, `1`, "true"},
		{`facts.x.all(k, facts.x[k] < 5)`, `{"a": 1, "b": 9}`, "false"},
		{`"a" in facts.x.keys()`, `{"a": 1}`, "true"},
		{`"a" in facts.x.keys()`, `["a"]`, "keys() is applied to a list"},
		{`facts.x == [1, 2]`, `["1", 2]`, stringAndNumber},
		{`facts.x == {"a": [1]}`, `{"a": ["1"]}`, stringAndNumber},
		{`facts.x == {"a": [1]}`, `{"a": [1.0]}`, "true"},
		{`facts.x == {"a": 1}`, `{"b": 1}`, "false"},
		{`facts.x.exists(i, i == 9)`, `["9"]`, stringAndNumber},
		{`facts.x.exists(i, i == "a")`, `{"0": "a"}`, notAList},
		{`facts.x.all(i, i != 9)`, `[1, "9"]`, stringAndNumber},
		{`user.claims.groups.exists(g, facts.x.contains(g))`, `"to finance"`, "true"},
		{`"team" in (facts.x ? delegate.labels : originator.labels)`, `true`, "true"},
		{`facts.x.exists_one(i, i > 1)`, `[1, 2]`, "true"},
		{`size(facts.x.filter(i, i == 9)) > 0`, `["9"]`, stringAndNumber},
		{`facts.x.map(i, i.n * 2) == [2, 5]`, `[{"n": 1}, {"n": 2.5}]`, "true"},
		{`facts.x.all(i, i.sku.matches("^[a-z]+$") && i.sku in user.claims.groups)`, `[{"sku": "finance"}]`, "true"},

		{`facts.x > 1 && depth == 1`, `"9"`, "false"},
		{`facts.x > 1 && depth == 2`, `"9"`, stringAndNumber},
		{`facts.x > 1 || depth == 1`, `"9"`, stringAndNumber},

		{`facts.?y.orValue(false)`, `1`, "false"},
		{`facts.?x.orValue(false)`, `"false"`, "its result is not true or false"},
		{`type(facts.x) == double && type(facts.x) == int && type(facts.x) in [string, double]`, `900`, "true"},
		{`type(facts.x) == double && type(facts.x) != int`, `0.5`, "true"},
		{`type(facts.x) == double`, `"1"`, "false"},

		{`7 / 2 == 3 && size(facts.x) / 2 == 1 && (now.getMinutes() + depth) / -15 == -2`, `"abc"`, "true"},
		{`int(facts.x) / 100 == 5 && uint(facts.x) / 100u == 5u && facts.x % 100 / 20 == 2`, `550`, "true"},
		{`facts.x * 100 == 1999`, `19.99`, "true"},
		{`facts.x + 0.2 == 0.3`, `0.1`, "true"},
		{`facts.x / 100 > 5`, `550`, "true"},
		{`facts.x * facts.x > 0`, `9223372036854775807`, "true"},
		{`facts.x * facts.x > 0`, `1e308`, "a number is too large, or is not a number"},
		{`size(facts.x) * 1.5 - 1 == 2`, `[1, 2]`, "true"},
		{`1 / facts.x > 0`, `0`, "a number is divided by zero"},
		{`facts.x * 2 > 0`, `"1"`, "arithmetic is done on a string and a number"},
		{`facts.x + "b" == "ab"`, `"a"`, "true"},
		{`double(facts.x) != 1.0`, `"NaN"`, "a number is too large, or is not a number"},
		{`facts.x < "2027-02"`, `"2027-01"`, "true"},
		{`facts.x < "2027-02"`, `2027`, "a value has the wrong type"},
		{`facts.x > user.claims.limit`, `"1000"`, quotedNumber},
		{`facts.x[0] > facts.x[1]`, `[" 1e999", "a"]`, quotedNumber},
		{`facts.x[0] < facts.x[1]`, `["2027-01-31", "2027-02-01"]`, "true"},
		{`facts.x > false`, `true`, "true"},
		{`facts.x > facts.x`, `[1]`, "a list has no order"},
		{`facts.x > facts.x`, `null`, "null has no order"},

		{`user.verified && user.id == "u-1" && "finance" in user.claims.groups`, `1`, "true"},
		{`user.claims.huge > 1`, `1`, "a number is too large or has too many digits"},
		{`delegate.labels.?team.orValue("") == "payments" && !("team" in originator.labels)`, `1`, "true"},
		{`sender.labels.?team.orValue("") == "a"`, `1`, "the directory does not list gone, so its labels are not known"},
		{`capability.inputs_sha256 != "a"`, `1`, "the sender stated no inputs_sha256"},
		{`now.getHours() == 23 && now.getDayOfWeek() in [0, 6]`, `1`, "true"},
		{`now.getHours("Europe/Berlin") == 1 && now.getDayOfWeek("Europe/Berlin") == 0`, `1`, "true"},
		{`now.getHours("-05:00") == 18 && now.getHours(facts.x) == 8`, `"Asia/Tokyo"`, "true"},
		{`timestamp(facts.x) > now - duration("1h")`, `"2027-07-03T23:00:00Z"`, "true"},
	} {
		assert.Equal(t, c.want, outcome(compile(t, c.text), input(t, `{"x": `+c.x+`}`)), "%s with %s", c.text, c.x)
	}
}

func TestAnErrorNeverQuotesAFactOrAClaim(t *testing.T) {
	in := input(t, `{"x": "SECRET(", "n": 31337, "list": [1]}`)
	in.User.Claims = protocol.Raw(`{"x": "SECRET("}`)
	for _, text := range []string{
		`delegate.labels[facts.x] == ""`, `facts[user.claims.x] == 1`, `facts.list[facts.n] == 1`, `int(facts.x) == 1`,
		`timestamp(facts.x) > now`, `duration(facts.x) > duration("1s")`, `now.getHours(facts.x) == 1`,
		`"a".matches(facts.x)`, `facts.n.startsWith("a")`, `facts.list[facts.x] == 1`, `facts.x ? true : false`,
	} {
		_, err := compile(t, text).Eval(condition.NewEvaluation(in))
		require.Error(t, err, text)
		assert.NotRegexp(t, "SECRET|31337", err.Error(), text)
	}
}

func TestAnErasedUserIsNotTakenForNobody(t *testing.T) {
	in := &condition.Input{User: condition.User{Erased: true}}
	for _, text := range []string{`user.id == "u-1"`, `has(user.claims.blocked)`} {
		assert.Equal(t, "the user has been erased", outcome(compile(t, text), in))
	}
}

func TestRefusedConditions(t *testing.T) {
	for _, c := range []struct {
		text    string
		offset  int
		message string
	}{
		{`facts.amount > > 5`, 15, "does not compile: Syntax error"},
		{"depth == 1 &&\n  usr.id == 'é'", 19, "(did you mean 'user.id'?) is not a function or a whole variable"},
		{`user.name == "a"`, 0, "'user' is not a function or a whole variable"},
		{`facts.amount + 1`, 0, "must be true or false"},
		{`facts.urgent`, 0, "as in `== true`"},
		{`depth`, 0, "must be true or false, and is a number"},
		{`"é" != "" && sender.id == 5`, 23, "compares a string with a number"},
		{`depth in ["1"]`, 6, "compares a number with a string"},
		{`facts.?x == 1`, 9, "compares an optional value with a number"},
		{`"a" in sender.id`, 4, "needs a list or an object after `in`, and has a string"},
		{`facts.?x.hasValue(1)`, 17, "no matching overload for 'hasValue'"},
		{`now.getHours("Europe/Atlantis") > 1`, 13, "unknown time zone"},
		{`now.getHours("Local") > 1`, 13, "unknown time zone"},
		{`now.getHours("UTC+02:00") > 1`, 13, "unknown time zone"},
		{`facts.x.matches("(")`, 16, "invalid matches argument"},
		{`facts.x.exists(user, user.id == 1)`, 5, "hides user"},
		{`facts.x.all(a, facts.x.all(b, a != b))`, 0, "is too costly"},
		{strings.Repeat(`[1,2,3,4,5,6,7,8,9,10].all(a, `, 6) + `true))))))`, 0, "is too costly"},
		{strings.Repeat(`[1,2,3,4,5,6,7,8,9,10].all(a, `, 5) + `true)))))`, 0, "is too costly"},
	} {
		_, fault := condition.Compile(c.text)
		if assert.NotNil(t, fault, c.text) {
			assert.Contains(t, fault.Message, c.message, c.text)
			assert.Equal(t, c.offset, fault.Offset, c.text)
		}
	}
}

func TestTheConditionsOfARequestShareOneLimitOfCost(t *testing.T) {
	in := input(t, `{"x": [`+strings.Repeat("1,", 2000)+`1]}`)
	loop := compile(t, `facts.x.all(i, i < 2)`)
	e := condition.NewEvaluation(in)
	var err error
	runs := 0
	for ; err == nil && runs < 100; runs++ {
		_, err = loop.Eval(e)
	}
	assert.ErrorContains(t, err, "too costly")
	assert.Greater(t, runs, 5)
	assert.Equal(t, "true", outcome(loop, in), "the next request starts at zero")
	assert.Contains(t, outcome(compile(t, `facts.x.all(i, i in facts.x)`), in), "too costly")
}

func TestFactsListsWhatAConditionNames(t *testing.T) {
	c := compile(t,
		`facts.a.b > 1 && facts["c"] == 1 && facts.?d.hasValue() && has(facts.e) && facts.e == user.claims.f`)
	assert.Equal(t, []condition.Fact{
		{Name: "a"}, {Name: "c"}, {Name: "d", Optional: true}, {Name: "e", Optional: true},
	}, c.Facts())
	assert.False(t, c.ReadsLabels())
	assert.True(t, compile(t, `size(sender.labels) > 0`).ReadsLabels())
}

func TestReadFactsIsTrueOnlyIfTheFactsWereReached(t *testing.T) {
	for text, want := range map[string]bool{
		`capability.id == "other" && facts.x > 1`: false,
		`has(facts.y)`:                   true,
		`capability.inputs_sha256 == ""`: true,
	} {
		e := condition.NewEvaluation(input(t, `{}`))
		_, _ = compile(t, text).Eval(e)
		assert.Equal(t, want, e.ReadFacts(), text)
	}
}

func FuzzCondition(f *testing.F) {
	f.Add(`facts.x.exists(i, i.a == 1) || now.getHours("UTC") / 2 > 1`, `{"x": [{"a": 1.5}]}`)
	f.Add(`{"a": facts.x}.?a.orValue(1) in [1, null]`, `{"x": null}`)
	f.Fuzz(func(t *testing.T, text, factsJSON string) {
		c, fault := condition.Compile(text)
		if facts, bad := protocol.ParseFacts(protocol.Raw(factsJSON)); fault == nil && bad == nil {
			assert.True(t, protocol.ValidLabel(c.String()))
			assert.NotContains(t, outcome(c, &condition.Input{Facts: facts}), "\n")
		}
	})
}
