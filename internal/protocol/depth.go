package protocol

import (
	"slices"
	"strconv"
)

// This file holds the two rules on the shape of a chain: it is at most two hops deep (RFC 8.2), and it meets no app
// twice (RFC 8.1). The sender, the receiver and governance each apply them, through Chain.CheckHop.

// MaxDepth is the number of hops that a chain may have (RFC 8.2).
const MaxDepth = 2

// ValidateDepth reports whether an app at the given depth may delegate (RFC 8.2).
// An originator is at depth 0.
func ValidateDepth(current int) bool { return current < MaxDepth }

// ValidateNoCircular reports whether delegate is new to the chain (RFC 8.1).
func ValidateNoCircular(chain Chain, delegate string) bool { return !slices.Contains(chain, delegate) }

// CheckHop returns an error if the chain may not be extended to delegate.
func (c Chain) CheckHop(delegate string) *Error {
	if !ValidateDepth(len(c) - 1) {
		return Errorf(CodeMaxDepthExceeded, "the chain %s is already %d deep, so %s may not delegate further",
			c, MaxDepth, c.Sender())
	}
	hops := append(slices.Clip(c), delegate)
	for i, app := range hops {
		if !ValidateNoCircular(hops[:i], app) {
			return Errorf(CodeCircularDelegation, "%s is already in the chain %s", app, c)
		}
	}
	return nil
}

// CheckChain is the receiver's check that a DELEGATE's id, depth and parties agree with each other and keep the rules.
// Sender is the app that signed the message, and headerDepth is the signed depth header.
func (m *Delegate) CheckChain(sender, receiver, headerDepth string) *Error {
	chain := m.DelegationID.Chain(m.Originator)
	inHeader, _ := strconv.Atoi(headerDepth)
	if max(inHeader, m.DelegationDepth, len(chain)) > MaxDepth {
		return Errorf(CodeMaxDepthExceeded, "delegation_depth is at most %d", MaxDepth)
	}
	return First(
		Require(m.DelegationDepth == len(chain), "/delegation_depth",
			"must be the length of the chain in delegation_id: 1 for a root, 2 for a sub-delegation"),
		Require(headerDepth == strconv.Itoa(m.DelegationDepth), "/delegation_depth",
			"must equal the X-IMDP-Delegation-Depth header"),
		Require(chain.Links(m.Originator, sender), "/originator",
			"must start a chain that ends with the app that signed the message"),
		chain.CheckHop(m.Delegate),
		Require(m.Delegate == receiver, "/delegate", "must be the app that receives the message"),
	)
}
