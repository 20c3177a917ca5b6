package rules

import (
	"slices"

	"imdp/internal/protocol"
)

// Denies are the items of a policy's `deny` that have no condition. They win over every rule, for every originator.
type Denies []protocol.Rule

// Cover reports whether a capability of a delegate is denied. With Any, it reports whether all of them are.
func (d Denies) Cover(to, capability string) bool {
	return slices.ContainsFunc(d, func(r protocol.Rule) bool { return Names(&r, to, capability) })
}

// Names reports whether a rule is for a capability of a delegate.
func Names(r *protocol.Rule, to, capability string) bool {
	return (r.To == Any || r.To == to) && Covers(r.Capabilities, capability)
}
