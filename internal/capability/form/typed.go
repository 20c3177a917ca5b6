package form

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// Read turns a line that a person typed into the field's value. Numbers keep their spelling. An empty line gives the
// default, or nil if the field can be left out. The error says what to type instead.
func (f *Field) Read(line string) (protocol.Raw, error) {
	line = strings.TrimSpace(line)
	switch {
	case !utf8.ValidString(line):
		return nil, errors.New("that is not UTF-8")
	case line == "" && f.Default == nil && f.Required:
		return nil, errors.New("this is required")
	case line == "":
		return f.Default, nil
	case f.Kind == List:
		return f.chooseSeveral(line)
	case len(f.Choices) > 0:
		return f.choose(line)
	case f.Kind == Text:
		return protocol.Marshal(line), nil
	case f.Kind == Boolean:
		return readBoolean(line)
	}
	value := protocol.Raw(line)
	isJSON := jsontext.Value(value).IsValid(protocol.JSONOptions)
	switch {
	case f.Kind == JSON && !isJSON:
		return nil, errors.New("type JSON on one line, with text in double quotes")
	case f.Kind == Integer && (!isJSON || strings.Trim(line, "-0123456789") != ""):
		return nil, errors.New("type a whole number, such as 1200")
	case f.Kind == Number && (!isJSON || !Number.holds(value)):
		return nil, errors.New("type a number, such as 1200.50")
	}
	return value, nil
}

func readBoolean(line string) (protocol.Raw, error) {
	switch strings.ToLower(line) {
	case "y", "yes", "true":
		return protocol.Raw("true"), nil
	case "n", "no", "false":
		return protocol.Raw("false"), nil
	}
	return nil, errors.New("type yes or no")
}

// Numbered reports whether a choice can be given by its place in the list. It cannot if a choice is itself a number,
// because "2" would then have two meanings.
func (f *Field) Numbered() bool {
	isNumber := func(text string) bool {
		_, err := strconv.Atoi(text)
		return err == nil
	}
	return !slices.ContainsFunc(
		f.Choices,
		func(c Choice) bool { return isNumber(AsText(c.Value)) || isNumber(c.Title) },
	)
}

// choose finds a choice by its title, its value or its place. The title comes first, because it is what a person sees.
func (f *Field) choose(word string) (protocol.Raw, error) {
	if place, err := strconv.Atoi(word); err == nil && f.Numbered() && place >= 1 && place <= len(f.Choices) {
		return f.Choices[place-1].Value, nil
	}
	for _, matches := range []func(Choice) bool{
		func(c Choice) bool { return c.Title == word },
		func(c Choice) bool { return strings.EqualFold(c.Title, word) },
		func(c Choice) bool { return AsText(c.Value) == word },
	} {
		if at := slices.IndexFunc(f.Choices, matches); at >= 0 {
			return f.Choices[at].Value, nil
		}
	}
	return nil, fmt.Errorf("%q is not one of the choices", word)
}

func (f *Field) chooseSeveral(line string) (protocol.Raw, error) {
	var chosen []protocol.Raw
	for word := range strings.SplitSeq(line, ",") {
		value, err := f.choose(strings.TrimSpace(word))
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, value)
	}
	return protocol.Marshal(chosen), nil
}

// Answer puts together the answer from the values of the fields, by name. A nil value is left out.
func (f *Form) Answer(values map[string]protocol.Raw) protocol.Raw {
	if f.Bare {
		return values[bareName]
	}
	var members []string
	for _, field := range f.Fields {
		if value := values[field.Name]; value != nil {
			members = append(members, fmt.Sprintf("%s:%s", protocol.Marshal(field.Name), value))
		}
	}
	return protocol.Raw("{" + strings.Join(members, ",") + "}")
}
