package iam

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/project"
	"imdp/internal/test/kit/seeded"
)

func init() { seeded.Checks(2000) }

const head = "account_id: 012345678901\nregion: eu-west-1\npolicies:\n"

func TestTheManualsExample(t *testing.T) {
	page := filetest.Read(t, project.Path("docs/guides/demo.md"))
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(page)[1]
	for _, text := range []string{example, "\ufeff" + strings.ReplaceAll(example, "\n", "\r\n")} {
		source, err := Parse("f", []byte(text))
		require.NoError(t, err)
		const mfa = `"Condition": {"Bool": {"aws:MultiFactorAuthPresent": "true"}}`
		assert.JSONEq(t,
			`{"name": "finance-analysts", "outcome": "clean", "document": {"Version": "2012-10-17", "Statement": [
			{"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::finance-reports/*"], `+mfa+`},
			{"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::finance-reports"], `+mfa+`},
			{"Effect": "Deny", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::finance-reports/payroll/*"]}]}}`,
			string(protocol.Marshal(Convert(source).Policies[0])))
	}
}

func TestWhatDoesNotCarryOver(t *testing.T) {
	const base = `{actions: [send], resource: "queue:q"}`
	for _, c := range []struct {
		allow, deny string
		outcome     Outcome
		kind        Kind
	}{
		{`{actions: [read], resource: "bucket:logs-*"}`, "", Gap, UnmappedResource},
		{`{actions: [read], resource: "bucket:logs/${aws:username}"}`, "", Gap, UnmappedResource},
		{`{actions: [read], resource: "table:a?"}`, "", Gap, UnmappedResource},
		{`{actions: [list], resource: "bucket:logs/one"}`, "", Gap, UnmappedAction},
		{`{actions: [raed], resource: "table:a"}`, "", Gap, UnmappedAction},
		{`{actions: [read], resource: "table:a", when: {mfa: false}}`, "", Gap, UnmappedCondition},
		{`{actions: [read], resource: "table:a", when: {source_ip: 10.0.0.0/8}}`, "", Gap, UnmappedCondition},
		{`{actions: [read], resource: "table:a", when: {before: 01/02/2027}}`, "", Gap, UnmappedCondition},
		{base, `{actions: [send], resource: "queue:q", when: {mfa: true}}`, Gap, ConditionalDeny},
		{base, `{actions: [send], resource: "qeue:q"}`, ManualReview, UnmappedDeny},
		{base, `{actions: [list], resource: "bucket:logs/a/*"}`, ManualReview, UnmappedDeny},
		{`{actions: ["*"], resource: "table:a"}`, "", ManualReview, WildcardAction},
		{strings.Repeat(base+",", 90), "", ManualReview, TooLarge},
	} {
		source, err := Parse("f", []byte(head+"- {name: p, allow: ["+base+", "+c.allow+"], deny: ["+c.deny+"]}"))
		require.NoError(t, err)
		got := Convert(source)
		assert.Equal(t, c.outcome, got.Policies[0].Outcome, c)
		assert.Equal(t, []Kind{c.kind}, got.Kinds(), c)
		assert.Equal(t, c.outcome == Gap, got.Policies[0].Document != nil, c)
	}
}

func TestBadFilesNameTheLineAndTheCause(t *testing.T) {
	const rule = `allow: [{actions: [read], resource: "table:a"`
	const policy = "- {name: a, " + rule + "}]}\n"
	const misspelt = "- {name: a, " + rule + "}], denny: []}"
	for want, text := range map[string]string{
		"3: policies: must list at least one item":      head,
		"1: account_id: must be the 12 digits":          strings.Replace(head, "0123", "123", 1) + policy,
		"4: policies[0].name: must be 1 to 128":         head + "- {name: a b, " + rule + "}]}",
		"4: policies[0].allow[0].when: is empty":        head + "- {name: a, " + rule + ", when: }]}",
		`5: policies[1].name: "a" is already on line 4`: head + policy + policy,
		"has 1001 items; the limit is 1000":             head + strings.Repeat("- {}\n", 1001),

		`4: policies[0].denny: is not a known key (did you mean "deny"?)`: head + misspelt,
	} {
		_, err := Parse("f", []byte(text))
		filetest.RequireProblems(t, err, want)
	}
}

// call is one API call, in the source's terms and in IAM's.
type call struct{ action, resource, iamAction, arn, prefix string }

