// Package scope trims a delegation's context to what the delegate declared and
// validates it (RFC-013 section 8.4). It does no I/O.
//
// Values are never re-encoded: pruning cuts ranges out of the caller's bytes,
// and validation reads those bytes as a stream.
package scope

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// Input is one context type that a capability declares. A nil Schema admits the type whole.
type Input struct {
	Type     string
	Required bool
	Schema   *Schema
}

// Context is the members of a context object. It shares memory with the bytes
// that it was split from. The zero value is the empty object.
type Context struct {
	data    []byte
	members []member
}

// member holds offsets, not slices, so that an object of a million tiny members stays cheap.
type member struct{ name, nameEnd, value, end uint32 }

// Scoped is a context as it may leave this process.
type Scoped struct {
	// Payload is the input itself, not a copy, when nothing was dropped.
	Payload protocol.Raw
	// Types are those in Payload, in the order of the inputs.
	Types []string
	// Withheld points at what was dropped: at most 1000 JSON Pointers of at
	// most 512 bytes, then "+N more" if there are others.
	Withheld []string
}

// Split finds the members of object, which must be valid JSON without duplicate
// keys. Nil stands for the empty object, and a null member counts as absent.
func Split(object protocol.Raw) (Context, *protocol.Error) {
	if object == nil {
		return Context{}, nil
	}
	if !object.IsObject() {
		return Context{}, protocol.Invalid("/context", "must be an object keyed by context type")
	}
	c := Context{data: object, members: make([]member, 0, 4)}
	r := openReader(object)
	defer r.close()
	for r.delimiter(); r.more(); {
		name := r.value()
		nameEnd := r.offset()
		value := r.value()
		end := r.offset()
		c.members = append(
			c.members,
			member{uint32(nameEnd - len(name)), uint32(nameEnd), uint32(end - len(value)), uint32(end)},
		)
	}
	if r.delimiter(); r.broken {
		return Context{}, protocol.Invalid("/context", "is not valid JSON")
	}
	return c, nil
}

// Has reports whether the context holds the type.
func (c Context) Has(contextType string) bool {
	return slices.ContainsFunc(c.members, func(m member) bool {
		return !c.isNull(m) && string(c.name(m)) == contextType
	})
}

// Scope is the way out: it drops undeclared types and properties, then validates
// what is left. With an error, which is CONTEXT_INVALID, only Withheld is filled.
func (c Context) Scope(inputs []Input) (Scoped, *protocol.Error) {
	p := newPruner(c.data, true)
	defer p.release()
	spans := c.prune(p, inputs)
	payload := p.output()
	types, err := admit(p, payload, spans, inputs)
	if err != nil {
		return Scoped{Withheld: p.withheld()}, err
	}
	if payload == nil {
		payload = []byte("{}")
	}
	return Scoped{Payload: payload, Types: types, Withheld: p.withheld()}, nil
}

// Check is the way in: anything that Scope would have dropped is
// CONTEXT_NOT_ALLOWED, and anything that it would have refused is CONTEXT_INVALID.
func (c Context) Check(inputs []Input) (types []string, err *protocol.Error) {
	p := newPruner(c.data, false)
	defer p.release()
	spans := c.prune(p, inputs)
	if len(p.dropped) == 0 {
		return admit(p, c.data, spans, inputs)
	}
	details := make([]protocol.Detail, len(p.dropped))
	for i, pointer := range p.dropped {
		details[i] = protocol.Detail{Path: pointer, Message: "is not declared by the capability"}
	}
	return nil, refusal(protocol.CodeContextNotAllowed, details)
}

// span is where a type's value lies in the pruned context. The zero value means absent.
type span struct{ start, end int }

// prune runs p over the context and returns a span for each input.
func (c Context) prune(p *pruner, inputs []Input) []span {
	spans := make([]span, len(inputs))
	var object commas
	for i, m := range c.members {
		if i == 0 {
			object.end = int(m.name)
		}
		if c.isNull(m) {
			p.cutMember(&object, int(m.end))
			continue
		}
		name := c.name(m)
		p.path = append(p.path[:0], step{name: name, index: -1})
		declared := slices.IndexFunc(inputs, func(in Input) bool { return in.Type == string(name) })
		if declared < 0 {
			p.withhold()
			p.cutMember(&object, int(m.end))
			continue
		}
		p.keepMember(&object, int(m.name))
		start := p.outputOffset(int(m.value))
		if schema := inputs[declared].Schema; schema != nil {
			p.prune(schema.root, int(m.value), int(m.end))
		}
		object.end = int(m.end)
		spans[declared] = span{start, p.outputOffset(object.end)}
	}
	return spans
}

// admit validates the pruned context and lists its types.
func admit(p *pruner, payload []byte, spans []span, inputs []Input) ([]string, *protocol.Error) {
	if p.fault != nil {
		return nil, refusal(protocol.CodeContextInvalid, []protocol.Detail{*p.fault})
	}
	types := make([]string, 0, len(inputs))
	var details []protocol.Detail
	for i, in := range inputs {
		at := string(jsontext.Pointer("").AppendToken(in.Type))
		if s := spans[i]; s.end > 0 {
			types = append(types, in.Type)
			details = append(details, in.Schema.Validate(payload[s.start:s.end], at)...)
		} else if in.Required {
			details = append(details, protocol.Detail{Path: at, Message: "is required"})
		}
		if len(details) >= maxDetails {
			details = details[:maxDetails]
			break
		}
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

func (c Context) name(m member) []byte { return unquote(c.data[m.name:m.nameEnd]) }

func (c Context) isNull(m member) bool { return c.data[m.value] == 'n' }
