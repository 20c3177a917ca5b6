package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"sync"

	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
)

// PartDigest returns the digest of Part(appID). It is computed once for each app.
func (p *Policy) PartDigest(appID string) string { return p.parts().summary(appID).digest }

// PartSize returns about how many bytes Part(appID) takes once it is encoded.
func (p *Policy) PartSize(appID string) int {
	return min(p.parts().summary(appID).size, protocol.MaxPolicyPart)
}

// Part returns the part of the policy that concerns an app. The caller must not change it.
func (p *Policy) Part(appID string) *protocol.PolicyPart {
	all := p.parts()
	summary := all.summary(appID)
	part := &protocol.PolicyPart{Digest: summary.digest, TooLarge: summary.size > protocol.MaxPolicyPart}
	if part.TooLarge {
		return part
	}
	part.Denies = all.denied.Rules
	var entries []*entry
	entries, part.Omitted = all.concerning(appID)
	for _, e := range entries {
		permissions := e.shared.Permissions
		if named := e.byVia[appID]; named != nil {
			permissions.Rules = slices.Concat(permissions.Rules, named.Rules)
		}
		part.Originators = append(part.Originators, permissions)
	}
	return part
}

// parts is a policy cut into pieces, from which each app's part is put together. Many apps may share most of a large
// policy, so each piece is encoded and hashed once, and a part's digest is made from the digests of its pieces.
type parts struct {
	policy *Policy
	// entries are in the order of their app ids, so that moving one in the file changes no part.
	entries []*entry
	// denied has the items of `deny` that have no condition. It is in every part.
	denied piece
	// summaries holds a summary for each app that has asked.
	summaries sync.Map
}

// entry is the pieces of one originator.
type entry struct {
	*Originator
	// shared has the rules that hold for any app in the middle of a chain, and byVia has those that name the app.
	shared piece
	byVia  map[string]*piece
}

type piece struct {
	protocol.Permissions
	digest [sha256.Size]byte
	size   int
}

// summary is the digest of a part, and about how many bytes it takes.
type summary struct {
	digest string
	size   int
}

func newParts(p *Policy) *parts {
	all := &parts{policy: p, denied: piece{Permissions: protocol.Permissions{Rules: p.unconditionalDenies()}}}
	all.denied.measure()
	for _, o := range p.originators {
		all.entries = append(all.entries, newEntry(o))
	}
	slices.SortFunc(all.entries, func(a, b *entry) int { return cmp.Compare(a.AppID, b.AppID) })
	return all
}

func newEntry(o *Originator) *entry {
	e := &entry{Originator: o, shared: piece{Permissions: o.Permissions}, byVia: map[string]*piece{}}
	e.shared.Rules = nil
	for _, rule := range o.Rules {
		sent := rule
		if rule.Via != nil {
			// The app that gets the rule is among those that it names, and need not learn the others.
			sent.Via = []string{Any}
		}
		if rules.AllowsVia(&rule, Any) {
			e.shared.Rules = append(e.shared.Rules, sent)
			continue
		}
		for _, via := range rule.Via {
			if e.byVia[via] == nil {
				e.byVia[via] = &piece{}
			}
			e.byVia[via].Rules = append(e.byVia[via].Rules, sent)
		}
	}
	e.shared.measure()
	for _, named := range e.byVia {
		named.measure()
	}
	return e
}

func (p *piece) measure() {
	encoded := protocol.Marshal(p.Permissions)
	p.digest = sha256.Sum256(encoded)
	p.size = len(encoded)
}

// concerning returns the entries that judge what an app sends: its own, and those of the originators that can reach it
// directly. A chain has two hops at most, so no other originator's work can be passed on by it.
func (all *parts) concerning(appID string) (entries []*entry, omitted []string) {
	own := all.policy.Originator(appID)
	hasWildcard := false
	for _, e := range all.entries {
		if e.Originator == own || e.Reaches("", appID) {
			entries = append(entries, e)
			hasWildcard = hasWildcard || e.AppID == Any
		} else if e.AppID != Any {
			omitted = append(omitted, e.AppID)
		}
	}
	if !hasWildcard {
		return entries, nil
	}
	return entries, omitted
}

func (all *parts) summary(appID string) summary {
	if known, ok := all.summaries.Load(appID); ok {
		return known.(summary)
	}
	entries, omitted := all.concerning(appID)
	names := protocol.Marshal(omitted)
	hash := sha256.New()
	hash.Write(names)
	hash.Write(all.denied.digest[:])
	s := summary{size: len(names) + all.denied.size}
	for _, e := range entries {
		for _, p := range []*piece{&e.shared, e.byVia[appID]} {
			if p != nil {
				hash.Write(p.digest[:])
				s.size += p.size
			}
		}
	}
	s.digest = hex.EncodeToString(hash.Sum(nil))
	all.summaries.Store(appID, s)
	return s
}
