package check

import (
	"slices"
	"strings"

	"imdp/internal/capability/manifest"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/yamlfile"
)

// checkPolicy finds rules that name an unknown app, or that can never allow the work that they name.
func (r *Report) checkPolicy(g *governanceFile, sidecars map[string]*sidecarFile) {
	var apps []string
	for _, app := range g.Apps {
		apps = append(apps, app.AppID)
	}
	known := func(at yamlfile.Value) {
		if name := at.Text(); name != policy.Any && !slices.Contains(apps, name) {
			r.problem(at, "%s is not under `apps` in %s%s; add it there, or correct the name",
				name, g.path, yamlfile.Suggest(name, apps))
		}
	}
	for i, entry := range g.policyRoot.Get("originators").List() {
		o := g.rules.Originators()[i]
		known(entry.Get("app_id"))
		for j, at := range entry.Get("may_delegate").List() {
			rule := &o.Rules[j]
			known(at.Get("to"))
			for _, via := range at.Get("via").List() {
				known(via)
			}
			delegate, ok := sidecars[rule.To]
			if !ok {
				continue
			}
			for _, name := range rule.Via {
				if sender, ok := sidecars[name]; ok && sender.peer(rule.To) == nil {
					r.problem(at.Get("via"), "%s does not list %s under `peers`; add it there", sender.path, rule.To)
				}
			}
			if delegate.offers != nil {
				r.checkRule(o, rule, at, delegate.offers)
			}
		}
	}
}

func (r *Report) checkRule(o *policy.Originator, rule *policy.Rule, at yamlfile.Value, offers *manifest.Manifest) {
	var offered, declared []string
	for _, c := range offers.Capabilities {
		offered = append(offered, c.ID)
		if slices.Contains(rule.Capabilities, c.ID) || slices.Contains(rule.Capabilities, policy.Any) {
			for _, input := range c.Inputs {
				declared = append(declared, input.ContextType)
			}
		}
	}
	allOffered := true
	for _, name := range at.Get("capabilities").List() {
		if c := offers.Find(name.Text()); c != nil {
			r.checkTerms(o, rule, at, c)
		} else if name.Text() != policy.Any {
			allOffered = false
			r.problem(name, "%s offers no capability %s%s; correct the name, or add it to that app's manifest",
				rule.To, name.Text(), yamlfile.Suggest(name.Text(), offered))
		}
	}
	for _, name := range at.Get("context_types").List() {
		if allOffered && name.Text() != policy.Any && !slices.Contains(declared, name.Text()) {
			r.problem(name, "no capability of this rule takes %s%s; correct the name, or remove it",
				name.Text(), yamlfile.Suggest(name.Text(), declared))
		}
	}
}

func (r *Report) checkTerms(o *policy.Originator, rule *policy.Rule, at yamlfile.Value, c *manifest.Capability) {
	for _, input := range c.Inputs {
		if input.Required && !slices.Contains(rule.ContextTypes, input.ContextType) &&
			!slices.Contains(rule.ContextTypes, policy.Any) {
			r.problem(at.Get("context_types"), "lacks %s, which %s requires; add it", input.ContextType, c.ID)
		}
	}
	if c.ConsentTier > o.ConsentTier {
		r.problem(at, "%s needs consent tier %d and %s has %d; raise its consent_tier, or remove the rule",
			c.ID, c.ConsentTier, o.AppID, o.ConsentTier)
	}
	if _, ok := o.AllowedModels(c.Models); !ok {
		r.problem(at, "%s needs one of the models %s; add one to the `models` of %s",
			c.ID, strings.Join(c.Models, ", "), o.AppID)
	}
	if o.Budget == nil {
		return
	}
	reserved := *o.Budget.DefaultMaxTokens
	if c.MaxTokens != nil {
		reserved = *c.MaxTokens
	}
	if reserved > o.Budget.Tokens {
		r.problem(at, "%s reserves %d tokens, more than the whole budget of %s; raise budget.tokens",
			c.ID, reserved, o.AppID)
	}
}
