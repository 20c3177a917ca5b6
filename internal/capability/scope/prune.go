package scope

import (
	"fmt"
	"slices"

	"imdp/internal/protocol"
)

// pruner cuts undeclared members out of one piece of JSON.
type pruner struct {
	*scanner
	// validator tries branches. It shares the scanner.
	validator *validator
	output    output
	path      path
	// withheld is nil in a trial of a branch, where nothing is reported.
	withheld *withheld
	// fault is the first reason that was found to refuse the value.
	fault *protocol.Detail
	// tookDecision says that some shape depended on the contents of the value.
	tookDecision bool
	// needsValidation says that onePass could not show that the pruned value is valid.
	needsValidation bool
	// keepsAll makes onePass validate the value as it is, and cut nothing.
	keepsAll bool
	// inputs says where in the output the value of each context type is. The span of an absent type is empty.
	inputs []span
}

type span struct{ start, end int }

func newPruner(data []byte, v *validator, list *withheld) *pruner {
	return &pruner{scanner: &v.scanner, validator: v, output: output{data: data}, withheld: list}
}

// value prunes raw, which starts at the given offset in the data.
func (p *pruner) value(s *shape, raw []byte, offset int) {
	kind := kindOf(raw[0])
	if s.isWhole() || !kind.isContainer() || kind == arrayKind && s.keepsItemsWhole() {
		return
	}
	if len(p.path) > maxValueDepth {
		p.exhaust()
	}
	isObject := kind == objectKind
	object := objectCuts{end: offset + 1}
	for entry := p.open(raw); entry.next(); {
		if !isObject && !kindOf(entry.value[0]).isContainer() {
			continue
		}
		p.path = append(p.path, entry.step())
		inner, covered := p.child(s, &entry)
		if isObject && covered == undeclared {
			p.withhold()
			p.output.dropMember(&object, offset+entry.end)
		} else {
			p.output.keepMember(&object, offset+entry.start, offset+entry.end)
			p.value(inner, entry.value, offset+entry.end-len(entry.value))
		}
		p.path = p.path[:len(p.path)-1]
	}
}

// satisfies reports whether a value is valid under a branch, either as it is or once that branch alone has pruned it.
func (p *pruner) satisfies(branch *node, raw []byte) bool {
	p.tookDecision = true
	key := memoKey{branch, &raw[0]}
	if answer, known := p.validator.trials[key]; known {
		return answer
	}
	before := p.spent
	answer := false
	if !p.hasWrongMember(branch, raw) {
		answer = p.validator.try(branch, raw, nil) || p.validOncePruned(branch, raw)
	}
	p.validator.trials.remember(key, answer, p.spent-before)
	return answer
}

// hasWrongMember reports whether a member that n declares is invalid in a way that pruning cannot change. Most branches
// that fail do so for this reason, and finding it needs neither a copy nor a look inside the members.
func (p *pruner) hasWrongMember(n *node, raw []byte) bool {
	if kindOf(raw[0]) != objectKind || !p.spend(stepWork) {
		return false
	}
	for member := p.open(raw); len(n.properties) > 0 && len(n.patterns) == 0 && member.next(); {
		schema := n.properties[string(member.name)].schema
		if schema == nil || schema.kinds == 0 {
			continue
		}
		kind := kindOf(member.value[0])
		if !schema.kinds.has(kind) || !kind.isContainer() && !p.validator.try(schema, member.value, nil) {
			return true
		}
	}
	return slices.ContainsFunc(n.allOf, func(part *node) bool { return p.hasWrongMember(part, raw) })
}

func (p *pruner) validOncePruned(branch *node, raw []byte) bool {
	p.spend(8 * stepWork)
	trial := newPruner(raw, p.validator, nil)
	trial.path = p.path
	trial.value(trial.shapeOf(branch, raw), raw, 0)
	if !trial.output.changed() || !p.spend(len(raw)) || trial.fault != nil {
		return false
	}
	// The copy has a validator of its own, so that nothing remembers its addresses and keeps it in memory.
	return newValidator(p.budget).try(branch, trial.output.bytes(), nil)
}

// refuse records why the value at p.path cannot be pruned.
func (p *pruner) refuse(message string) {
	if p.fault != nil {
		return
	}
	p.fault = &protocol.Detail{Message: message}
	if p.withheld != nil {
		p.fault.Path = p.path.pointer("")
	}
}

// withhold records that the value at p.path is dropped.
func (p *pruner) withhold() {
	switch list := p.withheld; {
	case list == nil || p.exhausted():
	case len(list.pointers) < maxWithheld:
		list.pointers = append(list.pointers, p.path.pointer(""))
	default:
		list.unlisted++
	}
}

const maxWithheld = 1000

// withheld holds the pointers of the first values that were dropped, and counts the others.
type withheld struct {
	pointers []string
	unlisted int
}

func (w *withheld) list() []string {
	if w.unlisted > 0 {
		return append(w.pointers, fmt.Sprintf("+%d more", w.unlisted))
	}
	return w.pointers
}

// output is data with some ranges cut out. The cuts must be made from left to right.
type output struct {
	data []byte
	// kept is nil until the first cut. After that it holds what is kept of data[:copied].
	kept   []byte
	copied int
}

// objectCuts tracks the cuts in one object, so that they leave exactly one comma between the kept members.
type objectCuts struct {
	// end is where the previous member ends, whether it was kept or not.
	end                 int
	keptAny, droppedAny bool
}

// dropMember cuts out the member that ends at end, together with the comma before it.
func (o *output) dropMember(object *objectCuts, end int) {
	o.cut(object.end, end)
	object.end = end
	object.droppedAny = true
}

// keepMember cuts out the comma before a member, if that member has become the first.
func (o *output) keepMember(object *objectCuts, start, end int) {
	if object.droppedAny && !object.keptAny {
		o.cut(object.end, start)
	}
	object.end = end
	object.keptAny = true
}

func (o *output) cut(start, end int) {
	if o.kept == nil {
		o.kept = make([]byte, 0, len(o.data)-(end-start))
	}
	o.kept = append(o.kept, o.data[o.copied:start]...)
	o.copied = end
}

// offset converts an offset in the data, at or after the last cut, to one in what is left.
func (o *output) offset(inData int) int { return len(o.kept) + inData - o.copied }

func (o *output) changed() bool { return o.kept != nil }

// bytes returns what is left. That is the data itself, and not a copy, if nothing was cut.
func (o *output) bytes() []byte {
	if !o.changed() {
		return o.data
	}
	left := append(o.kept, o.data[o.copied:]...)
	if len(left) < cap(left)/4 {
		// A payload may wait for hours, and should not hold the memory of what was dropped.
		return slices.Clone(left)
	}
	return left
}
