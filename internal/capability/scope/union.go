package scope

import "slices"

// union is an anyOf or a oneOf.
type union struct {
	branches  []*node
	exclusive bool // true for oneOf

	// byKind lists the branches that could accept a value of each kind.
	byKind [kindCount][]*node
	// tag is the name of a property whose text selects the branches, and byTag lists the branches by the key of
	// each text. byTag is nil if there is no such property.
	tag   string
	byTag map[string][]*node
}

func (u *union) failure() string {
	if u.exclusive {
		return "must match exactly one of the schemas under oneOf"
	}
	return "must match one of the schemas under anyOf"
}

// maxComparedNames is the most members that an object may have for candidates to look for required names.
const maxComparedNames = 64

// candidates returns the branches that a value might satisfy. It rules out the others cheaply, by the value's kind, its
// tag and the names that they require. A branch that is ruled out stays so however the value is pruned.
func (s *scanner) candidates(u *union, raw []byte) []*node {
	branches := u.byKind[kindOf(raw[0])]
	if len(branches) < 2 || kindOf(raw[0]) != objectKind {
		return branches
	}
	names := make([][]byte, 0, maxComparedNames)
	for member := s.open(raw); member.next(); {
		if u.byTag != nil && string(member.name) == u.tag && kindOf(member.value[0]) == stringKind {
			if tagged := u.byTag[string(s.key(member.value))]; tagged != nil {
				return tagged
			}
		}
		if len(names) <= maxComparedNames {
			names = append(names, member.name)
		}
	}
	if len(names) > maxComparedNames {
		return branches
	}
	var possible []*node
	for _, branch := range branches {
		if !s.lacksRequired(branch, names) {
			possible = append(possible, branch)
		}
	}
	return possible
}

// lacksRequired reports whether n requires a name that is not among the given ones.
func (s *scanner) lacksRequired(n *node, names [][]byte) bool {
	if !s.spend(8) {
		return true
	}
	for _, required := range n.required {
		s.spend(len(names) * (2 + len(required)/32))
		if !slices.ContainsFunc(names, func(name []byte) bool { return string(name) == required }) {
			return true
		}
	}
	return slices.ContainsFunc(n.allOf, func(part *node) bool { return s.lacksRequired(part, names) })
}
