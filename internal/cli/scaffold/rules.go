package scaffold

import (
	"fmt"
	"slices"
	"strings"

	"imdp/internal/governance/policy"
	"imdp/internal/platform/yamlfile"
)

const starterCapability = "echo"

// addRules lets the new apps use everyone's starter capability, and the old apps use theirs. The new apps are those
// from index old on. An old app that has no entry in the policy does not get one.
func (f *folder) addRules(old int) {
	root := f.policy.Root()
	entries := byKey(root.Get("originators"), "app_id")
	var items strings.Builder
	for i, a := range f.apps {
		entry, listed := entries[a.id]
		switch {
		case listed:
			f.policy.edit.Append(entry, "may_delegate", missingRules(entry, a, f.apps[old:]))
		case i >= old:
			items.WriteString(originatorItem(a.id))
		}
	}
	f.policy.edit.Append(root, "originators", items.String())
}

// missingRules returns a rule for each added app whose starter capability an originator's entry does not allow yet.
func missingRules(entry yamlfile.Value, from *app, added []*app) string {
	if slices.ContainsFunc(entry.Get("may_delegate").List(), allowsEveryStarter) {
		return ""
	}
	rules := byKey(entry.Get("may_delegate"), "id")
	var items strings.Builder
	for _, to := range added {
		if id := starterCapability + "-" + to.id; to != from && !rules[id].Written() {
			items.WriteString(ruleItem(id, to.id))
		}
	}
	return items.String()
}

func allowsEveryStarter(rule yamlfile.Value) bool {
	capabilities := rule.Get("capabilities").Strings(yamlfile.Value.Text)
	return rule.Get("to").Text() == policy.Any && !rule.Get("via").IsSet() &&
		(slices.Contains(capabilities, starterCapability) || slices.Contains(capabilities, policy.Any))
}

func ruleItem(id, to string) string {
	return fmt.Sprintf("- {id: %s, to: %s, capabilities: [%s], context_types: [message]}\n",
		id, yamlfile.Quote(to), starterCapability)
}

func originatorItem(id string) string {
	return fmt.Sprintf(`- app_id: %s
  consent_tier: 0
  models: []
  budget: {tokens: 50000000, per: 24h, default_max_tokens: 500000}
  rate: {delegations: 600, per: 1m}
  may_delegate:
    %s`, yamlfile.Quote(id), ruleItem(starterCapability, policy.Any))
}
