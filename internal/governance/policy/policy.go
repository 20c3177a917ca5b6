// Package policy reads the policy file, which says what each originator may delegate and on what terms (RFC-013
// section 8.3). Whatever the file does not allow is denied. The package keeps no state and does not use the store.
package policy

import (
	"slices"
	"time"
)

// Any is the wildcard, which matches every name.
const Any = "*"

// Policy is a loaded policy file. It never changes, so it is safe to share.
type Policy struct {
	// SHA256 is the digest of the file, in hexadecimal.
	SHA256 string

	originators []*Originator
	byAppID     map[string]*Originator
}

// Originator returns the entry for appID. If there is none, it returns the entry for "*", or nil.
func (p *Policy) Originator(appID string) *Originator {
	if o, ok := p.byAppID[appID]; ok {
		return o
	}
	return p.byAppID[Any]
}

// Originators lists the entries in the file's order.
func (p *Policy) Originators() []*Originator { return p.originators }

// Originator is what one app is allowed to do. It applies to every hop of the chains that the app starts.
type Originator struct {
	// AppID is "*" for the entry that covers the apps without one of their own.
	AppID       string
	ConsentTier int
	Models      []string
	// Budget and Rate are nil when unlimited.
	Budget *Budget
	Rate   *Rate
	Rules  []Rule

	index map[target][]int
}

// Budget limits the tokens that may be charged in one window of time.
type Budget struct {
	Tokens int64
	Per    time.Duration
	// DefaultMaxTokens is reserved for a capability that names no max_tokens. Load always sets it.
	DefaultMaxTokens *int64
}

// Rate limits the delegations that may be allowed in one window of time.
type Rate struct {
	Delegations int64
	Per         time.Duration
}

// Rule allows some capabilities of one delegate, with some context types.
type Rule struct {
	ID string
	To string
	// Via lists the apps whose sub-delegations the rule is for. Nil means any depth.
	Via          []string
	Capabilities []string
	ContextTypes []string
}

// AllowedModels returns the models that an agent may use, given the models that its capability names. If the
// capability names none, they are all of the originator's. If it names some and none is allowed, ok is false.
func (o *Originator) AllowedModels(wanted []string) (models []string, ok bool) {
	models = []string{}
	if len(wanted) == 0 || slices.Contains(wanted, Any) {
		return append(models, o.Models...), len(wanted) == 0 || len(o.Models) > 0
	}
	for _, model := range wanted {
		if covers(o.Models, model) {
			models = append(models, model)
		}
	}
	return models, len(models) > 0
}

func covers(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return pattern == name || pattern == Any })
}
