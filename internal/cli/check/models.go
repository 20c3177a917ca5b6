package check

import (
	"cmp"
	"fmt"
	"slices"

	"imdp/internal/capability/manifest"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/config"
	"imdp/internal/protocol/rules"
	"imdp/internal/sidecar/backend/command"
)

// minToolLoopTokens is what an ordinary tool loop needs: 20 calls, each of which sends the conversation again, at 1,000
// tokens a call.
const minToolLoopTokens = 20_000

// checkModels warns of what keeps the agents of a sidecar with model gateways from using them. These are no errors,
// since a capability may need no model.
func (r *Report) checkModels(s *sidecarFile) {
	if len(s.ModelGateways) == 0 || s.offers == nil {
		return
	}
	at := s.root.Get("model_gateways")
	// A capability that names no models may need none, so its obstacle is shown only if no capability can call one.
	var firstObstacle string
	anyCalls := false
	for _, c := range s.offers.Capabilities {
		for _, gateway := range s.ModelGateways {
			if name := command.OwnModelVariable(c.Run.Env, gateway.API); name != "" && len(c.Run.Command) > 0 {
				const bypass = "the run.env of %s sets %s, so its calls to that vendor are not metered; remove the variable"
				r.warn(at, bypass, c.ID, name)
				break
			}
		}
		var warning string
		for _, o := range r.originatorsOf(s, c) {
			terms := r.modelTerms(s, c, o)
			switch obstacle := terms.obstacle(); {
			case obstacle == "":
				anyCalls = true
				warning = cmp.Or(warning, terms.shortage())
			case len(c.Models) > 0:
				warning = cmp.Or(warning, obstacle)
			default:
				firstObstacle = cmp.Or(firstObstacle, obstacle)
			}
		}
		if warning != "" {
			r.warn(at, "%s", warning)
		}
	}
	if !anyCalls && firstObstacle != "" {
		r.warn(at, "%s", firstObstacle)
	}
}

// originatorsOf lists the entries of the policy that have a rule for a capability. It is empty if the policy is
// elsewhere.
func (r *Report) originatorsOf(s *sidecarFile, c *manifest.Capability) (found []*policy.Originator) {
	if r.governance == nil || r.governance.rules == nil {
		return nil
	}
	names := func(rule policy.Rule) bool { return rules.Names(&rule, s.AppID, c.ID) }
	for _, o := range r.governance.rules.Originators() {
		if o.AppID != s.AppID && slices.ContainsFunc(o.Rules, names) {
			found = append(found, o)
		}
	}
	return found
}

// modelTerms are the terms on which a capability calls models for one originator.
type modelTerms struct {
	capability *manifest.Capability
	originator string
	models     []string
	// gateways are those that serve one of the models.
	gateways []config.ModelGateway
	// maxTokens is nil if there is no cap.
	maxTokens *int64
}

func (r *Report) modelTerms(s *sidecarFile, c *manifest.Capability, o *policy.Originator) modelTerms {
	terms := modelTerms{capability: c, originator: o.AppID}
	terms.models, _ = o.AllowedModels(c.Models)
	allowed := func(name config.ModelName) bool { return rules.Covers(terms.models, name.Policy) }
	for _, gateway := range s.ModelGateways {
		if len(gateway.Models) == 0 || slices.ContainsFunc(gateway.Models, allowed) {
			terms.gateways = append(terms.gateways, gateway)
		}
	}
	// A budget with a condition may not apply, so it does not count here.
	budgets := slices.DeleteFunc(append([]*policy.Budget{o.Budget}, r.governance.rules.Budgets()...),
		func(b *policy.Budget) bool { return b == nil || b.When != nil })
	terms.maxTokens = cmp.Or(c.MaxTokens, policy.DefaultMaxTokens(budgets))
	return terms
}

// obstacle says why no call is possible, or returns "".
func (t modelTerms) obstacle() string {
	var why string
	switch {
	case len(t.models) == 0:
		why = "the policy gives it none; add one to the `models` of " + t.originator
	case len(t.gateways) == 0:
		why = fmt.Sprintf("no gateway has a model that the policy gives it (%s); add one here or there",
			policy.ShortList(t.models))
	case t.maxTokens != nil && *t.maxTokens == 0:
		why = t.describeCap() + "; raise it"
	default:
		return ""
	}
	return fmt.Sprintf("%s can call no model for %s, because %s", t.capability.ID, t.originator, why)
}

// shortage says why the cap is too small, or returns "". A capability with a max_tokens of its own may be meant to make
// one call, so that figure is only compared with one call's output.
func (t modelTerms) shortage() string {
	switch gateway := t.gateways[0]; {
	case t.maxTokens == nil:
	case t.capability.MaxTokens == nil && *t.maxTokens < minToolLoopTokens:
		return fmt.Sprintf("%s cannot run a tool loop for %s, because %s, and every call counts its whole input; "+
			"raise it to at least %d", t.capability.ID, t.originator, t.describeCap(), minToolLoopTokens)
	case *t.maxTokens <= gateway.MaxOutput:
		return fmt.Sprintf("%s cannot run a tool loop for %s, because %s, and one call may take %d for its output; "+
			"raise it, or lower the max_output of %s",
			t.capability.ID, t.originator, t.describeCap(), gateway.MaxOutput, gateway.Name)
	}
	return ""
}

func (t modelTerms) describeCap() string {
	if t.capability.MaxTokens != nil {
		return fmt.Sprintf("its max_tokens is %d", *t.maxTokens)
	}
	return fmt.Sprintf("the budget's default_max_tokens is %d", *t.maxTokens)
}
