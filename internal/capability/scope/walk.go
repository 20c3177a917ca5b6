package scope

import (
	"cmp"
	"fmt"
)

// positions is a set of indexes of an object's members or an array's items. It is nil when nobody needs the set.
type positions []bool

func (p *positions) add(index int) {
	if p == nil {
		return
	}
	for len(*p) <= index {
		*p = append(*p, false)
	}
	(*p)[index] = true
}

func (p *positions) has(index int) bool { return index < len(*p) && (*p)[index] }

// object applies n's own keywords to an object.
func (v *validator) object(n *node, raw []byte, seen *positions) bool {
	v.spend(stepWork + n.slots)
	present := make([]bool, n.slots+1)
	valid := true
	member := v.open(raw)
	for v.continues(valid) && member.next() {
		entry := n.properties[string(member.name)]
		present[entry.slot] = true
		valid = v.member(n, entry, &member, seen) && valid
	}
	if v.continues(valid) {
		valid = v.count(member.index+1, n.minProperties, n.maxProperties, "properties") && valid
		valid = v.presence(n, present, raw, seen) && valid
	}
	return valid
}

func (v *validator) member(n *node, entry property, member *cursor, seen *positions) bool {
	v.spend(stepWork)
	v.path = append(v.path, member.step())
	valid := true
	if n.propertyNames != nil && !v.try(n.propertyNames, member.quotedName, nil) {
		valid = v.fail("has a name that propertyNames does not allow")
	}
	for _, schema := range n.appendMemberSchemas(make([]*node, 0, 2), entry, member.name, v.budget) {
		valid = v.continues(valid) && v.check(schema, member.value, nil) && valid
		seen.add(member.index)
	}
	v.path = v.path[:len(v.path)-1]
	return valid
}

// presence applies required, and the keywords that depend on a member being there.
func (v *validator) presence(n *node, present []bool, raw []byte, seen *positions) bool {
	has := func(name string) bool {
		v.spend(stepWork + len(name)/8)
		return present[n.properties[name].slot]
	}
	valid := true
	require := func(names []string) {
		for i := 0; i < len(names) && v.continues(valid); i++ {
			if !has(names[i]) {
				v.path = append(v.path, memberStep([]byte(names[i])))
				valid = v.fail("is required")
				v.path = v.path[:len(v.path)-1]
			}
		}
	}
	require(n.required)
	for _, d := range n.dependents {
		if !v.continues(valid) {
			return false
		}
		if has(d.name) {
			require(d.required)
			valid = (d.schema == nil || v.part(d.schema, raw, seen)) && valid
		}
	}
	return valid
}

// array applies n's own keywords to an array.
func (v *validator) array(n *node, raw []byte, seen *positions) bool {
	valid := true
	contained := 0
	item := v.open(raw)
	for v.continues(valid) && item.next() {
		v.path = append(v.path, item.step())
		if schema := n.itemSchema(item.index); schema != nil {
			valid = v.check(schema, item.value, nil) && valid
			seen.add(item.index)
		}
		if n.contains != nil && v.try(n.contains, item.value, nil) {
			contained++
			if n.containsEvaluates {
				seen.add(item.index)
			}
		}
		v.path = v.path[:len(v.path)-1]
	}
	if n.contains != nil {
		least := cmp.Or(n.minContains, new(1))
		valid = v.count(contained, least, n.maxContains, "items that match contains") && valid
	}
	return v.count(item.index+1, n.minItems, n.maxItems, "items") && valid
}

// count checks a number of things against its bounds.
func (v *validator) count(count int, least, most *int, things string) bool {
	switch {
	case least != nil && count < *least:
		return !v.quiet && v.fail(fmt.Sprintf("has too few %s; the least is %d", things, *least))
	case most != nil && count > *most:
		return !v.quiet && v.fail(fmt.Sprintf("has too many %s; the most is %d", things, *most))
	}
	return true
}

// unevaluated applies a schema to the members or items that are not in seen, and adds them to it.
func (v *validator) unevaluated(schema *node, raw []byte, seen *positions) bool {
	valid := true
	for entry := v.open(raw); v.continues(valid) && entry.next(); {
		if seen.has(entry.index) {
			continue
		}
		v.path = append(v.path, entry.step())
		valid = v.check(schema, entry.value, nil) && valid
		v.path = v.path[:len(v.path)-1]
		seen.add(entry.index)
	}
	return valid
}
