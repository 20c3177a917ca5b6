package scope

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

const maxDetails = 20

// readOptions leaves out the search for duplicate keys, which were refused when the message was decoded.
var readOptions = json.JoinOptions(protocol.JSONOptions, jsontext.AllowDuplicateNames(true))

// Validate lists at most 20 ways in which value breaks the schema. The paths are JSON Pointers under at, and the
// messages never quote the value.
func (s *Schema) Validate(value protocol.Raw, at string) []protocol.Detail {
	if s == nil {
		return nil
	}
	raw := bytes.TrimSpace(value)
	if len(raw) == 0 {
		raw = []byte("null")
	}
	if !jsontext.Value(raw).IsValid(readOptions) {
		return []protocol.Detail{{Path: at, Message: "is not valid JSON"}}
	}
	quick := newPruner(raw, newValidator(budgetFor(raw)), nil)
	quick.keepsAll = true
	if kind := kindOf(raw[0]); kind.isContainer() && s.root.plainFor(kind) != nil {
		if quick.onePass(s.root, 0); !quick.needsValidation && !quick.exhausted() {
			return nil
		}
	}
	// The validator goes on with the same budget.
	v := quick.validator
	v.base = at
	v.check(s.root, raw, nil)
	return v.report()
}

// validator applies schemas to the parts of a value, straight from its bytes.
type validator struct {
	scanner
	// base is the pointer of the whole value, and path leads from there to the part that is being checked.
	base    string
	path    path
	details []protocol.Detail
	// quiet is set while a branch is tried. The first failure then ends the check, and is not reported.
	quiet bool
	// verdicts remembers which values are valid under a schema, and trials which are valid once it has pruned them.
	verdicts, trials memo
}

func newValidator(work *budget) *validator { return &validator{scanner: scanner{budget: work}} }

// report returns the faults that were found. A check that was cut short counts as a fault, whatever it seemed to find:
// under not, a failure would otherwise let the value pass.
func (v *validator) report() []protocol.Detail {
	if v.exhausted() && len(v.details) < maxDetails {
		return append(v.details, protocol.Detail{Path: v.path.pointer(v.base), Message: v.haltReason()})
	}
	return v.details
}

// check applies n to a value. If seen is not nil, the members or items that n evaluates are added to it.
func (v *validator) check(n *node, raw []byte, seen *positions) bool {
	if !v.spend(stepWork) {
		return false
	}
	kind := kindOf(raw[0])
	if !n.kinds.has(kind) {
		return !v.quiet && v.fail(n.wrongKind())
	}
	if kind == nullKind && n.nullable {
		return true
	}
	if !n.combines || seen != nil {
		return v.apply(n, raw, seen)
	}
	key := memoKey{n, &raw[0]}
	if valid, known := v.verdicts[key]; known && (valid || v.quiet) {
		return valid
	}
	before := v.spent
	valid := v.apply(n, raw, nil)
	v.verdicts.remember(key, valid, v.spent-before)
	return valid
}

func (v *validator) apply(n *node, raw []byte, seen *positions) bool {
	kind := kindOf(raw[0])
	if n.asserts.has(kind) && !v.assert(n, raw) {
		return false
	}
	if !kind.isContainer() {
		return !n.combines || v.combine(n, raw, nil)
	}
	if len(v.path) > maxValueDepth {
		v.exhaust()
	}
	if seen == nil && n.unevaluated[kind] != nil {
		seen = new(positions)
	}
	valid := true
	if n.inspects.has(kind) && kind == objectKind {
		valid = v.object(n, raw, seen)
	} else if n.inspects.has(kind) {
		valid = v.array(n, raw, seen)
	}
	if n.combines && v.continues(valid) {
		valid = v.combine(n, raw, seen) && valid
	}
	// After a failure, members that a schema does name would wrongly be reported as unevaluated.
	return valid && (n.unevaluated[kind] == nil || v.unevaluated(n.unevaluated[kind], raw, seen))
}

// combine applies the schemas that n has for the same value.
func (v *validator) combine(n *node, raw []byte, seen *positions) bool {
	valid := true
	for _, part := range n.allOf {
		valid = v.part(part, raw, seen) && valid
		if !v.continues(valid) {
			return false
		}
	}
	if !valid {
		return false
	}
	if n.not != nil && v.try(n.not, raw, nil) {
		return v.fail("must not match the schema under not")
	}
	for _, u := range n.unions {
		if !v.union(u, raw, seen) {
			return false
		}
	}
	if n.condition == nil {
		return true
	}
	consequence := n.otherwise
	if v.try(n.condition, raw, seen) {
		consequence = n.then
	}
	return consequence == nil || v.part(consequence, raw, seen)
}

func (v *validator) union(u *union, raw []byte, seen *positions) bool {
	candidates := v.candidates(u, raw)
	if len(candidates) == 1 {
		// The faults under the only possible branch tell the user more than a fault of the union would.
		return v.part(candidates[0], raw, seen)
	}
	matches := 0
	for _, branch := range candidates {
		if v.try(branch, raw, seen) {
			matches++
		}
		if matches > 0 && !u.exclusive && seen == nil || v.halted() {
			break
		}
	}
	if matches == 0 || u.exclusive && matches > 1 {
		return v.fail(u.failure())
	}
	return true
}

// part applies one of several schemas for the same value. The schema does not see what the others have evaluated, and
// what it evaluates is added to seen only if the value is valid under it.
func (v *validator) part(n *node, raw []byte, seen *positions) bool {
	if seen == nil {
		return v.check(n, raw, nil)
	}
	var own positions
	if !v.check(n, raw, &own) || !v.spend(3*stepWork+2*len(own)) {
		return false
	}
	for index, isEvaluated := range own {
		if isEvaluated {
			seen.add(index)
		}
	}
	return true
}

// try is like part, for a schema whose failure is not a fault in itself.
func (v *validator) try(n *node, raw []byte, seen *positions) bool {
	wasQuiet := v.quiet
	v.quiet = true
	valid := v.part(n, raw, seen)
	v.quiet = wasQuiet
	return valid
}

// halted reports whether the value has been refused and nothing more will be reported.
func (v *validator) halted() bool { return v.exhausted() || len(v.details) >= maxDetails }

func (v *validator) haltReason() string { return cmp.Or(v.reason, tooCostly) }

// continues reports whether to go on checking, given the verdict so far.
func (v *validator) continues(valid bool) bool { return !v.halted() && (valid || !v.quiet) }

// fail reports a fault in the value at v.path. It always returns false.
func (v *validator) fail(message string) bool {
	if v.quiet || v.halted() {
		return false
	}
	detail := protocol.Detail{Path: v.path.pointer(v.base), Message: message}
	if !slices.Contains(v.details, detail) {
		v.details = append(v.details, detail)
	}
	// Repeated faults do not count towards maxDetails, so only the budget limits them.
	v.spend(slowStepWork + 8*len(detail.Path))
	return false
}
