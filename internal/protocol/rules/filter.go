package rules

import (
	"fmt"
	"strings"

	"imdp/internal/protocol"
)

// Part is a sidecar's part of the policy, ready for matching. A nil *Part knows no rules.
type Part struct {
	// sets has nil for an originator whose entry was omitted.
	sets   map[string]*Set
	denies Denies
}

// NewPart indexes what governance has sent. It returns nil if that holds no rules to go by.
func NewPart(sent *protocol.PolicyPart) *Part {
	if sent == nil || sent.TooLarge {
		return nil
	}
	p := &Part{sets: map[string]*Set{}, denies: sent.Denies}
	for _, appID := range sent.Omitted {
		p.sets[appID] = nil
	}
	for _, permissions := range sent.Originators {
		p.sets[permissions.AppID] = NewSet(permissions)
	}
	return p
}

// Filter says which hops could be allowed as the next one of a chain. Where it does not know the originator's rules,
// it goes only by the shape of the chain and by `deny`. It takes every condition to be met, so it never hides what
// could be allowed.
type Filter struct {
	chain protocol.Chain
	via   string
	// set is nil if the originator's rules are not known.
	set    *Set
	denies Denies
}

// Filter returns the filter for a chain that ends with the sidecar's own app.
func (p *Part) Filter(chain protocol.Chain) Filter {
	f := Filter{chain: chain}
	if len(chain) > 1 {
		f.via = chain.Sender()
	}
	if p == nil {
		return f
	}
	set, named := p.sets[chain[0]]
	if !named {
		set = p.sets[Any]
	}
	// The app's own entry is always sent, so if there is none, nothing is allowed. Another originator's entry is absent
	// if its task began under an earlier policy, and its rules may still allow a sub-delegation.
	if set == nil && f.via == "" {
		set = &Set{}
	}
	f.set = set
	f.denies = p.denies
	return f
}

// Reaches reports whether some capability of a peer could be allowed.
func (f Filter) Reaches(to string) bool {
	return f.chain.CheckHop(to) == nil && !f.denies.Cover(to, Any) && (f.set == nil || f.set.Reaches(f.via, to))
}

// MayAsk reports whether one capability of a peer could be allowed, whatever its manifest says.
func (f Filter) MayAsk(to, capability string) bool {
	return f.Reaches(to) && !f.denies.Cover(to, capability) &&
		(f.set == nil || f.set.Match(f.via, to, capability, nil).Reason == "")
}

// Check returns the reason for which governance would deny a hop, or "" if it could allow it.
func (f Filter) Check(hop Hop) (code protocol.ReasonCode, reason string) {
	if broken := f.chain.CheckHop(hop.To); broken != nil {
		return protocol.ReasonChain, broken.Message
	}
	if f.set != nil {
		code, reason = f.checkRules(hop)
	}
	if code == "" && f.denies.Cover(hop.To, hop.Capability) {
		return protocol.ReasonDenyRule, "a `deny` of the policy covers it"
	}
	return code, reason
}

func (f Filter) checkRules(hop Hop) (code protocol.ReasonCode, reason string) {
	originator := f.chain[0]
	match, _ := f.set.Judge(f.via, hop)
	switch match.Reason {
	case "":
	case protocol.ReasonContextType:
		reason = fmt.Sprintf(
			"no rule of %s allows it with the context %s",
			originator,
			strings.Join(match.Missing, ", "),
		)
	case protocol.ReasonConsentTier:
		reason = fmt.Sprintf("it needs consent tier %d and %s has %d", hop.ConsentTier, originator, f.set.ConsentTier)
	case protocol.ReasonModel:
		reason = fmt.Sprintf("%s may use none of its models", originator)
	default:
		reason = fmt.Sprintf("no rule of %s allows it", originator)
		if f.via != "" {
			reason += " via " + f.via
		}
	}
	return match.Reason, reason
}
