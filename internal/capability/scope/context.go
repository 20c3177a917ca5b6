// Package scope cuts a delegation's context down to what the delegate declared, and validates contexts and results
// against JSON Schemas (RFC-013 section 8.4). It does no I/O.
//
// Values are never decoded and encoded again. Pruning cuts ranges out of the caller's bytes, and validation reads those
// bytes in place.
//
// The jsonschema library compiles schemas, resolves references and checks formats. The walk through a value is written
// here, because no library can do it within our limits. Libraries need the value as a tree many times its size, keep an
// error for every bad item, quote values in their errors, and cannot be stopped when a peer's schema asks for
// exponential work. Pruning must also ask many times whether a part of a value satisfies a branch.
package scope

import (
	"bytes"
	"maps"
	"slices"

	"imdp/internal/protocol"
)

// Input is one context type that a capability declares. A nil Schema accepts the type whole.
type Input struct {
	Type     string
	Required bool
	Schema   *Schema
}

// Context is an object that is keyed by context type. It shares memory with the bytes that it was made from.
// The zero value is the empty object.
type Context struct {
	data []byte
	// lengths saves a scanner from reading the members again only to find their ends.
	lengths knownLengths
	// depth is how many objects and arrays are nested in data, including the outermost.
	depth int
}

// Scoped is a context in the form in which it may leave this process.
type Scoped struct {
	// Payload is the input itself, not a copy, when nothing was dropped.
	Payload protocol.Raw
	// Types are the context types in Payload, in the order of the inputs.
	Types []string
	// Withheld points at what was dropped. It holds at most 1000 JSON Pointers of at most 512 bytes each, followed by
	// "+N more" if there are others.
	Withheld []string
}

// Split finds the members of object, which must be valid JSON without duplicate keys, as a decoded protocol.Raw is.
// Nil stands for the empty object, and a member that is null counts as absent.
func Split(object protocol.Raw) (Context, *protocol.Error) {
	if object == nil {
		return Context{}, nil
	}
	if !object.IsObject() {
		return Context{}, protocol.Invalid("/context", "must be an object keyed by context type")
	}
	data := bytes.TrimSpace(object)
	s := unlimitedScanner()
	s.containerLength(data)
	return Context{data: data, lengths: s.lengths, depth: s.deepest}, nil
}

// CheckNesting refuses a context that has a value which nests more than limit objects and arrays.
func (c Context) CheckNesting(limit int) *protocol.Error {
	if c.depth-1 > limit {
		return protocol.TooDeep("a context value", limit)
	}
	return nil
}

// Has reports whether the context holds the type.
func (c Context) Has(contextType string) bool {
	s := unlimitedScanner()
	s.lengths = maps.Clone(c.lengths)
	for member := s.open(c.object()); member.next(); {
		if string(member.name) == contextType {
			return kindOf(member.value[0]) != nullKind
		}
	}
	return false
}

// Scope prepares a context for sending. It drops undeclared types and properties, and validates what is left.
// The error is always CONTEXT_INVALID. When there is one, only Withheld is filled in.
func (c Context) Scope(inputs []Input) (Scoped, *protocol.Error) {
	return c.scopeWithin(budgetFor(c.data), inputs)
}

func (c Context) scopeWithin(work *budget, inputs []Input) (Scoped, *protocol.Error) {
	var dropped withheld
	pass := c.prune(inputs, work, &dropped)
	// A value that has lost members may satisfy other branches than before, and the receiver will decide from what it
	// gets. So prune again until nothing changes.
	for pass.output.changed() && pass.tookDecision && pass.fault == nil && work.spend(len(c.data)) {
		pass = Context{data: pass.output.bytes()}.prune(inputs, work, &dropped)
	}
	payload := pass.output.bytes()
	types, err := pass.validateContext(payload, inputs)
	if err != nil {
		return Scoped{Withheld: dropped.list()}, err
	}
	return Scoped{Payload: payload, Types: types, Withheld: dropped.list()}, nil
}

// Check judges a context that has arrived. Anything that Scope would have dropped is CONTEXT_NOT_ALLOWED, and anything
// that Scope would have refused is CONTEXT_INVALID.
func (c Context) Check(inputs []Input) (types []string, err *protocol.Error) {
	var dropped withheld
	pass := c.prune(inputs, budgetFor(c.data), &dropped)
	if len(dropped.pointers) == 0 {
		return pass.validateContext(pass.output.bytes(), inputs)
	}
	var details []protocol.Detail
	for _, pointer := range dropped.pointers[:min(len(dropped.pointers), maxDetails)] {
		details = append(details, protocol.Detail{Path: pointer, Message: "is not declared by the capability"})
	}
	return nil, refusal(protocol.CodeContextNotAllowed, details)
}

func (c Context) object() []byte {
	if c.data == nil {
		return []byte("{}")
	}
	return c.data
}

// prune makes one pass over the context, and returns the pruner that holds the outcome.
func (c Context) prune(inputs []Input, work *budget, dropped *withheld) *pruner {
	data := c.object()
	p := newPruner(data, newValidator(work), dropped)
	p.lengths = maps.Clone(c.lengths)
	p.inputs = make([]span, len(inputs))
	object := objectCuts{end: 1}
	for member := p.open(data); member.next(); {
		p.path = append(p.path[:0], member.step())
		index := slices.IndexFunc(inputs, func(input Input) bool { return input.Type == string(member.name) })
		if kindOf(member.value[0]) == nullKind {
			p.output.dropMember(&object, member.end)
			continue
		}
		if index < 0 {
			p.withhold()
			p.output.dropMember(&object, member.end)
			continue
		}
		p.output.keepMember(&object, member.start, member.end)
		start := member.end - len(member.value)
		p.inputs[index].start = p.output.offset(start)
		if schema := inputs[index].Schema; schema != nil {
			p.onePass(schema.root, start)
		}
		p.inputs[index].end = p.output.offset(member.end)
		if p.validator.halted() {
			break
		}
	}
	return p
}

// validateContext validates the payload that p has produced, and lists its types.
func (p *pruner) validateContext(payload []byte, inputs []Input) ([]string, *protocol.Error) {
	v := p.validator
	if v.halted() {
		// The payload may be only partly pruned.
		detail := protocol.Detail{Path: p.path.pointer(""), Message: v.haltReason()}
		return nil, refusal(protocol.CodeContextInvalid, []protocol.Detail{detail})
	}
	types := make([]string, 0, len(inputs))
	for i, input := range inputs {
		v.path = append(v.path[:0], memberStep([]byte(input.Type)))
		switch value := payload[p.inputs[i].start:p.inputs[i].end]; {
		case len(value) > 0:
			types = append(types, input.Type)
			if input.Schema != nil && p.needsValidation {
				v.check(input.Schema.root, value, nil)
			}
		case input.Required:
			v.fail("is required")
		}
		if v.halted() {
			break
		}
	}
	// Validation usually finds the same fault as pruning did, and describes it better.
	details := v.report()
	if len(details) == 0 && p.fault != nil {
		details = []protocol.Detail{*p.fault}
	}
	if len(details) > 0 {
		return nil, refusal(protocol.CodeContextInvalid, details)
	}
	return types, nil
}

func refusal(code protocol.Code, details []protocol.Detail) *protocol.Error {
	err := protocol.Errorf(code, "context %s %s", protocol.Label(details[0].Path), details[0].Message)
	if len(details) > 1 {
		err.Message += "; the details list more"
	}
	err.Details = details
	return err
}
