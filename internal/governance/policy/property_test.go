package policy

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

// value is a JSON value, with a model of what an author who expects one type would make of it.
type value struct {
	json string
	// kind is null, bool, number, string, list or object.
	kind   string
	number float64
	text   string
	// items holds a list's items, or the value of an object's key "a".
	items []value
}

func randomValue(random *rand.Rand, depth int) value {
	switch n := random.IntN(5 + 3*min(depth, 1)); n {
	case 0:
		return value{json: "null", kind: "null"}
	case 1:
		return value{json: fmt.Sprint(random.IntN(2) == 0), kind: "bool"}
	case 2, 3:
		number := []float64{0, -900, 1, 499.5, 500, 500.25, 900, 900, 1e15}[random.IntN(9)]
		spelling := []string{"%.2f", "%e", "%g", "%E"}[random.IntN(4)]
		return value{json: fmt.Sprintf(spelling, number), kind: "number", number: number}
	case 4:
		text := []string{"", "900", "1", "bad", "bad", "good", "true", "null", "a"}[random.IntN(9)]
		return value{json: `"` + text + `"`, kind: "string", text: text}
	case 5:
		if random.IntN(4) == 0 {
			return value{json: []string{`{}`, `{"0": 900}`, `{"good": "bad"}`}[random.IntN(3)], kind: "object"}
		}
		item := randomValue(random, depth-1)
		return value{json: `{"a": ` + item.json + `}`, kind: "object", items: []value{item}}
	}
	v := value{kind: "list"}
	var texts []string
	for range random.IntN(3) {
		item := randomValue(random, depth-1)
		v.items = append(v.items, item)
		texts = append(texts, item.json)
	}
	v.json = "[" + strings.Join(texts, ", ") + "]"
	return v
}

// harmless says which values a condition is really false for. A value of another type is never among them.
type harmless func(value) bool

func numberThat(test func(float64) bool) harmless {
	return func(v value) bool { return v.kind == "number" && test(v.number) }
}

func stringThat(test func(string) bool) harmless {
	return func(v value) bool { return v.kind == "string" && test(v.text) }
}

func listOf(each harmless) harmless {
	return func(v value) bool {
		for _, item := range v.items {
			if !each(item) {
				return false
			}
		}
		return v.kind == "list"
	}
}

func TestNoValueGetsPastADenyOrAnApprovalByFailingToCompare(t *testing.T) {
	small := numberThat(func(n float64) bool { return n <= 500 })
	not900 := numberThat(func(n float64) bool { return n != 900 })
	is900 := numberThat(func(n float64) bool { return n == 900 })
	notBad := stringThat(func(s string) bool { return s != "bad" })
	isFalse := func(v value) bool { return v.json == "false" }
	// `in` looks at the keys of an object, but one that holds the word as a value does not pass either.
	lacksBad := func(v value) bool {
		holdsBad := strings.HasSuffix(v.json, `: "bad"}`)
		return v.kind == "object" && !holdsBad || listOf(notBad)(v)
	}
	one := func(kind string, inner harmless, otherwise bool) harmless {
		return func(v value) bool {
			return v.kind == kind && (len(v.items) == 1 && inner(v.items[0]) || len(v.items) != 1 && otherwise)
		}
	}
	cases := []struct {
		harmless harmless
		when     []string
	}{
		{small, []string{
			`facts.x > 500`, `!(facts.x <= 500.0)`, `facts.x / 100 > 5`, `-facts.x < -500`, `facts.x + 0.5 > 500.5`,
			`has(facts.x) && facts.x > 500`, `facts.?x.orValue(0) > 500`, `facts.x > 500 || depth > 1`,
			`(facts.x > 500 ? 1 : 0) == 1`,
		}},
		{not900, []string{
			`facts.x == 900`, `900.0 == facts.x`, `!(facts.x != 900)`, `facts.x in [900, 901]`, `facts.x in {900: 1}`,
			`[facts.x] == [900]`, `{"a": facts.x} == {"a": 900}`, `facts.?x == optional.of(900)`,
			`[900].exists(n, n == facts.x)`, `{900: 1}[?facts.x].hasValue()`,
		}},
		{is900, []string{`facts.x != 900`, `!(facts.x in [900])`}},
		{notBad, []string{
			`facts.x == "bad"`, `facts.x in ["bad"]`, `facts.x.startsWith("ba")`, `facts.x.endsWith("ad")`,
			`facts.x.contains("bad")`, `facts.x.matches("^b.d$")`, `facts.x + "!" == "bad!"`,
			`facts.x >= "b" && facts.x < "c"`, `facts.x in {"bad": 1}`,
		}},
		{isFalse, []string{`facts.x == true`, `facts.x && true`, `!(!facts.x)`, `facts.x ? true : false`}},
		{lacksBad, []string{`"bad" in facts.x`}},
		{listOf(notBad), []string{`facts.x.exists(i, i == "bad")`, `!facts.x.all(i, i != "bad")`}},
		{listOf(not900), []string{
			`900 in facts.x`, `size(facts.x.filter(i, i == 900)) > 0`, `900 in facts.x.map(i, i)`,
		}},
		{one("list", not900, true), []string{`facts.x == [900]`}},
		{one("object", small, false), []string{`facts.x.a > 500`, `facts.x["a"] > 500`}},
		{one("object", small, true), []string{`facts.x.?a.orValue(0) > 500`, `has(facts.x.a) && facts.x.a > 500`}},
	}
	random := rand.New(rand.NewPCG(14, 1))
	values := map[protocol.Facts]value{}
	for range 3000 {
		v := randomValue(random, 2)
		facts, fault := protocol.ParseFacts(protocol.Raw(`{"x": ` + v.json + `}`))
		require.Nil(t, fault)
		values[facts] = v
	}
	for _, c := range cases {
		for _, when := range c.when {
			denying := mustLoad(t, "deny: [{when: '"+when+"'}]\n"+withRules(""))
			asking := mustLoad(t, withRules("", "approval: {by: [finance], when: '"+when+"'}"))
			passed := 0
			for facts, v := range values {
				for _, p := range []*Policy{denying, asking} {
					verdict := p.Judge(refund(facts))
					passes := verdict.ReasonCode == "" && verdict.Approval == nil
					if passes != c.harmless(v) {
						require.Failf(t, "wrong verdict", "%s with %s: %s %s", when, facts, inWords(verdict),
							verdict.Reason)
					}
					if passes {
						passed++
					}
				}
			}
			assert.Positive(t, passed, when)
		}
	}
}
