package check

import (
	"fmt"
	"slices"
	"strings"

	"imdp/internal/capability/manifest"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
)

// checkPolicy finds rules that name an unknown app, or that can never allow the work that they name.
func (r *Report) checkPolicy(g *governanceFile, sidecars map[string]*sidecarFile) {
	var apps []string
	for _, app := range g.Apps {
		apps = append(apps, app.AppID)
	}
	offered := offeredByAny(apps, sidecars)
	checkListed := func(at yamlfile.Value) {
		if name := at.Text(); name != policy.Any && g.apps[name].App == nil {
			r.problem(at, "%s is not under `apps` in %s%s; add it there, or correct the name",
				name, g.path, yamlfile.Suggest(name, apps))
		}
	}
	for _, deny := range g.policyRoot.Get("deny").List() {
		if to := deny.Get("to"); to.Written() {
			checkListed(to)
		}
		r.checkOffered(deny, offered)
	}
	for i, entry := range g.policyRoot.Get("originators").List() {
		o := g.rules.Originators()[i]
		checkListed(entry.Get("app_id"))
		for j, at := range entry.Get("may_delegate").List() {
			rule := &o.Rules[j]
			checkListed(at.Get("to"))
			for _, via := range at.Get("via").List() {
				checkListed(via)
			}
			if rule.To == policy.Any {
				r.checkWildcard(g.rules, o, rule, at, sidecars)
				r.checkOffered(at, offered)
			} else if delegate, ok := sidecars[rule.To]; ok {
				r.checkSenders(o, rule, at, delegate, sidecars)
				if delegate.offers != nil {
					r.checkRule(g.rules, o, rule, at, delegate.offers)
				}
			}
		}
	}
}

// obstacle says why s cannot send work to the delegate, or returns "" if it can. Whether the keys that they have for
// each other are the right ones is checked elsewhere.
func (s *sidecarFile) obstacle(delegate *sidecarFile) string {
	switch {
	case s.peers[delegate.AppID] != nil:
		return ""
	case !s.inDirectory || !delegate.inDirectory:
		return fmt.Sprintf("%s and %s have no key in common; give each an `identity` whose public key governance "+
			"lists, or list each under the other's `peers`", s.AppID, delegate.AppID)
	case delegate.plaintext && !s.AllowPlaintext:
		return s.refusesURLOf(delegate)
	case s.plaintext && !delegate.AllowPlaintext && delegate.peers[s.AppID] == nil:
		return delegate.refusesURLOf(s)
	}
	return ""
}

func (s *sidecarFile) refusesURLOf(other *sidecarFile) string {
	return fmt.Sprintf("%s will not send plain text to %s at %s; use https://, or set `allow_plaintext: true` in %s",
		s.AppID, other.AppID, other.PublicURL, s.path)
}

// checkSenders finds a rule whose sender cannot reach its delegate.
func (r *Report) checkSenders(
	o *policy.Originator, rule *policy.Rule, at yamlfile.Value, delegate *sidecarFile, sidecars map[string]*sidecarFile,
) {
	for _, name := range rule.Via {
		if sender, ok := sidecars[name]; ok && sender != delegate && sender.obstacle(delegate) != "" {
			r.problem(at.Get("via"), "%s", sender.obstacle(delegate))
		}
	}
	originator, ok := sidecars[o.AppID]
	if !ok || rule.Via != nil || originator == delegate || originator.obstacle(delegate) == "" {
		return
	}
	// A rule without `via` also covers sub-delegations, so it is of use if another delegate can send the work on.
	leadsThere := func(other policy.Rule) bool {
		first, known := sidecars[other.To]
		return other.Via == nil && first != delegate && (!known || first.obstacle(delegate) == "")
	}
	if !slices.ContainsFunc(o.Rules, leadsThere) {
		r.problem(at.Get("to"), "%s", originator.obstacle(delegate))
	}
}

