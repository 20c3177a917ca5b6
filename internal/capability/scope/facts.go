package scope

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// FactFinder reads a capability's facts from a context. It is a tree of the steps in their JSON Pointers, so that one
// walk finds them all. The zero value finds none.
type FactFinder struct {
	// key leads here from the parent. Index is the same step as a position in an array, or -1.
	key   []byte
	index int
	// pointer leads here from the top of the context.
	pointer string
	// names are the facts that end here.
	names    []string
	children []*FactFinder
}

// Add declares a fact. The pointer must be valid.
func (f *FactFinder) Add(name string, pointer jsontext.Pointer) {
	for key := range pointer.Tokens() {
		i := slices.IndexFunc(f.children, func(child *FactFinder) bool { return string(child.key) == key })
		if i < 0 {
			i = len(f.children)
			f.children = append(f.children, &FactFinder{
				key: []byte(key), index: arrayIndex(key), pointer: string(jsontext.Pointer(f.pointer).AppendToken(key)),
			})
		}
		f = f.children[i]
	}
	f.names = append(f.names, name)
}

func arrayIndex(key string) int {
	if index, err := strconv.Atoi(key); err == nil && strconv.Itoa(index) == key {
		return index
	}
	return -1
}

// Read returns the facts of a context, which must be a valid JSON object. A fact whose place is absent, or lies below a
// null, is left out. The error is always CONTEXT_INVALID.
//
// A policy may allow for an absent fact. So Read refuses a context in which a fact seems absent, or has one value,
// while an agent could read another: a key that is repeated or differs only in case, or a value of the wrong shape.
func (f *FactFinder) Read(payload protocol.Raw) (protocol.Facts, *protocol.Error) {
	if len(f.children) == 0 || payload == nil {
		return "", nil
	}
	w := factWalk{scanner: unlimitedScanner(), object: []byte{'{'}}
	if fault := w.visit(f, bytes.TrimSpace(payload)); fault != nil {
		return "", refusal(protocol.CodeContextInvalid, []protocol.Detail{*fault})
	}
	facts, fault := protocol.ParseFacts(append(bytes.TrimSuffix(w.object, []byte{','}), '}'))
	if fault != nil {
		// The paths of a CONTEXT_INVALID point into the context, and this one does not.
		return "", protocol.Errorf(protocol.CodeContextInvalid, "the context's %s", fault.Message)
	}
	return facts, nil
}

type factWalk struct {
	*scanner
	// object is the JSON of the facts so far.
	object []byte
}

func (w *factWalk) visit(at *FactFinder, value []byte) *protocol.Detail {
	for _, name := range at.names {
		if len(value) > protocol.MaxWrittenFactBytes {
			return at.fault("is too large for a fact")
		}
		w.object = append(w.object, `"`+name+`":`...)
		w.object = append(append(w.object, value...), ',')
	}
	switch {
	case len(at.children) == 0 || value[0] == 'n':
		return nil
	case value[0] == '{':
		return w.visitMembers(at, value)
	case value[0] == '[' && !slices.ContainsFunc(at.children, func(child *FactFinder) bool { return child.index < 0 }):
		return w.visitItems(at, value)
	}
	return at.fault("has the wrong type for the fact that is read from inside it")
}

func (w *factWalk) visitMembers(at *FactFinder, object []byte) *protocol.Detail {
	var seen [protocol.MaxFacts + 1]bool // One more for an answer.
	for member := w.open(object); member.next(); {
		i := slices.IndexFunc(at.children, func(child *FactFinder) bool { return bytes.Equal(child.key, member.name) })
		if i >= 0 {
			if seen[i] {
				return at.children[i].fault("is a duplicate key")
			}
			seen[i] = true
			if fault := w.visit(at.children[i], member.value); fault != nil {
				return fault
			}
			continue
		}
		for _, child := range at.children {
			if bytes.EqualFold(child.key, member.name) {
				return child.fault("holds a fact, so no key beside it may differ from it only in case")
			}
		}
	}
	return nil
}

func (w *factWalk) visitItems(at *FactFinder, array []byte) *protocol.Detail {
	for item := w.open(array); item.next(); {
		for _, child := range at.children {
			if child.index != item.index {
				continue
			}
			if fault := w.visit(child, item.value); fault != nil {
				return fault
			}
		}
	}
	return nil
}

func (f *FactFinder) fault(message string) *protocol.Detail {
	return &protocol.Detail{Path: f.pointer, Message: message}
}
