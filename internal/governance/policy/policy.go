// Package policy reads the policy file, which says what each originator may delegate and on what terms (RFC-013
// section 8.3). Whatever the file does not allow is denied. Judge applies it to a request. The package keeps no state
// and does not use the store.
package policy

import (
	"time"

	"imdp/internal/governance/money"
	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
)

// Any is the wildcard, which matches every name.
const Any = rules.Any

// Policy is a loaded policy file. It never changes, so it is safe to share.
type Policy struct {
	// SHA256 is the digest of the file, in hexadecimal.
	SHA256 string

	originators                         []*Originator
	byAppID                             map[string]*Originator
	denies                              []Deny
	prices                              money.Prices
	budgets                             []*Budget
	beyondRules, readsLabels, readsTime bool
	// parts is built by the first call, so that a command that only checks the file does not pay for it.
	parts func() *parts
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

// BeyondRules reports whether the policy has a `deny`, a `when`, an `approval`, `prices` or `budgets`.
func (p *Policy) BeyondRules() bool { return p.beyondRules }

// ReadsLabels reports whether some condition or budget needs the labels of an app.
func (p *Policy) ReadsLabels() bool { return p.readsLabels }

// ReadsTime reports whether some condition depends on the time.
func (p *Policy) ReadsTime() bool { return p.readsTime }

// Originator is what one app is allowed to do. It applies to every hop of the chains that the app starts.
type Originator struct {
	*rules.Set
	// Guards has one item for each of the rules.
	Guards []Guard
	// Budget and Rate are nil when unlimited.
	Budget *Budget
	Rate   *Rate
	// MaxWaitingApprovals is how many approvals of its chains may wait for a person at once. It also limits how many
	// they may abandon in an hour.
	MaxWaitingApprovals int
}

// Rate limits the delegations that may be allowed in one window of time.
type Rate struct {
	Delegations int64
	Per         time.Duration
}

// Rule is one item of may_delegate.
type Rule = protocol.Rule
