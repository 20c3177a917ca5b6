package yamlfile

import (
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// Expression is Text for a required value that is code. It refuses `! x`, from which YAML would silently drop the `!`.
func (v Value) Expression() string {
	text := v.Text()
	if !v.node.is(yaml.ScalarNode) {
		return text
	}
	if line, column := v.start(); strings.HasPrefix(string(v.file.runesFrom(line, column)), "!") {
		v.Problem("starts with !, which YAML takes for a tag; put the whole value in quotes")
	}
	return text
}

// ProblemAt is Problem for a mistake inside a text. Offset is the number of the text's characters before it.
func (v Value) ProblemAt(offset int, format string, args ...any) {
	before := len(v.file.problems)
	v.Problem(format, args...)
	if len(v.file.problems) > before && before < maxProblems && v.node.is(yaml.ScalarNode) {
		p := &v.file.problems[before]
		p.Line, p.Column = v.locate(offset)
	}
}

// start returns the place of a scalar, after its anchor if it has one.
func (v Value) start() (line, column int) {
	source := v.node.source
	line, column = source.Line, source.Column
	rest := string(v.file.runesFrom(line, column))
	if after, ok := strings.CutPrefix(rest, "&"+source.Anchor); ok {
		column += len(rest) - len(strings.TrimLeft(after, " \t"))
	}
	return line, column
}

// locate finds a character of a scalar's text in the file. Quotes, escapes and folding only add characters or change
// white space, so it looks for the text's other characters one after another.
func (v Value) locate(offset int) (line, column int) {
	source := v.node.source
	line, column = v.start()
	switch {
	case source.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		line, column = line+1, 1
	case source.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		column++
	}
	foundLine, foundColumn := source.Line, source.Column
	rest := v.file.runesFrom(line, column)
	for i, wanted := range []rune(source.Value) {
		for found := unicode.IsSpace(wanted); !found; {
			if line > len(v.file.lines) {
				return source.Line, source.Column
			}
			if len(rest) == 0 {
				line, column = line+1, 1
				rest = v.file.runesFrom(line, column)
				continue
			}
			found = rest[0] == wanted
			foundLine, foundColumn = line, column
			rest = rest[1:]
			column++
		}
		if i >= offset && !unicode.IsSpace(wanted) {
			break
		}
	}
	return foundLine, foundColumn
}

// runesFrom returns the rest of a line. Lines and columns count from 1.
func (f *File) runesFrom(line, column int) []rune {
	if f.lines == nil {
		f.lines = strings.Split(strings.TrimPrefix(string(f.Data), byteOrderMark), "\n")
	}
	if line < 1 || line > len(f.lines) {
		return nil
	}
	runes := []rune(f.lines[line-1])
	return runes[min(column-1, len(runes)):]
}
