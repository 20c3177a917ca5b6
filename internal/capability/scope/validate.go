package scope

import (
	"bytes"
	"slices"
	"sync"

	"imdp/internal/protocol"
)

const (
	maxDetails = 20
	// Verdicts that took more than memoWork are remembered, up to maxMemo at a time.
	memoWork = 2048
	maxMemo  = 1 << 15
)

var validators = sync.Pool{New: func() any { return new(validator) }}

// Validate lists at most 20 ways in which value, which must be valid JSON, breaks
// the schema. Paths are JSON Pointers under at; messages never hold a value.
func (s *Schema) Validate(value protocol.Raw, at string) []protocol.Detail {
	if s == nil {
		return nil
	}
	raw := bytes.TrimSpace(value)
	if len(raw) == 0 {
		raw = []byte("null")
	}
	v := validators.Get().(*validator)
	defer v.release()
	v.at, v.budget = at, budgetFor(raw)
	r := openReader(raw)
	defer r.close()
	v.next(s.root, r)
	if r.broken && !v.halted {
		return []protocol.Detail{{Path: at, Message: "is not valid JSON"}}
	}
	return v.details
}

// validator leads subschemas to the parts of a value, straight from its bytes,
// and hands single values to the library. Given the whole, the library would need
// a tree many times the value's size, keep an error for each bad item, and have
// no bound on its work.
type validator struct {
	at      string
	path    path
	details []protocol.Detail
	budget  budget
	// quiet is set while a branch is tried: the first failure ends it, and is not reported.
	quiet bool
	// halted is set once the value is refused and nothing more will be reported.
	halted bool
	// memo keeps a recursive union from checking a subtree once for each branch of each level above it.
	memo      map[verdictKey]bool
	combining int
	// present is a stack with the slots of each open object.
	present []bool
}

type verdictKey struct {
	node  *node
	value *byte
}

func (v *validator) release() {
	clear(v.path[:cap(v.path)])
	*v = validator{path: v.path[:0], present: v.present[:0]}
	validators.Put(v)
}

// next checks the reader's next value, in the same pass if one pass is enough.
// After a failure that stops the check, the reader may be anywhere.
func (v *validator) next(n *node, r *reader) bool {
	kind := r.peek()
	n = n.effective[kind]
	if kind.isContainer() && n.kinds.has(kind) && n.looks[kind] && !n.rereads(kind) {
		return v.walk(n, r, kind, nil, nil)
	}
	return v.check(n, r.value(), nil)
}

// rereads reports whether n needs more than one pass over an object or array.
func (n *node) rereads(kind valueKind) bool {
	return n.combines || n.asserts.has(kind) || n.unevaluated[kind] != nil || kind == arrayKind && n.contains != nil
}

// check applies n to a whole value. If seen is not nil, it gains the members or items that n evaluated.
func (v *validator) check(n *node, raw []byte, seen *marks) bool {
	if !v.spend(stepWork) {
		return false
	}
	kind := kindOf(raw[0])
	if n = n.effective[kind]; !n.kinds.has(kind) {
		return !v.quiet && v.fail(n.wrongKind())
	}
	if !n.combines || seen != nil {
		return v.apply(n, raw, kind, seen)
	}
	key := verdictKey{n, &raw[0]}
	if valid, known := v.memo[key]; known && (valid || v.quiet) {
		return valid
	}
	before := v.budget
	v.combining++
	valid := v.apply(n, raw, kind, nil)
	if v.combining--; v.combining > 0 && before-v.budget > memoWork {
		if v.memo == nil || len(v.memo) >= maxMemo {
			v.memo = map[verdictKey]bool{}
		}
		v.memo[key] = valid
	}
	return valid
}

func (v *validator) apply(n *node, raw []byte, kind valueKind, seen *marks) bool {
	if n.asserts.has(kind) && !v.assert(n, raw, kind) {
		return false
	}
	if !kind.isContainer() {
		return !n.combines || v.combine(n, raw, nil)
	}
	if seen == nil && n.unevaluated[kind] != nil {
		seen = new(marks)
	}
	valid := true
	if n.looks[kind] {
		r := openReader(raw)
		valid = v.walk(n, r, kind, raw, seen)
		v.finish(r)
	}
	if n.combines && v.goesOn(valid) {
		valid = v.combine(n, raw, seen) && valid
	}
	// After a failure, members that a schema did name would be reported as unevaluated.
	return valid && (n.unevaluated[kind] == nil || v.unevaluated(n.unevaluated[kind], raw, kind, seen))
}

// combine applies the schemas that n has for the same value.
func (v *validator) combine(n *node, raw []byte, seen *marks) bool {
	valid := true
	for _, part := range n.allOf {
		if valid = v.part(part, raw, seen) && valid; !v.goesOn(valid) {
			return false
		}
	}
	if !valid {
		return false
	}
	if n.not != nil && v.try(n.not, raw, nil) {
		return v.fail("must not match the schema under not")
	}
	if len(n.anyOf) > 0 {
		enough := 1
		if seen != nil {
			enough = len(n.anyOf)
		}
		if v.matches(n.anyOf, raw, seen, enough) == 0 {
			return v.fail("must match one of the schemas under anyOf")
		}
	}
	if len(n.oneOf) > 0 && v.matches(n.oneOf, raw, seen, 2) != 1 {
		return v.fail("must match exactly one of the schemas under oneOf")
	}
	if n.cond == nil {
		return true
	}
	consequence := n.fallback
	if v.try(n.cond, raw, seen) {
		consequence = n.then
	}
	return consequence == nil || v.part(consequence, raw, seen)
}

// matches counts the branches that admit the value, up to enough.
func (v *validator) matches(branches []*node, raw []byte, seen *marks, enough int) (count int) {
	for _, branch := range branches {
		if v.try(branch, raw, seen) {
			count++
		}
		if count == enough || v.halted {
			break
		}
	}
	return count
}

// part applies one of several schemas. It does not see what the others evaluated, and adds to that only if it holds.
func (v *validator) part(n *node, raw []byte, seen *marks) bool {
	if seen == nil {
		return v.check(n, raw, nil)
	}
	var own marks
	if !v.check(n, raw, &own) {
		return false
	}
	for index, bits := range own {
		seen.addWord(index, bits)
	}
	return true
}

// try is part for a schema whose failure is not in itself a fault.
func (v *validator) try(n *node, raw []byte, seen *marks) bool {
	quiet := v.quiet
	v.quiet = true
	valid := v.part(n, raw, seen)
	v.quiet = quiet
	return valid
}

// finish pays for a pass over a value.
func (v *validator) finish(r *reader) {
	v.spend(stepWork + r.offset())
	r.close()
}

func (v *validator) goesOn(valid bool) bool { return !v.halted && (valid || !v.quiet) }

func (v *validator) spend(work int) bool {
	if !v.budget.spend(work) {
		v.abort(tooCostly)
	}
	return !v.halted
}

// fail reports a fault in the value in hand, and returns false.
func (v *validator) fail(message string) bool {
	if v.quiet || v.halted {
		return false
	}
	if detail := (protocol.Detail{Path: v.path.pointer(v.at), Message: message}); !slices.Contains(v.details, detail) {
		v.details = append(v.details, detail)
	}
	// Repeats are not listed, so they must be paid for.
	v.budget -= libraryWork
	v.halted = len(v.details) >= maxDetails
	return false
}

// abort refuses the whole value, even from within a branch: under not, a mere failure would let it pass.
func (v *validator) abort(message string) bool {
	v.quiet = false
	v.fail(message)
	v.halted = true
	return false
}
