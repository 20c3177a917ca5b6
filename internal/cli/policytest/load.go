// Package policytest reads a file of requests with the decisions that a policy should give them, and compares. It
// judges with the governance server's own evaluator, and needs no server.
package policytest

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"imdp/internal/governance/condition"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

const defaultPolicy = "policy.yaml"

var (
	// defaultNow is noon on a Monday. It is fixed, so that a test gives the same result on any day.
	defaultNow = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
	// defaultInputs stands for the digest that every sidecar states. It equals none that a policy pins.
	defaultInputs = strings.Repeat("0", 64)

	requestKeys = []string{
		"originator", "via", "to", "capability", "context_types", "consent_tier", "models",
		"facts", "inputs_sha256", "user", "labels", "now",
	}
	caseKeys = append([]string{"name", "expect", "reason_code", "rule", "by"}, requestKeys...)
)

// File is a loaded test file.
type File struct {
	// Policy is the path of the policy that the file is for.
	Policy string
	cases  []testCase
}

type testCase struct {
	name    string
	at      yamlfile.Value
	request policy.Request
	expect  Expectation
}

// Is reports whether a YAML file is a test file.
func Is(root yamlfile.Value) bool {
	hasExpectation := func(item yamlfile.Value) bool { return item.Get("expect").Written() }
	return root.Get("cases").Written() || root.IsList() && slices.ContainsFunc(root.List(), hasExpectation)
}

// Load reads a test file, which is a list of cases or a mapping with `cases`. Its error is yamlfile.Problems.
func Load(path string) (*File, error) {
	file, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	root := file.Root()
	list := root
	if root.IsMapping() {
		if !Is(root) && root.Get("originators").Written() {
			return nil, yamlfile.Problems{root.Describe("is a policy; give the file that has its test cases")}
		}
		list = root.Keys("policy", "defaults", "cases").Get("cases")
	}
	f := &File{Policy: root.Shown(cmp.Or(root.Get("policy").Path(), root.Abs(defaultPolicy)))}
	defaults := root.Get("defaults").Keys(requestKeys...)
	for _, v := range list.List() {
		v.Keys(caseKeys...)
		f.cases = append(f.cases, testCase{
			name: v.Get("name").Text(), at: v, request: readRequest(v, defaults), expect: readExpectation(v),
		})
	}
	if len(f.cases) == 0 {
		list.Problem("has no cases, so it tests nothing; add one, such as " +
			"`- {originator: a, to: b, capability: echo, expect: allow}`")
	}
	if err := file.Err(); err != nil {
		return nil, err
	}
	return f, nil
}

func readRequest(v, defaults yamlfile.Value) policy.Request {
	get := func(key string) yamlfile.Value {
		if own := v.Get(key); own.Written() || !defaults.Get(key).Written() {
			return own
		}
		return defaults.Get(key)
	}
	labels := readLabels(get("labels"))
	app := func(at yamlfile.Value) condition.App {
		id := at.Name()
		return condition.App{ID: id, Labels: labels[id]}
	}
	r := policy.Request{
		Input: condition.Input{
			Facts:      readFacts(get("facts")),
			User:       readUser(get("user")),
			Originator: app(get("originator")),
			Delegate:   app(get("to")),
			Capability: condition.Capability{
				ID:           get("capability").Name(),
				InputsSHA256: cmp.Or(get("inputs_sha256").Text(), defaultInputs),
			},
			Depth: 1,
			Now:   readTime(get("now")),
		},
		ContextTypes: get("context_types").Strings(yamlfile.Value.Name),
		ConsentTier:  get("consent_tier").Int(0, 0, 1<<31-1),
		Models:       get("models").Strings(yamlfile.Value.Label),
	}
	r.Sender = r.Originator
	if via := get("via"); via.IsSet() {
		r.Sender = app(via)
		r.Depth = 2
	}
	return r
}

func readLabels(v yamlfile.Value) map[string]map[string]string {
	all := map[string]map[string]string{}
	for appID, own := range v.Members() {
		if own.IsSet() && !own.IsMapping() {
			own.Problem("must be the labels of one app, as in `labels: {refunds: {team: payments}}`")
		}
		all[appID] = map[string]string{}
		for name, value := range own.Members() {
			all[appID][name] = value.Label()
		}
	}
	return all
}

func readFacts(v yamlfile.Value) protocol.Facts {
	facts, fault := protocol.ParseFacts(v.JSON())
	if fault != nil {
		v.Problem("could not be the facts of a request: %s", fault.Message)
	}
	return facts
}

// readUser reads a user's id alone, or a mapping with the fields that conditions see.
func readUser(v yamlfile.Value) condition.User {
	if !v.IsSet() {
		return condition.User{}
	}
	if !v.IsMapping() {
		return condition.User{ID: v.Label()}
	}
	claims, verified := v.Keys("id", "verified", "claims").Get("claims"), v.Get("verified")
	user := condition.User{ID: v.Get("id").Label(), Verified: verified.Bool(claims.IsSet()), Claims: claims.JSON()}
	if claims.IsSet() && !claims.IsMapping() {
		claims.Problem("must be a mapping, as in {groups: [support]}")
	}
	if claims.IsSet() && !user.Verified {
		verified.Problem("is false, and only a verified user has claims; remove `verified` or `claims`")
	}
	return user
}

func readTime(v yamlfile.Value) time.Time {
	if !v.IsSet() {
		return defaultNow
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02 15:04:05Z07:00", time.DateOnly} {
		if t, err := time.Parse(layout, v.Text()); err == nil {
			return t
		}
	}
	v.Problem("must be a date in UTC (2027-01-31), or a time with its zone (2027-01-31T09:00:00Z)")
	return defaultNow
}
