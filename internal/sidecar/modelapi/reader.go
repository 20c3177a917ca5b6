package modelapi

import (
	"bytes"
	"math"
	"strconv"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// reader picks fields out of a body that is known to be valid JSON without repeated keys, so its decoders cannot fail.
// It keeps the first fault that it finds, and then returns harmless defaults.
type reader struct{ fault *protocol.Error }

// field is one member of an object. The zero field is an absent one.
type field struct {
	name  string
	value jsontext.Value
	// end is the offset, in the object's text, at which the value ends.
	end int
}

// object holds the members that were asked for.
type object map[string]field

func (r *reader) fail(fault *protocol.Error) {
	if r.fault == nil {
		r.fault = fault
	}
}

func (r *reader) invalid(name, problem string) {
	r.fail(protocol.Errorf(protocol.CodeInvalidMessage, "`%s` %s", name, problem))
}

// newDecoder decodes value in place, without a copy.
func newDecoder(value []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(value), protocol.JSONOptions, jsontext.AllowDuplicateNames(true))
}

// eachMember reads the decoder's next value, which must be an object. For each member with one of the names, it calls
// visit, which must read that member's value. Another spelling of one of the names is a fault, because some servers
// would take it for that name.
func (r *reader) eachMember(dec *jsontext.Decoder, names []string, visit func(name string)) {
	_, _ = dec.ReadToken()
	for dec.PeekKind() == '"' {
		key, _ := dec.ReadValue()
		written := unquote(key)
		name := findName(names, written)
		if name != "" && name == string(written) {
			visit(name)
			continue
		}
		if name != "" {
			r.invalid(protocol.Label(string(written)), "must be spelt `"+name+"`")
		}
		_ = dec.SkipValue()
	}
	_, _ = dec.ReadToken()
}

// eachItem calls visit for each item if the decoder's next value is an array, and otherwise once, for that value.
// Visit must read the value.
func eachItem(dec *jsontext.Decoder, visit func()) {
	if dec.PeekKind() != '[' {
		visit()
		return
	}
	_, _ = dec.ReadToken()
	for kind := dec.PeekKind(); kind != ']' && kind != 0; kind = dec.PeekKind() {
		visit()
	}
	_, _ = dec.ReadToken()
}

// readField reads the decoder's next value.
func readField(dec *jsontext.Decoder, name string) field {
	value, _ := dec.ReadValue()
	return field{name: name, value: value, end: int(dec.InputOffset())}
}

// object returns the named members of f, which may be absent or null.
func (r *reader) object(f field, names ...string) object {
	if !f.given() {
		return nil
	}
	if f.value.Kind() != '{' {
		r.invalid(f.name, "must be an object")
		return nil
	}
	members := object{}
	dec := newDecoder(f.value)
	r.eachMember(dec, names, func(name string) { members[name] = readField(dec, name) })
	return members
}

// items calls visit for each item of f if it is an array, and otherwise for f itself, if it is given.
func (f field) items(visit func(field)) {
	if f.given() {
		dec := newDecoder(f.value)
		eachItem(dec, func() { visit(readField(dec, f.name)) })
	}
}

// given reports whether the field has a value other than null.
func (f field) given() bool { return f.value != nil && f.value.Kind() != 'n' }

// inUse reports whether the field turns anything on. An empty object does.
func (f field) inUse() bool {
	switch f.value.Kind() {
	case 'f':
		return false
	case '"', '[':
		return len(bytes.TrimSpace(f.value[1:len(f.value)-1])) > 0
	}
	return f.given()
}

// text returns the field's value if it is a string, and otherwise "".
func (f field) text() string {
	if f.value.Kind() != '"' {
		return ""
	}
	return string(unquote(f.value))
}

// flag reads true or false. Some servers would take "true" or 1 for true, so those are faults.
func (r *reader) flag(f field) bool {
	if kind := f.value.Kind(); f.given() && kind != 't' && kind != 'f' {
		r.invalid(f.name, "must be true or false")
	}
	return f.value.Kind() == 't'
}

// count reads a whole number, up to protocol.MaxTokenCount. It returns 0 for a field that is not given.
func (r *reader) count(f field) int64 {
	if !f.given() {
		return 0
	}
	n, err := strconv.ParseFloat(string(f.value), 64)
	if err != nil || n < 0 || n != math.Trunc(n) {
		r.invalid(f.name, "must be a whole number that is not negative")
		return 0
	}
	return int64(min(n, protocol.MaxTokenCount))
}

func unquote(quoted jsontext.Value) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	// Half of a surrogate pair is an error here, and becomes U+FFFD.
	text, _ := jsontext.AppendUnquote(nil, quoted)
	return text
}

// findName returns the name that is written, in any case and with or without _ and -, or "" if there is none.
// The names are in lower-case ASCII.
func findName(names []string, written []byte) string {
	const longerThanAnyName = 40
	folded := make([]byte, 0, longerThanAnyName)
	for _, c := range string(written) {
		// Going through the upper case also finds the letters outside ASCII that fold to i, k and s.
		c = unicode.ToLower(unicode.ToUpper(c))
		if c >= utf8.RuneSelf || len(folded) == longerThanAnyName {
			return ""
		}
		if c != '_' && c != '-' {
			folded = append(folded, byte(c))
		}
	}
	for _, name := range names {
		if equalWithoutUnderscores(name, folded) {
			return name
		}
	}
	return ""
}

func equalWithoutUnderscores(name string, folded []byte) bool {
	for _, c := range []byte(name) {
		if c == '_' {
			continue
		}
		if len(folded) == 0 || folded[0] != c {
			return false
		}
		folded = folded[1:]
	}
	return len(folded) == 0
}