// offeredByAny returns the sorted ids of the apps' capabilities, or nil unless all their manifests are here.
func offeredByAny(apps []string, sidecars map[string]*sidecarFile) []string {
	var ids []string
	for _, name := range apps {
		s, ok := sidecars[name]
		if !ok || s.offers == nil {
			return nil
		}
		for _, c := range s.offers.Capabilities {
			ids = append(ids, c.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// checkOffered warns of a capability, in a `deny` or in a rule with `to: "*"`, that no app offers.
func (r *Report) checkOffered(rule yamlfile.Value, offered []string) {
	for _, at := range rule.Get("capabilities").List() {
		name := at.Text()
		if _, found := slices.BinarySearch(offered, name); !found && name != policy.Any && len(offered) > 0 {
			r.warn(at, "no app offers %s%s; correct the name, or remove it", name, yamlfile.Suggest(name, offered))
		}
	}
}

// checkWildcard warns of the first app for which a rule with `to: "*"` cannot work, though the app offers a capability
// that the rule names. It is no error, since the rule may be meant for the other apps.
func (r *Report) checkWildcard(
	p *policy.Policy, o *policy.Originator, rule *policy.Rule, at yamlfile.Value, sidecars map[string]*sidecarFile,
) {
	originator, found := sidecars[o.AppID], &Report{}
	for _, delegate := range r.sidecars {
		if delegate == originator || delegate.offers == nil {
			continue
		}
		for _, name := range rule.Capabilities {
			c := delegate.offers.Find(name)
			if c == nil {
				continue
			}
			found.checkTerms(p, o, rule, at, c)
			if originator != nil && rule.Via == nil && originator.obstacle(delegate) != "" {
				found.problem(at.Get("to"), "%s", originator.obstacle(delegate))
			}
		}
		for _, problem := range found.Problems {
			problem.Message = "at " + delegate.AppID + ": " + problem.Message
			r.Warnings = append(r.Warnings, problem)
		}
		if len(found.Problems) > 0 {
			return
		}
	}
}

func (r *Report) checkRule(
	p *policy.Policy, o *policy.Originator, rule *policy.Rule, at yamlfile.Value, offers *manifest.Manifest,
) {
	var offered, declared []string
	for _, c := range offers.Capabilities {
		offered = append(offered, c.ID)
		if rules.Covers(rule.Capabilities, c.ID) {
			for _, input := range c.Inputs {
				declared = append(declared, input.ContextType)
			}
			// Any agent may ask a question.
			declared = append(declared, protocol.AnswerType)
		}
	}
	allOffered := true
	for _, name := range at.Get("capabilities").List() {
		if c := offers.Find(name.Text()); c != nil {
			r.checkTerms(p, o, rule, at, c)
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

// lackingTypes lists the context types that a capability requires and a rule does not allow.
func lackingTypes(rule *policy.Rule, c *manifest.Capability) (lacking []string) {
	for _, input := range c.Inputs {
		if input.Required && !rules.Covers(rule.ContextTypes, input.ContextType) {
			lacking = append(lacking, input.ContextType)
		}
	}
	return lacking
}

func (r *Report) checkTerms(
	p *policy.Policy, o *policy.Originator, rule *policy.Rule, at yamlfile.Value, c *manifest.Capability,
) {
	for _, contextType := range lackingTypes(rule, c) {
		r.problem(at.Get("context_types"), "lacks %s, which %s requires; add it", contextType, c.ID)
	}
	if c.ConsentTier > o.ConsentTier {
		r.problem(at, "%s needs consent tier %d and %s has %d; raise its consent_tier, or remove the rule",
			c.ID, c.ConsentTier, o.AppID, o.ConsentTier)
	}
	if _, ok := o.AllowedModels(c.Models); !ok {
		r.problem(at, "%s needs one of the models %s; add one to the `models` of %s",
			c.ID, strings.Join(c.Models, ", "), o.AppID)
	}
	r.checkReservation(p, o, at, c)
}
