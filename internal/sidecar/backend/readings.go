package backend

import (
	"bytes"
	"fmt"
	"slices"

	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

// Output is what an agent produced, in a form that does not depend on its protocol. All values must be valid JSON.
type Output struct {
	// Whole is all of the output as one value, in the protocol's own form, such as a list of parts. Leave it nil
	// when Result, or the only part, is all there is.
	Whole protocol.Raw
	// Result is the value that the agent marked as its result, such as MCP's structuredContent.
	Result protocol.Raw
	Parts  []Part
}

// Part is one piece of an agent's output. A part with neither Text nor Data is a file, an image or the like.
type Part struct {
	// Text is a JSON string, as the agent wrote it.
	Text protocol.Raw
	// Breaks are the offsets in Text at which it was joined from several parts, if it was.
	Breaks []int
	Data   protocol.Raw
	// IsFile marks a text that has a file name or a URI.
	IsFile bool
	// Group tells apart texts that must not be joined, such as two files or two artifacts.
	Group string
}

// reading is one way to turn an Output into the data of a result. Its function returns the values that it finds.
type reading struct {
	what   string
	values func(Output) []protocol.Raw
}

// readings are in the order in which they are tried.
var readings = []reading{
	{"answers", wholeOutput},
	{"data parts", dataValues},
	{`values under "result"`, unwrappedValues},
	{"texts", plainText},
	{"JSON values in its text", valuesInText},
	{"lists", listOfParts},
	{"empty answers", noOutput},
}

// readingsFor puts the protocol's own form last if the schema names properties of the agent's data. Such a schema may
// accept that form by accident, for example because all its properties are optional.
func readingsFor(schema *scope.Schema) []reading {
	names := schema.PropertyNames()
	if len(names) == 0 || names["structuredContent"] {
		return readings
	}
	return slices.Concat(readings[1:], readings[:1])
}

// Read makes the answer of an agent that succeeded. Its data comes from the first reading that the output schema
// accepts. If that reading finds two different values that fit, the answer is a failure, because picking one would
// be a guess. If nothing fits, the data is the most literal reading, and the check of the result says what is wrong.
func Read(output Output, schema *scope.Schema) *agentapi.Answer {
	if output.hasOneReading() {
		// The check of the result validates the value, so the ordinary case does not pay for that twice.
		return &agentapi.Answer{Data: dataValues(output)[0]}
	}
	var literal protocol.Raw
	for _, reading := range readingsFor(schema) {
		var accepted protocol.Raw
		for _, value := range reading.values(output) {
			if literal == nil {
				literal = value
			}
			if len(schema.Validate(value, "")) > 0 {
				continue
			}
			if accepted != nil && !SameJSON(accepted, value) {
				return Failed(protocol.CodeResultInvalid,
					"the agent's answer is ambiguous: it has several %s that fit the output schema", reading.what)
			}
			accepted = value
		}
		if accepted == nil {
			continue
		}
		// A value that the agent marked as its result is complete without the parts beside it.
		if output.Result == nil && output.Whole != nil && !bytes.Equal(accepted, output.Whole) && output.hasFile() {
			return Failed(protocol.CodeResultInvalid,
				"the agent's answer has a file or an image, for which the output schema has no room; "+
					"without a schema, the result holds all of its parts")
		}
		return &agentapi.Answer{Data: accepted}
	}
	return refuse(output, literal)
}

// refuse makes the answer for an output of which no reading fits the schema.
func refuse(output Output, literal protocol.Raw) *agentapi.Answer {
	if len(noOutput(output)) > 0 {
		return Failed(protocol.CodeResultInvalid, "the agent finished with no data, but the output schema wants some")
	}
	// The faults of a lone value tell the caller more than those of the list around it.
	for _, read := range []func(Output) []protocol.Raw{dataValues, valuesInText} {
		if values := read(output); len(values) == 1 && !values[0].IsString() {
			return &agentapi.Answer{Data: values[0]}
		}
	}
	if output.Result == nil && len(output.Parts) > 1 {
		return Failed(protocol.CodeResultInvalid,
			"the agent's answer has %d separate parts, and the output schema accepts neither their list nor a "+
				"value that stands for them all", len(output.Parts))
	}
	return &agentapi.Answer{Data: literal}
}

// hasOneReading reports whether the output is a lone value that is neither a string nor a wrapper.
func (o Output) hasOneReading() bool {
	values := dataValues(o)
	return o.Whole == nil && len(values) == 1 && len(o.texts()) == 0 && Unwrap(values[0], "result") == nil
}

// hasFile reports whether the output has a part that only Whole can carry. That is a part which is neither text nor
// data, or a text file beside data. Any other text beside data is a caption.
func (o Output) hasFile() bool {
	hasData := len(dataValues(o)) > 0
	return slices.ContainsFunc(o.Parts, func(p Part) bool {
		return p.Data == nil && (p.Text == nil || p.IsFile && hasData)
	})
}

// texts returns the text parts, and the data that is a string.
func (o Output) texts() []Part {
	var texts []Part
	for _, value := range slices.Concat(dataValues(o), unwrappedValues(o)) {
		if value.IsString() {
			texts = append(texts, Part{Text: value})
		}
	}
	for _, part := range o.Parts {
		if part.Text != nil {
			texts = append(texts, part)
		}
	}
	return texts
}

func wholeOutput(o Output) []protocol.Raw {
	if o.Whole == nil {
		return nil
	}
	return []protocol.Raw{o.Whole}
}

func dataValues(o Output) []protocol.Raw {
	if o.Result != nil {
		return []protocol.Raw{o.Result}
	}
	var values []protocol.Raw
	for _, part := range o.Parts {
		if part.Data != nil {
			values = append(values, part.Data)
		}
	}
	return values
}

// unwrappedValues reads {"result": x} as x. SDKs wrap a list or a string in this way where only an object may go.
func unwrappedValues(o Output) []protocol.Raw {
	var values []protocol.Raw
	for _, value := range dataValues(o) {
		if inner := Unwrap(value, "result"); inner != nil {
			values = append(values, inner)
		}
	}
	return values
}

// Unwrap returns x if the value is an object with the one member {key: x}, and otherwise nil.
func Unwrap(value protocol.Raw, key string) protocol.Raw {
	decoder := newDecoder(value)
	if token, _ := decoder.ReadToken(); token.Kind() != '{' {
		return nil
	}
	if name, _ := decoder.ReadToken(); name.Kind() != '"' || name.String() != key {
		return nil
	}
	inner, err := decoder.ReadValue()
	end := int(decoder.InputOffset())
	if err != nil || decoder.PeekKind() != '}' {
		return nil
	}
	return value[end-len(inner) : end]
}

// plainText reads the text as a string. Several texts of one group become its lines. Text beside a data part is only
// a caption, so it is not the answer.
func plainText(o Output) []protocol.Raw {
	// The strings are joined without being decoded, so that every escape stays as it was written.
	var lines [][]byte
	for _, part := range o.Parts {
		if part.Data != nil || part.Text != nil && part.Group != o.Parts[0].Group {
			return nil
		}
		if part.Text != nil {
			lines = append(lines, part.Text[1:len(part.Text)-1])
		}
	}
	switch {
	case len(lines) == 0:
		return nil
	case len(o.Parts) == 1:
		return []protocol.Raw{o.Parts[0].Text}
	}
	return []protocol.Raw{fmt.Appendf(nil, `"%s"`, bytes.Join(lines, []byte(`\n`)))}
}

// valuesInText reads the JSON that a text spells, or that it has in a Markdown fence or on lines of its own.
func valuesInText(o Output) []protocol.Raw {
	var values []protocol.Raw
	for _, part := range o.texts() {
		values = append(values, part.jsonValues()...)
	}
	return values
}

// listOfParts reads the parts as the items of a list, which is how Python's MCP SDK sends one. The items are the
// texts themselves or, as a second choice, the values that they spell.
func listOfParts(o Output) []protocol.Raw {
	if o.Result != nil || o.Whole == nil || len(o.Parts) < 2 || o.hasFile() {
		return nil
	}
	var texts, values []protocol.Raw
	for _, part := range o.Parts {
		item := part.Data
		if item == nil {
			item = part.Text
		}
		texts = append(texts, item)
		if value := spelledValue(part.Text); value != nil {
			item = value
		}
		values = append(values, item)
	}
	return []protocol.Raw{protocol.Marshal(texts), protocol.Marshal(values)}
}

// noOutput reads the lack of any output as null.
func noOutput(o Output) []protocol.Raw {
	if o.Result != nil || len(o.Parts) > 0 {
		return nil
	}
	return []protocol.Raw{protocol.Raw("null")}
}
