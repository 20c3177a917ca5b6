package scope

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"imdp/internal/protocol"
)

// The library's compiler takes time that is quadratic in the number of subschemas, and keeps the pointer of each.
const (
	maxSchemaBytes   = 256 << 10
	maxSchemaParts   = 4096
	maxSchemaValues  = 16384
	maxSchemaPointer = 1024
)

// keywords is a decoded JSON object, in the form that the library takes a schema in.
type keywords = map[string]any

// document is a decoded schema.
type document struct {
	// raw is the schema as it was written.
	raw  []byte
	root any
	// objects holds every object in the document by its JSON Pointer.
	objects map[string]keywords
	// values counts all values, and parts counts the objects, arrays and booleans among them.
	values, parts int
	// refs counts the uses of $ref, and pointerBytes adds up the lengths of the parts' pointers.
	refs, pointerBytes int
}

// readDocument returns a document even when it fails, so that the caller can see how much was read.
func readDocument(schemaJSON []byte) (*document, error) {
	doc := &document{objects: map[string]keywords{}}
	if len(schemaJSON) > maxSchemaBytes {
		return doc, problem("", "is larger than %d KiB; shorten it", maxSchemaBytes>>10)
	}
	var raw protocol.Raw
	if err := protocol.Unmarshal(schemaJSON, &raw); err != nil {
		return doc, problem(err.Details[0].Path, "%s", err.Details[0].Message)
	}
	if len(raw) == 0 || kindOf(raw[0]) != objectKind && kindOf(raw[0]) != booleanKind {
		return doc, problem("", `must be an object, such as {"type": "object"}`)
	}
	doc.raw = raw
	doc.root, _ = jsonschema.UnmarshalJSON(bytes.NewReader(raw)) // It has just been found valid.
	return doc, doc.index(doc.root, "")
}

// unlimitedScanner is for work that no schema can make costly, such as reading a value once.
func unlimitedScanner() *scanner { return &scanner{budget: &budget{limit: math.MaxInt64}} }

// memory estimates how many bytes the compiled schema will take, apart from its patterns. It adds a charge for the part
// of the library's work that grows with the square of the size, so that a limit on memory also limits the time.
func (d *document) memory() int {
	kept := 1024*d.parts + 128*d.values + 4*d.pointerBytes
	// The library searches its list of subschemas for each one that it adds, and may copy the list for each $ref.
	return kept + d.parts*(d.parts/4+4*d.refs)
}

// index records the objects in a value, and checks the document's limits.
func (d *document) index(value any, at jsontext.Pointer) error {
	if len(at) > maxSchemaPointer {
		return problem(protocol.Clip(string(at), 100),
			"leads to a pointer of more than %d bytes; move deep parts under $defs", maxSchemaPointer)
	}
	d.values++
	if d.values > maxSchemaValues {
		return problem("", "has more than %d values; shorten its lists", maxSchemaValues)
	}
	switch value := value.(type) {
	case stdjson.Number:
		if _, ok := parseDecimal([]byte(value), nil); !ok {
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
	case keywords:
		d.objects[string(at)] = value
		if value["$ref"] != nil {
			d.refs++
		}
		for name, member := range value {
			if err := d.index(member, at.AppendToken(name)); err != nil {
				return err
			}
		}
	}
	d.parts++
	d.pointerBytes += len(at)
	if d.parts > maxSchemaParts {
		return problem("",
			"has more than %d objects, arrays and booleans; share repeated parts through $defs", maxSchemaParts)
	}
	return nil
}

// explain rewrites an error of the library's compiler so that it names a keyword and says how to fix it.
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
		target := protocol.Label("#" + fragment(missing.URL))
		return problem(at, "points at nothing; define %q or correct the $ref", target)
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

// find returns the pointer of the first use of a keyword whose text matches.
func (d *document) find(keyword string, matches func(string) bool) (string, bool) {
	for _, at := range slices.Sorted(maps.Keys(d.objects)) {
		if text, ok := d.objects[at][keyword].(string); ok && matches(text) {
			return at + "/" + keyword, true
		}
	}
	return "", false
}
