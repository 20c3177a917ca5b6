// Package form reads the schema of an agent's question as a list of fields for a person to fill in. It validates
// nothing: the sidecar checks the answer against the whole schema, including what a form cannot show.
package form

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// Kind says what a field takes.
type Kind string

// The kinds of field. All but JSON are types of JSON Schema.
const (
	Text    Kind = "string"
	Number  Kind = "number"
	Integer Kind = "integer"
	Boolean Kind = "boolean"
	// List is any number of the field's choices.
	List Kind = "array"
	// JSON is a value that has no simpler kind, such as an object.
	JSON Kind = "JSON"
)

// bareName is the name of the only field of a bare form.
const bareName = "answer"

// Form is the fields of one question, in the order of its schema. It has none if the question only asks for a
// confirmation.
type Form struct {
	Fields []Field
	// Bare means that the answer is not an object with the fields, but the value of the only field.
	Bare bool
}

// Field is one value of an answer.
type Field struct {
	Name, Title, Description string
	Kind                     Kind
	Required                 bool
	// Choices is empty if the field takes any value of its kind.
	Choices []Choice
	// Default is nil unless the schema has one of the field's kind.
	Default protocol.Raw
	Format  string
	Bounds  Bounds
}

// Choice is one of the values that a field takes.
type Choice struct {
	Value protocol.Raw `json:"const"`
	// Title is the schema's name for the value, or else the value as text.
	Title string `json:"title"`
}

// Bounds are the keywords that limit a field's value, as the schema wrote them.
type Bounds struct {
	Minimum   protocol.Raw `json:"minimum,omitzero"`
	Maximum   protocol.Raw `json:"maximum,omitzero"`
	MinLength protocol.Raw `json:"minLength,omitzero"`
	MaxLength protocol.Raw `json:"maxLength,omitzero"`
	MinItems  protocol.Raw `json:"minItems,omitzero"`
	MaxItems  protocol.Raw `json:"maxItems,omitzero"`
}

// keywords are the parts of a schema that a form shows.
type keywords struct {
	Bounds
	Type        protocol.Raw   `json:"type"`
	Title       string         `json:"title"`
	Description string         `json:"description"`
	Format      string         `json:"format"`
	Default     protocol.Raw   `json:"default"`
	Enum        []protocol.Raw `json:"enum"`
	EnumNames   []string       `json:"enumNames"`
	OneOf       []Choice       `json:"oneOf"`
	AnyOf       []Choice       `json:"anyOf"`
	Items       protocol.Raw   `json:"items"`
	Properties  protocol.Raw   `json:"properties"`
	Required    []string       `json:"required"`
}

// keywordsOf gives no keywords for a schema that it cannot read, such as `true`. That field then takes JSON.
func keywordsOf(schema protocol.Raw) keywords {
	var k keywords
	if !schema.IsObject() || protocol.Unmarshal(schema, &k) != nil {
		return keywords{}
	}
	if branch := branchBesideNull(schema); branch != nil {
		// The branch adds to the title, description and default around it.
		k.AnyOf = nil
		if protocol.Unmarshal(branch, &k) != nil {
			return keywords{}
		}
	}
	return k
}

// branchBesideNull returns T for {"anyOf": [T, {"type": "null"}]}, which is how Pydantic writes an optional field.
// It returns nil for any other schema.
func branchBesideNull(schema protocol.Raw) protocol.Raw {
	var union struct {
		AnyOf []protocol.Raw `json:"anyOf"`
	}
	var last keywords
	if protocol.Unmarshal(schema, &union) != nil || len(union.AnyOf) != 2 ||
		protocol.Unmarshal(union.AnyOf[1], &last) != nil || string(last.Type) != `"null"` {
		return nil
	}
	return union.AnyOf[0]
}

// Of returns the form for a schema. A question without a schema takes a text.
func Of(schema protocol.Raw) *Form {
	if schema == nil {
		schema = protocol.Raw(`{"type":"string"}`)
	}
	k := keywordsOf(schema)
	if !k.Properties.IsObject() {
		return &Form{Bare: true, Fields: []Field{k.field(bareName, true)}}
	}
	required := map[string]bool{}
	for _, name := range k.Required {
		required[name] = true
	}
	f := &Form{}
	// A map would lose the order of the properties. They have been parsed once, so the decoder cannot fail.
	dec := jsontext.NewDecoder(bytes.NewBuffer(k.Properties), protocol.JSONOptions)
	_, _ = dec.ReadToken()
	for dec.PeekKind() == '"' {
		token, _ := dec.ReadToken()
		name := token.String()
		property, _ := dec.ReadValue()
		f.Fields = append(f.Fields, keywordsOf(protocol.Raw(property.Clone())).field(name, required[name]))
	}
	return f
}

// Flat reports whether every field has a simple kind.
func (f *Form) Flat() bool {
	return !slices.ContainsFunc(f.Fields, func(field Field) bool { return field.Kind == JSON })
}

func (k keywords) field(name string, required bool) Field {
	f := Field{
		Name:        name,
		Title:       k.Title,
		Description: k.Description,
		Kind:        k.kind(),
		Required:    required,
		Choices:     k.choices(),
		Format:      k.Format,
		Bounds:      k.Bounds,
	}
	if f.Kind == List {
		f.Choices = keywordsOf(k.Items).choices()
		if !allText(f.Choices) {
			f.Kind = JSON
			f.Choices = nil
		}
	}
	if f.Kind.holds(k.Default) {
		f.Default = k.Default
	}
	return f
}

func (k keywords) kind() Kind {
	var kind Kind
	var kinds []Kind
	if protocol.Unmarshal(k.Type, &kinds) == nil {
		// A value that may be null can be left out instead.
		kinds = slices.DeleteFunc(kinds, func(kind Kind) bool { return kind == "null" })
		if len(kinds) == 1 {
			kind = kinds[0]
		}
	} else {
		_ = protocol.Unmarshal(k.Type, &kind) // The schema need not have a type.
	}
	switch {
	case slices.Contains([]Kind{Text, Number, Integer, Boolean, List}, kind):
		return kind
	case allText(k.choices()):
		return Text
	}
	return JSON
}

// choices reads an enum, or a union whose branches are all constants.
func (k keywords) choices() []Choice {
	choices := slices.Concat(k.OneOf, k.AnyOf)
	if len(k.Enum) > 0 {
		choices = nil
	}
	for i, value := range k.Enum {
		choice := Choice{Value: value}
		if len(k.EnumNames) == len(k.Enum) {
			choice.Title = k.EnumNames[i]
		}
		if value != nil {
			choices = append(choices, choice)
		}
	}
	for i, choice := range choices {
		if choice.Value == nil {
			return nil
		}
		choices[i].Title = cmp.Or(choice.Title, AsText(choice.Value))
	}
	return choices
}

func allText(choices []Choice) bool {
	return len(choices) > 0 && !slices.ContainsFunc(choices, func(c Choice) bool { return !c.Value.IsString() })
}

// holds reports whether a value has the JSON type of this kind.
func (k Kind) holds(value protocol.Raw) bool {
	switch jsontext.Value(value).Kind() {
	case '"':
		return k == Text || k == JSON
	case '0':
		return k == Number || k == Integer || k == JSON
	case 't', 'f':
		return k == Boolean || k == JSON
	case '[':
		return k == List || k == JSON
	case '{':
		return k == JSON
	}
	return false
}

// AsText returns the text of a JSON string, and any other value as JSON.
func AsText(value protocol.Raw) string {
	if value.IsString() {
		text, _ := jsontext.AppendUnquote(nil, value)
		return string(text)
	}
	return string(value)
}
