package scope

import "fmt"

// marks is a set of positions among an object's members or an array's items. A nil one is not being kept.
type marks []uint64

func (m *marks) add(position int) {
	if m != nil {
		m.addWord(position/64, 1<<(position%64))
	}
}

func (m *marks) addWord(index int, bits uint64) {
	for len(*m) <= index {
		*m = append(*m, 0)
	}
	(*m)[index] |= bits
}

func (m *marks) has(position int) bool {
	return position/64 < len(*m) && (*m)[position/64]&(1<<(position%64)) != 0
}

// walk applies n's own keywords to the reader's next object or array.
// The whole value, raw, is needed only if n rereads it.
func (v *validator) walk(n *node, r *reader, kind valueKind, raw []byte, seen *marks) bool {
	if len(v.path) > maxValueDepth {
		return v.abort(tooCostly)
	}
	if kind == arrayKind {
		return v.array(n, r, seen)
	}
	if !v.spend(stepWork + 8*n.watched) {
		return false
	}
	from := len(v.present)
	v.present = append(v.present, make([]bool, n.watched)...)
	valid := v.members(n, r, from, seen)
	if v.goesOn(valid) {
		valid = v.presence(n, from, raw, seen) && valid
	}
	v.present = v.present[:from]
	return valid
}

// members checks each member, and fills the slots that start at v.present[from].
func (v *validator) members(n *node, r *reader, from int, seen *marks) bool {
	valid, count := true, 0
	for r.delimiter(); r.more(); count++ {
		quoted := r.value()
		name := unquote(quoted)
		if !v.spend(stepWork + matchWork(n.patternWidth, name)) {
			return false
		}
		p := n.properties[string(name)]
		if p.slot > 0 {
			v.present[from+p.slot-1] = true
		}
		v.path = append(v.path, step{name: name, index: -1})
		if n.propertyNames != nil && !v.try(n.propertyNames, quoted, nil) {
			valid = v.fail("has a name that propertyNames does not allow")
		}
		memberValid, evaluated := v.member(n, p, name, r)
		v.path = v.path[:len(v.path)-1]
		if valid = valid && memberValid; !v.goesOn(valid) {
			return false
		}
		if evaluated {
			seen.add(count)
		}
	}
	r.delimiter()
	return v.counted(count, n.source.MinProperties, n.source.MaxProperties, "properties") && valid
}

func (v *validator) member(n *node, p property, name []byte, r *reader) (valid, evaluated bool) {
	var room [2]*node
	schemas := room[:0]
	for schema := range n.memberSchemas(p, name) {
		schemas = append(schemas, schema)
	}
	if len(schemas) == 1 {
		return v.next(schemas[0], r), true
	}
	raw := r.value()
	for _, schema := range schemas {
		if !v.check(schema, raw, nil) {
			return false, true
		}
	}
	return true, len(schemas) > 0
}

// presence applies required and the keywords that depend on a member being there.
func (v *validator) presence(n *node, from int, raw []byte, seen *marks) bool {
	has := func(name string) bool { return v.present[from+n.properties[name].slot-1] }
	valid := true
	require := func(names []string) {
		for _, name := range names {
			if v.goesOn(valid) && v.spend(8+len(name)/8) && !has(name) {
				v.path = append(v.path, step{name: []byte(name), index: -1})
				valid = v.fail("is required")
				v.path = v.path[:len(v.path)-1]
			}
		}
	}
	require(n.required)
	for _, d := range n.dependents {
		if v.goesOn(valid) && v.spend(len(d.name)/8) && has(d.name) {
			require(d.required)
			valid = (d.schema == nil || v.part(d.schema, raw, seen)) && valid
		}
	}
	return valid
}

func (v *validator) array(n *node, r *reader, seen *marks) bool {
	s := n.source
	valid, count, contained := true, 0, 0
	for r.delimiter(); r.more(); count++ {
		schema := n.itemSchema(count)
		v.path = append(v.path, step{index: count})
		if schema != nil && n.contains == nil {
			valid = v.next(schema, r) && valid
		} else {
			raw := r.value()
			valid = (schema == nil || v.check(schema, raw, nil)) && valid
			if n.contains != nil && v.try(n.contains, raw, nil) {
				if contained++; s.DraftVersion >= 2020 {
					seen.add(count)
				}
			}
		}
		v.path = v.path[:len(v.path)-1]
		if !v.spend(stepWork) || !v.goesOn(valid) {
			return false
		}
		if schema != nil {
			seen.add(count)
		}
	}
	r.delimiter()
	if n.contains != nil {
		least := s.MinContains
		if least == nil {
			least = new(1)
		}
		valid = v.counted(contained, least, s.MaxContains, "items that match contains") && valid
	}
	return v.counted(count, s.MinItems, s.MaxItems, "items") && valid
}

func (v *validator) counted(count int, least, most *int, things string) bool {
	switch {
	case !within(count, least, nil):
		return !v.quiet && v.fail(fmt.Sprintf("has too few %s; the least is %d", things, *least))
	case !within(count, nil, most):
		return !v.quiet && v.fail(fmt.Sprintf("has too many %s; the most is %d", things, *most))
	}
	return true
}

// unevaluated applies a schema to the members or items that are not in seen, and adds them.
func (v *validator) unevaluated(schema *node, raw []byte, kind valueKind, seen *marks) bool {
	if len(v.path) > maxValueDepth {
		return v.abort(tooCostly)
	}
	r := openReader(raw)
	defer v.finish(r)
	valid := true
	r.delimiter()
	for position := 0; v.spend(stepWork) && v.goesOn(valid) && r.more(); position++ {
		at := step{index: position}
		if kind == objectKind {
			at = step{name: unquote(r.value()), index: -1}
		}
		if seen.has(position) {
			r.value()
			continue
		}
		v.path = append(v.path, at)
		valid = v.next(schema, r) && valid
		v.path = v.path[:len(v.path)-1]
		seen.add(position)
	}
	return valid
}
