package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
)

// The limits on the facts of one delegation.
const (
	MaxFacts     = 16
	MaxFactBytes = 4 << 10
	// MaxWrittenFactBytes allows for facts in which every character is written as an escape.
	MaxWrittenFactBytes = 6 * MaxFactBytes

	maxFactNesting = 16
)

// FactNameRule says in words what ValidFactName accepts, for error messages.
const FactNameRule = "1 to 63 of the characters A-Z a-z 0-9 _, and not start with a digit"

// ValidFactName reports whether s can name a fact. A condition can then read it as facts.NAME.
func ValidFactName(s string) bool {
	return ValidName(s) && !strings.ContainsAny(s, ".-") && (s[0] < '0' || s[0] > '9')
}

// Facts are the values from a context that a policy may judge, as a JSON object. The text is canonical: keys are
// sorted, and each string and number has one spelling. So == compares the values. With no facts it is "".
//
// Make it with ParseFacts, or by decoding a message.
type Facts string

var errFactsTooLarge = fmt.Errorf("must take at most %d bytes together", MaxFactBytes)

// ParseFacts checks a JSON object of facts. Nil stands for none. The error may name a fact, but never quotes a value.
func ParseFacts(object Raw) (Facts, *Error) {
	if object == nil {
		return "", nil
	}
	if !object.IsObject() {
		return "", Invalid("/facts", "must be an object")
	}
	if len(object) > MaxWrittenFactBytes {
		return "", Invalid("/facts", "%v", errFactsTooLarge)
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(object))
	text, err := appendCanonical(make([]byte, 0, len(object)), decoder)
	if err != nil {
		return "", factFault(decoder, err)
	}
	if len(text) > MaxFactBytes {
		return "", Invalid("/facts", "%v", errFactsTooLarge)
	}
	if string(text) == "{}" {
		return "", nil
	}
	return Facts(text), nil
}

// factFault names the fact at which the decoder stopped. The keys inside a fact are part of its value, so they are
// left out.
func factFault(decoder *jsontext.Decoder, err error) *Error {
	at := decoder.StackPointer()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		at = syntax.JSONPointer
		err = errors.New("is not valid JSON, or has half of a surrogate pair")
		if errors.Is(syntax, jsontext.ErrDuplicateName) {
			err = errors.New("has a duplicate key")
		}
	}
	for name := range at.Tokens() {
		if ValidFactName(name) && decoder.StackDepth() > 0 {
			return Invalid("/facts/"+name, "%v", err)
		}
		break
	}
	return Invalid("/facts", "%v", err)
}

// appendCanonical appends the decoder's next value in its canonical form.
func appendCanonical(text []byte, decoder *jsontext.Decoder) ([]byte, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	if decoder.StackDepth() > maxFactNesting+1 {
		return nil, fmt.Errorf("is nested deeper than %d levels", maxFactNesting)
	}
	switch token.Kind() {
	case '{':
		return appendCanonicalObject(text, decoder)
	case '[':
		return appendCanonicalArray(text, decoder)
	case '"':
		return jsontext.AppendQuote(text, token.String())
	case '0':
		number, exact := ParseNumber(token.String())
		if !exact {
			return nil, errors.New("has a number that neither a 64-bit integer nor a double holds exactly; " +
				"round it, or send it as a string")
		}
		return number.append(text), nil
	}
	return append(text, token.String()...), nil
}

func appendCanonicalArray(text []byte, decoder *jsontext.Decoder) (_ []byte, err error) {
	text = append(text, '[')
	for first := true; decoder.PeekKind() != ']'; first = false {
		if !first {
			text = append(text, ',')
		}
		if text, err = appendCanonical(text, decoder); err != nil {
			return nil, err
		}
	}
	_, err = decoder.ReadToken()
	return append(text, ']'), err
}

type member struct {
	name  string
	value []byte
}

func appendCanonicalObject(text []byte, decoder *jsontext.Decoder) ([]byte, error) {
	check := checkKeys
	if decoder.StackDepth() == 1 {
		check = checkFactNames
	}
	var members []member
	for decoder.PeekKind() != '}' {
		name, err := decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		m := member{name: name.String()}
		if m.value, err = appendCanonical(nil, decoder); err != nil {
			return nil, err
		}
		members = append(members, m)
	}
	if _, err := decoder.ReadToken(); err != nil {
		return nil, err
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	text = append(text, '{')
	for i, m := range members {
		if i > 0 {
			text = append(text, ',')
		}
		// The decoder has checked that the name is valid UTF-8.
		text, _ = jsontext.AppendQuote(text, m.name)
		text = append(append(text, ':'), m.value...)
	}
	return append(text, '}'), check(members)
}

func checkFactNames(facts []member) error {
	limit := MaxFacts
	if slices.ContainsFunc(facts, func(m member) bool { return m.name == AnswerFact }) {
		limit++
	}
	if len(facts) > limit {
		return fmt.Errorf("must be at most %d", MaxFacts)
	}
	if slices.ContainsFunc(facts, func(m member) bool { return !ValidFactName(m.name) }) {
		return errors.New("has a name that is not valid: it must be " + FactNameRule)
	}
	return nil
}

// checkKeys refuses keys that differ only in case. An agent that ignores case, as Go's encoding/json does, could read
// one of them where the policy has judged the other.
func checkKeys(members []member) error {
	seen := make(map[string]bool, len(members))
	for _, m := range members {
		folded := strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, m.name)
		if seen[folded] {
			return errors.New("has two keys that differ only in case")
		}
		seen[folded] = true
	}
	return nil
}

// All yields the name and the JSON of each fact, in the order of the names.
func (f Facts) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		decoder := jsontext.NewDecoder(strings.NewReader(string(f)))
		_, _ = decoder.ReadToken() // The text is empty, or begins with a brace.
		for decoder.PeekKind() == '"' {
			token, _ := decoder.ReadToken()
			name := token.String()
			value, err := decoder.ReadValue()
			if err != nil || !yield(name, string(value)) {
				return
			}
		}
	}
}

// MarshalJSONTo writes the object.
func (f Facts) MarshalJSONTo(enc *jsontext.Encoder) error {
	if f == "" {
		f = "{}"
	}
	return enc.WriteValue(jsontext.Value(f))
}

// UnmarshalJSONFrom applies ParseFacts.
func (f *Facts) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	var object Raw
	if err := object.UnmarshalJSONFrom(dec); err != nil {
		return err
	}
	facts, fault := ParseFacts(object)
	if fault != nil {
		return fault
	}
	*f = facts
	return nil
}
