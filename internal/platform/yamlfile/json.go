package yamlfile

import (
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

// JSON converts the value to compact JSON. Keys keep their case and order, and numbers keep their digits. It returns
// nil if the value is absent.
func (v Value) JSON() []byte {
	if !v.IsSet() {
		return nil
	}
	return v.appendJSON(nil, 0)
}

const maxJSONDepth = 256

func (v Value) appendJSON(out []byte, depth int) []byte {
	switch source := v.node.source; {
	case depth > maxJSONDepth:
		v.Problem("nests deeper than the limit of %d", maxJSONDepth)
		return append(out, "null"...)
	case source.Kind == yaml.MappingNode:
		out = append(out, '{')
		for key, member := range v.Members() {
			out = append(appendString(separate(out), key), ':')
			out = member.appendJSON(out, depth+1)
		}
		return append(out, '}')
	case source.Kind == yaml.SequenceNode:
		out = append(out, '[')
		for _, item := range v.List() {
			out = item.appendJSON(separate(out), depth+1)
		}
		return append(out, ']')
	case !v.IsSet():
		return append(out, "null"...)
	case source.ShortTag() == "!!bool":
		return strconv.AppendBool(out, v.Bool(false))
	case source.Style == 0 && isNumber(source.Value):
		// The parser takes a number too large for a float64 for text, so the tag cannot decide this.
		return append(out, source.Value...)
	case source.ShortTag() == "!!int" || source.ShortTag() == "!!float":
		number := strings.TrimPrefix(strings.ReplaceAll(source.Value, "_", ""), "+")
		if !isNumber(number) {
			v.Problem("is not a number as JSON writes them; write it like 7 or 0.5, or quote it if it is text")
			number = "0"
		}
		return append(out, number...)
	default:
		v.refusePrivateKey()
		return appendString(out, source.Value)
	}
}

// separate adds the comma that goes before every member or item but the first.
func separate(out []byte) []byte {
	if last := out[len(out)-1]; last == '{' || last == '[' {
		return out
	}
	return append(out, ',')
}

func appendString(out []byte, s string) []byte {
	out, _ = jsontext.AppendQuote(out, s) // Only invalid UTF-8 fails, and the parser has refused that.
	return out
}

func isNumber(s string) bool { return jsontext.Value(s).Kind() == '0' && jsontext.Value(s).IsValid() }
