// Package policy holds what each originator may delegate, and on what terms
// (RFC-013 section 8.3). Whatever it does not allow is denied.
package policy

import (
	"slices"
	"time"
)

// Any stands for every name.
const Any = "*"

// Policy is a loaded policy file. It never changes, so it is safe to share.
type Policy struct {
	// SHA256 is the digest of the file, in hexadecimal.
	SHA256 string

	originators []*Originator
	byAppID     map[string]*Originator
}

// Originator is the entry for appID, else the entry for "*", else nil.
func (p *Policy) Originator(appID string) *Originator {
	if o, ok := p.byAppID[appID]; ok {
		return o
	}
	return p.byAppID[Any]
}

// Originators lists the entries in the file's order.
func (p *Policy) Originators() []*Originator { return p.originators }

// Originator is the authority of one app, which holds at every depth of its chains.
type Originator struct {
	// AppID is "*" for the entry that covers the apps without one of their own.
	AppID       string
	ConsentTier int
	Models      []string
	// Budget and Rate are nil when unlimited.
	Budget *Budget
	Rate   *Rate
	Rules  []Rule

	index index
}

// Budget bounds the tokens of one window.
type Budget struct {
	Tokens int64
	Per    time.Duration
	// DefaultMaxTokens is reserved for a capability that names no max_tokens. Load always sets it.
	DefaultMaxTokens *int64
}

// Rate bounds the delegations of one window.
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

// AllowedModels is the models that an agent may use for a capability that names the wanted ones.
// A capability that names none gets the originator's list; one that names some must be left with one.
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
