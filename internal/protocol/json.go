package protocol

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// JSONOptions keep the escapes in users' strings as they were written. They also accept an escape that is half of a
// surrogate pair, which the library would refuse as invalid UTF-8.
var JSONOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true))

// Raw is a user's JSON value, which is never converted to Go types. Nil stands for absent or null.
// After Unmarshal it shares memory with the input, so that no payload is copied.
type Raw []byte

// MarshalJSONTo writes the value unchanged, apart from white space.
func (r Raw) MarshalJSONTo(enc *jsontext.Encoder) error {
	if r == nil {
		return enc.WriteToken(jsontext.Null)
	}
	return enc.WriteValue(jsontext.Value(r))
}

// UnmarshalJSONFrom keeps the decoder's own bytes. That is safe only when it
// decodes from a slice, as Unmarshal does. Do not decode a Raw from a stream.
func (r *Raw) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	value, err := dec.ReadValue()
	*r = Raw(slices.Clip(value))
	if value.Kind() == 'n' {
		*r = nil
	}
	return err
}

// IsObject reports whether the value is a JSON object.
func (r Raw) IsObject() bool { return jsontext.Value(r).Kind() == '{' }

// IsString reports whether the value is a JSON string.
func (r Raw) IsString() bool { return jsontext.Value(r).Kind() == '"' }

// SHA256 is the digest of the value's bytes, in hexadecimal.
func (r Raw) SHA256() string {
	sum := sha256.Sum256(r)
	return hex.EncodeToString(sum[:])
}

// CheckNesting refuses a value, which must be valid JSON, that nests more than limit objects and arrays.
// Outer is the number of levels that imdp has put around the user's value. They do not count.
func (r Raw) CheckNesting(what string, limit, outer int) *Error {
	if r.deeperThan(limit + outer) {
		return TooDeep(what, limit)
	}
	return nil
}

// TooDeep returns the error for a value that is over limits.max_nesting.
func TooDeep(what string, limit int) *Error {
	return Errorf(CodeLimitExceeded, "%s is nested deeper than limits.max_nesting (%d)", what, limit)
}

func (r Raw) deeperThan(limit int) bool {
	if bytes.Count(r, []byte{'{'})+bytes.Count(r, []byte{'['}) <= limit {
		return false
	}
	depth := 0
	quoted := false
	for i := 0; i < len(r); i++ {
		switch c := r[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
			if depth > limit {
				return true
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return false
}

// Marshal encodes a message. It is for this program's own types, whose raw
// values were checked when they were decoded, so a failure is a bug and panics.
func Marshal(v any) []byte {
	out, err := json.Marshal(v, JSONOptions, jsontext.AllowDuplicateNames(true))
	if err != nil {
		panic(err)
	}
	return out
}

// Hole marks a payload's place in a message for MarshalAround. It is random, so no input can contain it.
var Hole = Raw(`"` + rand.Text() + `"`)

// MarshalAround is Marshal for a message that has a Hole for each of the payloads, in order. They are
// valid JSON already, so each is copied once, exactly as it was written, and is not read again.
func MarshalAround(v any, payloads ...Raw) []byte {
	rest := Marshal(v)
	parts := make([][]byte, 0, 2*len(payloads)+1)
	for _, payload := range payloads {
		before, after, _ := bytes.Cut(rest, Hole)
		if payload == nil {
			payload = Raw("null")
		}
		parts = append(parts, before, payload)
		rest = after
	}
	return bytes.Join(append(parts, rest), nil)
}

// Unmarshal decodes a message: unknown fields are ignored, duplicate keys are
// refused and case matters. The error names the field and never its value.
func Unmarshal(data []byte, v any) *Error { return unmarshal(data, v, JSONOptions) }

// UnmarshalStrict is Unmarshal for what people type, where an unknown field is probably a typo.
func UnmarshalStrict(data []byte, v any) *Error { return unmarshal(data, v, strictOptions) }

var strictOptions = json.JoinOptions(JSONOptions, json.RejectUnknownMembers(true))

func unmarshal(data []byte, v any, options json.Options) *Error {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if !utf8.Valid(data) {
		return Invalid("", "is not UTF-8")
	}
	err := json.Unmarshal(data, v, options)
	for range maxUsageRepairs {
		data = quoteNonFiniteUsage(data, err)
		if data == nil {
			break
		}
		err = json.Unmarshal(data, v, options)
	}
	if err == nil {
		return nil
	}
	if fault := AsError(err); fault != nil {
		return fault
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return Invalid(clipPointer(syntax.JSONPointer), "is a duplicate key")
		}
		return Invalid(clipPointer(syntax.JSONPointer), "is not valid JSON at byte %d", syntax.ByteOffset)
	}
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		if errors.Is(err, json.ErrUnknownName) {
			return Invalid(clipPointer(semantic.JSONPointer), "is not a known field")
		}
		return Invalid(clipPointer(semantic.JSONPointer), "must be %s", describe(semantic.GoType))
	}
	return Invalid("", "is not valid JSON")
}

func clipPointer(p jsontext.Pointer) string { return Clip(string(p), maxLabelLength) }

// kindNames say which JSON value a field of each Go kind needs. Any other kind needs an object.
var kindNames = map[reflect.Kind]string{
	reflect.String:  "a string",
	reflect.Bool:    "true or false",
	reflect.Int:     "a whole number that fits 64 bits",
	reflect.Int64:   "a whole number that fits 64 bits",
	reflect.Float64: "a number",
	reflect.Slice:   "an array",
}

func describe(t reflect.Type) string {
	if t == nil {
		return "of another type"
	}
	return cmp.Or(kindNames[t.Kind()], "an object")
}
