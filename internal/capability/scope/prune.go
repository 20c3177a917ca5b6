package scope

import (
	"fmt"
	"slices"
	"sync"

	"imdp/internal/protocol"
)

const maxWithheld = 1000

var pruners = sync.Pool{New: func() any { return new(pruner) }}

// pruner cuts undeclared members out of data in one pass.
//
// Several schemas may speak of one value. They are carried along as a set,
// because merging them at compile time can take exponential space.
type pruner struct {
	data []byte
	// builds is false on the way in, where only the pointers are wanted.
	builds bool
	// out is nil until the first cut; then it holds what is kept of data[:copied].
	out    []byte
	copied int

	dropped  []string
	unlisted int
	fault    *protocol.Detail

	reader *reader
	base   int // of the reader in data
	budget budget
	path   path
	// sets is a stack with a set of schemas for each open object or array.
	sets []*node
}

func newPruner(data []byte, builds bool) *pruner {
	p := pruners.Get().(*pruner)
	p.data, p.builds, p.budget = data, builds, budgetFor(data)
	return p
}

func (p *pruner) release() {
	clear(p.path[:cap(p.path)])
	clear(p.sets[:cap(p.sets)])
	*p = pruner{path: p.path[:0], sets: p.sets[:0]}
	pruners.Put(p)
}

// prune applies a schema to the value data[start:end].
func (p *pruner) prune(root *node, start, end int) {
	kind := kindOf(p.data[start])
	if !kind.isContainer() || len(root.shape[kind]) == 0 {
		return
	}
	p.reader, p.base = openReader(p.data[start:end]), start
	defer p.reader.close()
	p.sets = p.sets[:0]
	p.include(0, root, kind)
	p.value(0, kind)
}

// value prunes the next value by the set p.sets[from:], and pops that set.
func (p *pruner) value(from int, kind valueKind) {
	switch set := p.sets[from:]; {
	case len(set) == 0:
		p.reader.value()
	case len(p.path) > maxValueDepth:
		p.giveUp()
	case kind == objectKind:
		p.object(set)
	default:
		p.array(set)
	}
	p.sets = p.sets[:from]
}

func (p *pruner) object(set []*node) {
	r := p.reader
	r.delimiter()
	object := commas{end: p.offset()}
	for p.fault == nil && r.more() {
		quoted := r.value()
		start, name := p.offset()-len(quoted), unquote(quoted)
		p.path = append(p.path, step{name: name, index: -1})
		from, kind, admitted := len(p.sets), r.peek(), false
		for _, n := range set {
			admitted = p.admits(n, name, from, kind) || admitted
		}
		if admitted {
			p.keepMember(&object, start)
			p.value(from, kind)
			object.end = p.offset()
		} else {
			p.sets = p.sets[:from]
			r.value()
			p.withhold()
			p.cutMember(&object, p.offset())
		}
		p.path = p.path[:len(p.path)-1]
	}
	r.delimiter()
}

// admits reports whether n declares the member, and adds n's schemas for it to the set at from.
func (p *pruner) admits(n *node, name []byte, from int, kind valueKind) bool {
	if !p.spend(stepWork + len(name)/8 + matchWork(n.patternWidth, name)) {
		return false
	}
	property, named := n.properties[string(name)]
	forbidden := false
	for child := range n.memberSchemas(property, name) {
		// Even if n forbids the member, another schema may keep it, and then n's other schemas for it still prune it.
		named, forbidden = true, forbidden || child.kinds == 0
		p.include(from, child, kind)
	}
	return named && !forbidden
}

func (p *pruner) array(set []*node) {
	r := p.reader
	r.delimiter()
	for i := 0; p.fault == nil && r.more(); i++ {
		from, kind := len(p.sets), r.peek()
		p.path = append(p.path, step{index: i})
		if kind.isContainer() && p.spend(stepWork*len(set)) {
			for _, n := range set {
				p.include(from, n.itemSchema(i), kind)
				p.include(from, n.contains, kind)
			}
		}
		p.value(from, kind)
		p.path = p.path[:len(p.path)-1]
	}
	r.delimiter()
}

// include adds to the set at from those parts of n that shape a value of this kind.
func (p *pruner) include(from int, n *node, kind valueKind) {
	if n == nil || !kind.isContainer() {
		return
	}
	parts, known := n.shape[kind], p.sets[from:]
	if !p.spend(len(parts) * (len(known) + 1)) {
		return
	}
	for _, part := range parts {
		if !slices.Contains(known, part) {
			p.sets = append(p.sets, part)
		}
	}
}

func (p *pruner) offset() int { return p.base + p.reader.offset() }

func (p *pruner) spend(work int) bool {
	if !p.budget.spend(work) {
		p.giveUp()
	}
	return p.fault == nil
}

func (p *pruner) giveUp() {
	if p.fault == nil {
		p.fault = &protocol.Detail{Path: p.path[:1].pointer(""), Message: tooCostly}
	}
}

// withhold notes that the value at p.path is dropped.
func (p *pruner) withhold() {
	limit := maxDetails
	if p.builds {
		limit = maxWithheld
	}
	switch {
	case p.fault != nil:
	case len(p.dropped) < limit:
		p.dropped = append(p.dropped, p.path.pointer(""))
	default:
		p.unlisted++
	}
}

func (p *pruner) withheld() []string {
	if p.unlisted > 0 {
		return append(p.dropped, fmt.Sprintf("+%d more", p.unlisted))
	}
	return p.dropped
}

// commas follows one object, so that cuts leave exactly one comma between kept members.
type commas struct {
	end       int // of the last member, kept or not
	kept, cut bool
}

// cutMember drops the member that ends at end, with the comma before it.
func (p *pruner) cutMember(object *commas, end int) {
	p.cut(object.end, end)
	object.end, object.cut = end, true
}

// keepMember drops the comma before the member at start if that member has become the first.
func (p *pruner) keepMember(object *commas, start int) {
	if object.cut && !object.kept {
		p.cut(object.end, start)
	}
	object.kept = true
}

func (p *pruner) cut(start, end int) {
	if !p.builds || p.fault != nil {
		return
	}
	if p.out == nil {
		p.out = make([]byte, 0, len(p.data)-(end-start))
	}
	p.out = append(p.out, p.data[p.copied:start]...)
	p.copied = end
}

// outputOffset maps an offset in data, at or after the last cut, to one in the output.
func (p *pruner) outputOffset(offset int) int { return len(p.out) + offset - p.copied }

func (p *pruner) output() []byte {
	if p.out == nil {
		return p.data
	}
	out := append(p.out, p.data[p.copied:]...)
	if len(out) < cap(out)/4 {
		// A payload may wait for hours, and should not hold on to the room of what was dropped.
		return slices.Clone(out)
	}
	return out
}
