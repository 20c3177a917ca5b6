package form

import (
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

const order = `{"type":"object","required":["to","amount"],"properties":{
	"to":     {"type":"string","title":"Account"},
	"amount": {"type":"integer","minimum":1},
	"rate":   {"type":["number","null"],"default":1.10},
	"urgent": {"type":"boolean","default":"no"},
	"colour": {"oneOf":[{"const":"#f00","title":"Red"},{"const":"#00f","title":"Blue"}]},
	"size":   {"type":"integer","enum":[2,4,1]},
	"extras": {"type":"array","items":{"enum":["a","b"],"enumNames":["Box","Card"]}}}}`

func TestTypedLinesBecomeValues(t *testing.T) {
	f := Of(protocol.Raw(order))
	require.True(t, f.Flat())
	fields := map[string]*Field{}
	for i := range f.Fields {
		fields[f.Fields[i].Name] = &f.Fields[i]
	}
	for _, c := range []struct{ field, line, value, problem string }{
		{"to", ` say "12" `, `"say \"12\""`, ""},
		{"to", "", "", "required"},
		{"to", "\xff", "", "UTF-8"},
		{"amount", "9007199254740993", "9007199254740993", ""},
		{"amount", "1,200", "", "whole number"},
		{"amount", "1.5", "", "whole number"},
		{"amount", "007", "", "whole number"},
		{"rate", "", "1.10", ""},
		{"rate", "true", "", "a number"},
		{"urgent", "", "", ""},
		{"urgent", "Y", "true", ""},
		{"urgent", "perhaps", "", "yes or no"},
		{"colour", "2", `"#00f"`, ""},
		{"colour", "red", `"#f00"`, ""},
		{"colour", "3", "", "not one of"},
		{"size", "1", "1", ""},
		{"size", "3", "", "not one of"},
		{"extras", "card, 1", `["b","a"]`, ""},
	} {
		value, err := fields[c.field].Read(c.line)
		assert.Equal(t, c.value, string(value), "%s: %s", c.field, c.line)
		if c.problem == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, c.problem)
		}
	}
	answer := f.Answer(map[string]protocol.Raw{"amount": protocol.Raw("1"), "to": protocol.Raw(`"x"`), "rate": nil})
	assert.Equal(t, `{"to":"x","amount":1}`, string(answer))
}

func TestChoiceIsTheOneThatWasShown(t *testing.T) {
	field := Of(protocol.Raw(`{"type":"integer","oneOf":[{"const":10,"title":"1"},{"const":1,"title":"0.1"}]}`)).Fields[0]
	value, err := field.Read("1")
	require.NoError(t, err)
	assert.Equal(t, "10", string(value))
}

func TestOptionalFieldOfPydantic(t *testing.T) {
	f := Of(protocol.Raw(`{"properties":{"note":{"title":"Note","default":null,
		"anyOf":[{"type":"string","maxLength":9},{"type":"null"}]}}}`))
	want := Field{Name: "note", Title: "Note", Kind: Text, Bounds: Bounds{MaxLength: protocol.Raw("9")}}
	assert.Equal(t, []Field{want}, f.Fields)
}

func TestShapesOfSchemas(t *testing.T) {
	assert.Equal(t, Text, Of(nil).Fields[0].Kind)
	for schema, want := range map[string]struct{ bare, flat bool }{
		`{"type":"integer"}`:  {true, true},
		`{"enum":["a",null]}`: {true, true},
		`{"type":"object"}`:   {true, false},
		`true`:                {true, false},
		`{"anyOf":[{"type":"string"},{"const":"a"}]}`:      {true, false},
		`{"type":"object","properties":{}}`:                {false, true},
		`{"properties":{"a":{"type":"object"}}}`:           {false, false},
		`{"properties":{"a":{"$ref":"#/$defs/a"}}}`:        {false, false},
		`{"properties":{"a":{"type":"array","items":{}}}}`: {false, false},
	} {
		f := Of(protocol.Raw(schema))
		assert.Equal(t, want.bare, f.Bare, schema)
		assert.Equal(t, want.flat, f.Flat(), schema)
	}
}

// FuzzForm checks that any schema gives a form, and that whatever its fields accept makes an answer that is JSON.
func FuzzForm(f *testing.F) {
	f.Add(order, "1")
	f.Add(`{"type":"array"}`, `[1,"a"]`)
	f.Fuzz(func(t *testing.T, schema, line string) {
		form := Of(protocol.Raw(schema))
		values := map[string]protocol.Raw{}
		for _, field := range form.Fields {
			values[field.Name], _ = field.Read(line)
		}
		if answer := form.Answer(values); answer != nil {
			require.True(t, jsontext.Value(answer).IsValid(protocol.JSONOptions), "%s", answer)
		}
	})
}