func calls() (all []call) {
	const home = "eu-west-1:012345678901:"
	for _, name := range []string{"abc", "abc-d", "abcd"} {
		for _, key := range []string{"", "a", "a/", "a/b", "ab"} {
			resource := "bucket:" + name + "/" + key
			all = append(all,
				call{"read", resource, "s3:GetObject", "arn:aws:s3:::" + name + "/" + key, ""},
				call{"list", resource, "s3:ListBucket", "arn:aws:s3:::" + name, key})
		}
		table, function, secret := "table:"+name, "function:"+name, "secret:"+name
		tableARN := "arn:aws:dynamodb:" + home + "table/" + name
		secretARN := "arn:aws:secretsmanager:" + home + secret + "-dQ4xZp"
		all = append(all,
			call{"read", table, "dynamodb:Query", tableARN + "/index/i", ""},
			call{"write", table, "dynamodb:PutItem", tableARN, ""},
			call{"invoke", function, "lambda:InvokeFunction", "arn:aws:lambda:" + home + function + ":7", ""},
			call{"read", secret, "secretsmanager:GetSecretValue", secretARN, ""})
	}
	return all
}

// like matches a pattern as IAM does: * stands for any text, and ? for any one character.
func like(pattern, text string) bool {
	switch {
	case pattern == "":
		return text == ""
	case pattern[0] == '*':
		return like(pattern[1:], text) || text != "" && like(pattern, text[1:])
	}
	return text != "" && (pattern[0] == '?' || pattern[0] == text[0]) && like(pattern[1:], text[1:])
}

func sourceAllows(p Policy, c call, holds map[string]bool) bool {
	covers := func(r Rule) bool {
		for name := range r.When {
			if !holds[name] {
				return false
			}
		}
		return slices.Contains(r.Actions, c.action) &&
			(like(r.Resource, c.resource) || like(r.Resource+"/*", c.resource) && !strings.Contains(r.Resource, "/"))
	}
	return slices.ContainsFunc(p.Allow, covers) && !slices.ContainsFunc(p.Deny, covers)
}

func documentAllows(d *Document, c call, mfa bool) bool {
	applies := func(effect string) bool {
		return slices.ContainsFunc(d.Statement, func(s Statement) bool {
			return s.Effect == effect && slices.Contains(s.Action, c.iamAction) &&
				slices.ContainsFunc(s.Resource, func(arn string) bool { return like(arn, c.arn) }) &&
				(s.Condition.MFA.Present == "" || mfa) &&
				(s.Condition.Listing.Prefix == "" || like(s.Condition.Listing.Prefix, c.prefix))
		})
	}
	return applies("Allow") && !applies("Deny")
}

func TestADocumentNeverGrantsMore(t *testing.T) {
	rule := rapid.Custom(func(t *rapid.T) Rule {
		kind := rapid.SampledFrom([][]string{
			{"bucket", "read", "list"}, {"table", "read", "write"}, {"function", "invoke"}, {"secret", "read"},
		}).Draw(t, "kind")
		names := []string{"abc", "abc-d", "abc*", "abc-*", "*"}
		if kind[0] == "bucket" {
			names = []string{"abc", "abc/*", "abc/a", "abc/a*", "abc/a/*", "abc*"}
		}
		return Rule{
			Actions:  rapid.SliceOfN(rapid.SampledFrom(kind[1:]), 1, 2).Draw(t, "actions"),
			Resource: kind[0] + ":" + rapid.SampledFrom(names).Draw(t, "name"),
			When: rapid.SampledFrom([]map[string]string{nil, nil, {"mfa": "true"}, {"hours": "9-17"}}).
				Draw(t, "when"),
		}
	})
	all, granted := calls(), 0
	rapid.Check(t, func(t *rapid.T) {
		policy := Policy{
			Allow: rapid.SliceOfN(rule, 1, 4).Draw(t, "allow"),
			Deny:  rapid.SliceOfN(rule, 0, 2).Draw(t, "deny"),
		}
		holds := map[string]bool{"mfa": rapid.Bool().Draw(t, "mfa"), "hours": rapid.Bool().Draw(t, "hours")}
		got := convert(policy, "eu-west-1:012345678901")
		if got.Document == nil {
			return
		}
		for _, c := range all {
			source, document := sourceAllows(policy, c, holds), documentAllows(got.Document, c, holds["mfa"])
			if document && !source || got.Outcome == Clean && document != source {
				t.Fatalf("%+v: the source says %t and the %s document %t", c, source, got.Outcome, document)
			}
			if document {
				granted++
			}
		}
	})
	assert.Greater(t, granted, 1000)
}
