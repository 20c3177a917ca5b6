package scope

import (
	stdjson "encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"imdp/internal/protocol"
)

// The library's compiler takes time quadratic in the number of subschemas, and keeps the pointer of each.
const (
	maxSchemaBytes   = 256 << 10
	maxSchemaParts   = 4096
	maxSchemaValues  = 16384
	maxSchemaPointer = 1024
)

// document is a schema as it was written.
type document struct {
	root    any
	objects map[string]map[string]any // by JSON Pointer
	parts   int
}

func readDocument(schemaJSON []byte) (*document, error) {
	if len(schemaJSON) > maxSchemaBytes {
		return nil, problem("", "is larger than %d KiB; shorten it", maxSchemaBytes>>10)
	}
	var raw protocol.Raw
	if err := protocol.Unmarshal(schemaJSON, &raw); err != nil {
		return nil, problem(err.Details[0].Path, "%s", err.Details[0].Message)
	}
	if !raw.IsObject() && jsontext.Value(raw).Kind() != 't' && jsontext.Value(raw).Kind() != 'f' {
		return nil, problem("", "must be an object, such as {\"type\": \"object\"}")
	}
	decoder := treeDecoder{values: maxSchemaValues}
	doc := &document{root: decoder.decode(raw), objects: map[string]map[string]any{}}
	if decoder.values < 0 {
		return nil, problem("", "has more than %d values; shorten its lists", maxSchemaValues)
	}
	return doc, doc.index(doc.root, "")
}

// index records the objects and holds the document to its limits.
func (d *document) index(value any, at jsontext.Pointer) error {
	if len(at) > maxSchemaPointer {
		return problem(
			protocol.Clip(string(at), 100),
			"leads to a pointer of more than %d bytes; move deep parts under $defs",
			maxSchemaPointer,
		)
	}
	switch value := value.(type) {
	case stdjson.Number:
		if _, ok := numberSize([]byte(value)); !ok {
			return problem(string(at), tooLongNumber)
		}
		return nil
	case string, nil:
		return nil
	case []any:
		for i, item := range value {
			if err := d.index(item, at.AppendToken(strconv.Itoa(i))); err != nil {
				return err
			}
		}
	case map[string]any:
		d.objects[string(at)] = value
		for name, member := range value {
			if err := d.index(member, at.AppendToken(name)); err != nil {
				return err
			}
		}
	}
	if d.parts++; d.parts > maxSchemaParts {
		return problem(
			"",
			"has more than %d objects, arrays and booleans; share repeated parts through $defs",
			maxSchemaParts,
		)
	}
	return nil
}

// explain rewrites an error of the library's compiler so that it names a keyword and a mend.
func (d *document) explain(err error) error {
	if load, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		if at, ok := d.find("$schema", func(url string) bool { return strings.HasPrefix(url, load.URL) }); ok {
			return problem(at, "names no known draft; remove it to use draft 2020-12")
		}
		at, _ := d.find("$ref", func(ref string) bool { return !strings.HasPrefix(ref, "#") })
		return problem(at, remoteRef)
	}
	if missing, ok := errors.AsType[*jsonschema.JSONPointerNotFoundError](err); ok {
		at, _ := d.find("$ref", func(ref string) bool { return fragment(ref) == fragment(missing.URL) })
		return problem(
			at,
			"points at nothing; define %q or correct the $ref",
			protocol.Label("#"+fragment(missing.URL)),
		)
	}
	if invalid, ok := errors.AsType[*jsonschema.InvalidRegexError](err); ok {
		return problem(fragment(invalid.URL), "%v", invalid.Err)
	}
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		if cause, ok := errors.AsType[*jsonschema.ValidationError](invalid.Err); ok {
			cause = firstCause(cause)
			at := jsontext.Pointer(fragment(invalid.URL))
			for _, token := range cause.InstanceLocation {
				at = at.AppendToken(token)
			}
			return problem(string(at), "%s", describeInSchema(cause.ErrorKind))
		}
	}
	return problem("", "cannot be compiled: %s", protocol.Label(strings.ReplaceAll(err.Error(), baseURL, "")))
}

// find gives the pointer of the first such keyword whose text matches.
func (d *document) find(keyword string, matches func(string) bool) (string, bool) {
	for _, at := range slices.Sorted(maps.Keys(d.objects)) {
		if text, ok := d.objects[at][keyword].(string); ok && matches(text) {
			return at + "/" + keyword, true
		}
	}
	return "", false
}

// treeDecoder builds the library's form of a value, in which numbers keep their text.
type treeDecoder struct {
	// values is how many more may be decoded. Once it is negative the tree is incomplete.
	values int
	// numberWork is the cost of reading each number once; tooLong says that one is past reading.
	numberWork int
	tooLong    bool
}

func (t *treeDecoder) decode(raw []byte) any {
	if !kindOf(raw[0]).isContainer() {
		return t.scalar(raw)
	}
	r := openReader(raw)
	defer r.close()
	return t.next(r)
}

func (t *treeDecoder) next(r *reader) any {
	t.values--
	switch r.peek() {
	case objectKind:
		object := map[string]any{}
		for r.delimiter(); t.values >= 0 && r.more(); {
			name := string(unquote(r.value()))
			object[name] = t.next(r)
		}
		r.delimiter()
		return object
	case arrayKind:
		array := []any{}
		for r.delimiter(); t.values >= 0 && r.more(); {
			array = append(array, t.next(r))
		}
		r.delimiter()
		return array
	default:
		return t.scalar(r.value())
	}
}

func (t *treeDecoder) scalar(raw []byte) any {
	switch kindOf(raw[0]) {
	case stringKind:
		return string(unquote(raw))
	case numberKind:
		size, ok := numberSize(raw)
		t.numberWork += libraryWork + 8*size
		t.tooLong = t.tooLong || !ok
		return stdjson.Number(raw)
	case booleanKind:
		return raw[0] == 't'
	default:
		return nil
	}
}
