// Package iam is the work of the example analytics agent: it turns access policies
// into AWS IAM policy documents that never grant more than their source.
package iam

import (
	"regexp"
	"sync"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

// MaxFileSize bounds a file of access policies.
const MaxFileSize = 1 << 20

// These keep a result within a sidecar's default limits.max_body.
const (
	maxPolicies = 1000
	maxItems    = 100
)

// Source is a file of access policies, and the context type source_policies.
type Source struct {
	AccountID string   `json:"account_id"`
	Region    string   `json:"region"`
	Policies  []Policy `json:"policies"`
}

// Policy grants what its Allow rules name, less what its Deny rules name.
type Policy struct {
	Name  string `json:"name"`
	Allow []Rule `json:"allow"`
	Deny  []Rule `json:"deny,omitempty"`
}

// Rule covers some actions on one resource, written KIND:NAME, while all of When holds.
type Rule struct {
	Actions  []string          `json:"actions"`
	Resource string            `json:"resource"`
	When     map[string]string `json:"when,omitempty"`
}

// matcher compiles its pattern at the first use, so that commands other than the demo do not pay for it.
func matcher(pattern string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("^(?:" + pattern + ")$") })
	return func(text string) bool { return compiled().MatchString(text) }
}

var (
	isAccountID = matcher(`[0-9]{12}`)
	// The regions of China and GovCloud have ARNs of another partition.
	isRegion     = matcher(`(af|ap|ca|eu|il|me|mx|sa|us)-[a-z]+-[0-9]`)
	isPolicyName = matcher(`[\w+=,.@-]{1,128}`)
)

// Parse reads access policies from YAML or JSON. Its error gives each problem's line in the file of that name.
// A key that it does not know is an error, since it may be a restriction.
func Parse(name string, data []byte) (*Source, error) {
	file, err := yamlfile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	root := file.Root().Keys("account_id", "region", "policies")
	source := &Source{
		AccountID: matching(root.Get("account_id"), isAccountID, "the 12 digits of an AWS account"),
		Region:    matching(root.Get("region"), isRegion, "a commercial AWS region, such as eu-west-1"),
	}
	names := yamlfile.Distinct{}
	for _, v := range items(root.Get("policies"), 1, maxPolicies) {
		name := v.Keys("name", "allow", "deny").Get("name")
		policy := Policy{
			Name: matching(name, isPolicyName,
				"1 to 128 of A-Z a-z 0-9 _ + = , . @ -, as IAM demands of a policy's name"),
			Allow: rules(items(v.Get("allow"), 1, maxItems)),
			Deny:  rules(items(v.Get("deny"), 0, maxItems)),
		}
		names.Add(name, policy.Name)
		source.Policies = append(source.Policies, policy)
	}
	if err := file.Err(); err != nil {
		return nil, err
	}
	return source, nil
}

func rules(list []yamlfile.Value) (rules []Rule) {
	for _, v := range list {
		v.Keys("actions", "resource", "when")
		rule := Rule{
			Resource: v.Get("resource").Required("write KIND:NAME, such as bucket:reports").Label(),
			When:     map[string]string{},
		}
		for _, action := range items(v.Get("actions"), 1, maxItems) {
			rule.Actions = append(rule.Actions, action.Label())
		}
		when := v.Get("when")
		for name, value := range when.Members() {
			rule.When[name] = value.Label()
			if !protocol.ValidLabel(name) {
				value.Problem("must be named by %s", protocol.LabelRule)
			}
		}
		// An empty `when` may be the result of a bad edit. It is refused, so the rule does not become unconditional by
		// accident.
		if when.Written() && len(rule.When) == 0 {
			when.Problem("is empty; give a condition, or remove the key")
		}
		rules = append(rules, rule)
	}
	return rules
}

func matching(v yamlfile.Value, valid func(string) bool, want string) string {
	text := v.Required("give " + want).Text()
	if !valid(text) {
		v.Problem("must be %s", want)
	}
	return text
}

func items(v yamlfile.Value, least, most int) []yamlfile.Value {
	list := v.List()
	switch {
	case len(list) < least:
		v.Problem("must list at least one item")
	case len(list) > most:
		v.Problem("has %d items; the limit is %d", len(list), most)
		return nil
	}
	return list
}
