// Package prompt asks the person at a terminal for the answer to an agent's question, one field at a time. The agent
// wrote the names and descriptions of the fields, so they are printed as plain text.
package prompt

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/capability/form"
	"imdp/internal/cli/render"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

// maxLine is the length at which a terminal on Linux drops the rest of a line, with the line break counted.
const maxLine = 4096

// ErrNoAnswer means that the person has ended the input, or has said no to a question that has no fields.
var ErrNoAnswer = errors.New("the question was not answered")

// Sheet is a form, with the values that have been typed so far.
type Sheet struct {
	form *form.Form
	// values has nil for a field that was left out, and nothing for one that has yet to be asked.
	values map[string]protocol.Raw
}

// NewSheet returns the empty sheet for a question's schema, which may be nil.
func NewSheet(schema protocol.Raw) *Sheet {
	return &Sheet{form: form.Of(schema), values: map[string]protocol.Raw{}}
}

// Reopen forgets the values of the fields that the details of a refusal name, or all values if they name none.
func (s *Sheet) Reopen(details []protocol.Detail) {
	before := len(s.values)
	for _, detail := range details {
		// The path is /answer/FIELD, and may go on into the field's value.
		if path := slices.Collect(jsontext.Pointer(detail.Path).Tokens()); len(path) > 1 {
			delete(s.values, path[1])
		}
	}
	if len(s.values) == before {
		clear(s.values)
	}
}

// Terminal is where questions are asked.
type Terminal struct {
	in  *bufio.Reader
	out io.Writer
}

// NewTerminal returns a terminal that reads lines from in, and writes prompts to out.
func NewTerminal(in io.Reader, out io.Writer) *Terminal { return &Terminal{bufio.NewReader(in), out} }

// Fill asks for each field of the sheet that has yet to be asked, and returns the answer.
func (t *Terminal) Fill(ctx context.Context, sheet *Sheet) (protocol.Raw, error) {
	if len(sheet.form.Fields) == 0 {
		agreed, err := t.ask(ctx, form.Field{Title: "Go on", Kind: form.Boolean, Required: true})
		if err != nil || string(agreed) != "true" {
			return nil, cmp.Or(err, ErrNoAnswer)
		}
	}
	for _, field := range sheet.form.Fields {
		if _, asked := sheet.values[field.Name]; asked {
			continue
		}
		value, err := t.ask(ctx, field)
		// A request whose answer is null has none, so it would be a follow-up.
		for err == nil && sheet.form.Bare && string(value) == "null" {
			fmt.Fprintln(t.out, "    the answer cannot be null")
			value, err = t.ask(ctx, field)
		}
		if err != nil {
			return nil, err
		}
		sheet.values[field.Name] = value
	}
	return sheet.form.Answer(sheet.values), nil
}

// ask asks for one field until a line fits it.
func (t *Terminal) ask(ctx context.Context, field form.Field) (protocol.Raw, error) {
	if field.Description != "" {
		fmt.Fprintln(t.out, "  #", render.Lines(field.Description, "  # "))
	}
	numbered := field.Numbered()
	for i, choice := range field.Choices {
		mark := "-"
		if numbered {
			mark = fmt.Sprintf("%d)", i+1)
		}
		fmt.Fprintln(t.out, "   ", mark, plain.Line(choice.Title))
	}
	for {
		fmt.Fprintf(t.out, "  > %s: ", plain.Line(cmp.Or(field.Title, field.Name)+" ("+hint(field)+")"))
		line, err := t.readLine(ctx)
		if err != nil {
			return nil, err
		}
		if len(line) >= maxLine {
			fmt.Fprintln(t.out,
				"    that is too long for a terminal; press Ctrl-D, and use `imdp answer --answer FILE`")
			continue
		}
		value, err := field.Read(line)
		if err == nil {
			return value, nil
		}
		fmt.Fprintln(t.out, "   ", plain.Line(err.Error()))
	}
}

// hint says what a field takes, and what an empty line means.
func hint(field form.Field) string {
	takes := map[form.Kind]string{
		form.Text: cmp.Or(field.Format, "text"), form.Integer: "whole number", form.Boolean: "yes or no",
		form.List: "any of these, with commas between",
	}[field.Kind]
	if len(field.Choices) > 0 && field.Kind != form.List {
		takes = "one of these"
	}
	parts := []string{cmp.Or(takes, string(field.Kind))}
	if field.Default != nil {
		parts = append(parts, "default "+string(field.Default))
	} else if !field.Required {
		parts = append(parts, "optional")
	}
	return strings.Join(parts, ", ")
}

// readLine reads in a goroutine, because Ctrl-C does not interrupt a read. After Ctrl-C the program exits, which ends
// that goroutine too.
func (t *Terminal) readLine(ctx context.Context) (string, error) {
	var line string
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = t.in.ReadString('\n')
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return "", ErrNoAnswer
		}
		return line, nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
