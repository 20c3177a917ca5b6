package condition

import (
	"bytes"
	"slices"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// kind is a type as a policy's author thinks of it, in the words of error messages. All numbers are of one kind.
type kind string

const (
	kindNull      kind = "null"
	kindBool      kind = "a boolean"
	kindNumber    kind = "a number"
	kindString    kind = "a string"
	kindBytes     kind = "bytes"
	kindList      kind = "a list"
	kindMap       kind = "an object"
	kindTimestamp kind = "a timestamp"
	kindDuration  kind = "a duration"
	kindType      kind = "a type"
	kindOptional  kind = "an optional value"
	// kindUnknown is for an expression whose type is not known before it runs.
	kindUnknown kind = "a value of unknown type"
)

func kindOfType(t *types.Type) kind {
	switch t.Kind() {
	case types.NullTypeKind:
		return kindNull
	case types.BoolKind:
		return kindBool
	case types.IntKind, types.UintKind, types.DoubleKind:
		return kindNumber
	case types.StringKind:
		return kindString
	case types.BytesKind:
		return kindBytes
	case types.ListKind:
		return kindList
	case types.MapKind:
		return kindMap
	case types.TimestampKind:
		return kindTimestamp
	case types.DurationKind:
		return kindDuration
	case types.TypeKind:
		return kindType
	case types.OpaqueKind:
		return kindOptional
	}
	return kindUnknown
}

func kindOf(v ref.Val) kind {
	t, _ := v.Type().(*types.Type)
	return kindOfType(t)
}

// strictMap is a map in which looking for a key of the wrong kind is an error. In CEL's own, that key is just absent.
type strictMap struct {
	traits.Mapper
	keyKind kind
}

func (m strictMap) Find(key ref.Val) (ref.Val, bool) {
	if kindOf(key) != m.keyKind {
		return mismatch(kindOf(key), m.keyKind), false
	}
	return m.Mapper.Find(key)
}

// makeStrict converts a map that is written in a condition.
func makeStrict(literal ref.Val) ref.Val {
	m := strictMap{literal.(traits.Mapper), kindString}
	for i, key := range keysOf(m) {
		if i > 0 && kindOf(key) != m.keyKind {
			return mismatch(kindOf(key), m.keyKind)
		}
		m.keyKind = kindOf(key)
	}
	return m
}

func keysOf(m traits.Mapper) (keys []ref.Val) {
	for it := m.Iterator(); it.HasNext() == types.True; {
		keys = append(keys, it.Next())
	}
	return keys
}

// sortedKeys is the function keys().
func sortedKeys(v ref.Val) ref.Val {
	m, ok := v.(strictMap)
	if !ok || m.keyKind != kindString {
		return failure("keys() is applied to %s", kindOf(v))
	}
	keys := keysOf(m)
	slices.SortFunc(keys, func(a, b ref.Val) int {
		return strings.Compare(string(a.(types.String)), string(b.(types.String)))
	})
	return types.NewRefValList(types.DefaultTypeAdapter, keys)
}

// requireList guards a macro. Given an object, it would look at the keys, so {"0": "x"} would seem to have no "x".
func requireList(v ref.Val) ref.Val {
	switch kindOf(v) {
	case kindList:
		return v
	case kindMap:
		return failure("a list is needed, and the value is an object; use keys() if its keys are meant")
	}
	return failure("a list is needed, and the value is %s", kindOf(v))
}

// itemsOrKeys gives a macro the items of a list or the keys of an object.
func itemsOrKeys(v ref.Val) ref.Val {
	if kindOf(v) == kindMap {
		return sortedKeys(v)
	}
	return requireList(v)
}

// decodeObject converts a JSON object. No text at all stands for the empty object.
func decodeObject(object []byte) ref.Val {
	if len(object) == 0 {
		object = []byte("{}")
	}
	value, err := decode(jsontext.NewDecoder(bytes.NewBuffer(object)))
	if err != nil || kindOf(value) != kindMap {
		return failure("the facts or claims are not a valid JSON object")
	}
	return value
}

func decode(decoder *jsontext.Decoder) (ref.Val, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case 'n':
		return types.NullValue, nil
	case 't', 'f':
		return types.Bool(token.Bool()), nil
	case '"':
		return types.String(token.String()), nil
	case '0':
		return decodeNumber(token.String()), nil
	}
	// An object is read as a list of names and values in turn.
	opening := token.Kind()
	var items []ref.Val
	for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
		item, err := decode(decoder)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := decoder.ReadToken(); err != nil {
		return nil, err
	}
	if opening == '[' {
		return types.NewRefValList(types.DefaultTypeAdapter, items), nil
	}
	members := make(map[ref.Val]ref.Val, len(items)/2)
	for pair := range slices.Chunk(items, 2) {
		members[pair[0]] = pair[1]
	}
	return strictMap{types.NewRefValMap(types.DefaultTypeAdapter, members), kindString}, nil
}

// decodeNumber gives an error in the place of a number that is not exact, so only a condition that uses it fails. Only
// a claim can hold one.
func decodeNumber(text string) ref.Val {
	switch number, exact := protocol.ParseNumber(text); {
	case !exact:
		return failure("a number is too large or has too many digits")
	case number.IsInt:
		return types.Int(number.Int)
	default:
		return types.Double(number.Float)
	}
}
