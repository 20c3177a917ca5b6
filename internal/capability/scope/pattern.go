package scope

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	maxPatternBytes = 4096
	// maxPatternSize bounds the compiled instructions of all of a schema's patterns together.
	maxPatternSize = 100_000
)

// pattern is a regular expression that matches in linear time.
//
// Go's have no lookahead, yet zod's email and pydantic's Decimal begin with
// one. Right after ^ a lookahead is just one more expression that the text
// must match, or must not, so a pattern is a list of terms.
type pattern struct {
	text  string
	terms []term
	width int // see matchWidth
}

type term struct {
	text       string
	negated    bool
	expression *regexp.Regexp
}

func (p *pattern) String() string { return p.text }

func (p *pattern) MatchString(text string) bool { return p.match([]byte(text)) }

func (p *pattern) match(text []byte) bool {
	for _, t := range p.terms {
		if t.expression.Match(text) == t.negated {
			return false
		}
	}
	return true
}

// newPatternEngine compiles the patterns of one schema. It is not safe for concurrent use.
func newPatternEngine() jsonschema.RegexpEngine {
	known, room := map[string]*pattern{}, maxPatternSize
	return func(text string) (jsonschema.Regexp, error) {
		if known[text] == nil {
			p, err := compilePattern(text, &room)
			if err != nil {
				return nil, fmt.Errorf(
					"is not a usable pattern (%w); use RE2 syntax, with lookaheads only right after a leading ^",
					err,
				)
			}
			known[text] = p
		}
		return known[text], nil
	}
}

func compilePattern(text string, room *int) (*pattern, error) {
	tooLarge := errors.New("too large")
	translated := translateEscapes(text)
	if *room -= parseCost(translated); len(text) > maxPatternBytes || *room < 0 {
		return nil, tooLarge
	}
	p := &pattern{text: text, terms: splitLookaheads(translated)}
	for i, t := range p.terms {
		tree, err := syntax.Parse(t.text, syntax.Perl)
		if invalid, ok := errors.AsType[*syntax.Error](err); ok {
			*room -= len(text)
			return nil, errors.New(invalid.Code.String())
		}
		if *room -= programSize(tree); *room < 0 {
			return nil, tooLarge
		}
		if p.terms[i].expression, err = regexp.Compile(t.text); err != nil {
			return nil, err
		}
		p.width += 4 + matchWidth(tree)
	}
	return p, nil
}

// parseCost weighs what is slow to parse yet small once parsed: Unicode
// classes, and wide ranges whose case is folded one character at a time.
func parseCost(text string) int {
	cost := 100 * (strings.Count(text, `\p`) + strings.Count(text, `\P`))
	if !slices.ContainsFunc(
		[]string{"(?i", "(?m", "(?s", "(?U"},
		func(flag string) bool { return strings.Contains(text, flag) },
	) {
		return cost
	}
	for _, end := range strings.Split(text, "-")[1:] {
		if strings.HasPrefix(end, `\x{`) || end != "" && end[0] >= utf8.RuneSelf {
			cost += 2000
		}
	}
	return cost
}

// translateEscapes rewrites ECMA-262's \uXXXX as Go's \x{XXXX}.
func translateEscapes(text string) string {
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		switch {
		case strings.HasPrefix(text[i:], `\u{`):
			out.WriteString(`\x`)
			i++
		case strings.HasPrefix(text[i:], `\u`) && i+6 <= len(text):
			out.WriteString(`\x{` + text[i+2:i+6] + `}`)
			i += 5
		case text[i] == '\\' && i+1 < len(text):
			out.WriteString(text[i : i+2])
			i++
		default:
			out.WriteByte(text[i])
		}
	}
	return out.String()
}

func splitLookaheads(text string) []term {
	rest, anchored := strings.CutPrefix(text, "^")
	// In ^(?!a)b|c the lookahead does not govern c.
	if !anchored || indexOutsideGroups(rest, '|') >= 0 {
		return []term{{text: text}}
	}
	var terms []term
	for strings.HasPrefix(rest, "(?!") || strings.HasPrefix(rest, "(?=") {
		length := indexOutsideGroups(rest[3:], ')')
		if length < 0 || strings.IndexAny(rest[3+length+1:], "*+?{") == 0 {
			break
		}
		terms = append(terms, term{text: "^(?:" + rest[3:3+length] + ")", negated: rest[2] == '!'})
		rest = rest[3+length+1:]
	}
	return append(terms, term{text: "^" + rest})
}

// indexOutsideGroups finds wanted where it is not escaped, in a class or in parentheses.
func indexOutsideGroups(text string, wanted byte) int {
	depth, inClass := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case inClass:
			inClass = c != ']'
		case c == wanted && depth == 0:
			return i
		case c == '[':
			inClass = true
		case c == '(':
			depth++
		case c == ')':
			depth--
		}
	}
	return -1
}

// programSize estimates the instructions that an expression compiles to, weighing large classes.
func programSize(tree *syntax.Regexp) int {
	size := 1 + len(tree.Rune)/16
	if tree.Op == syntax.OpLiteral {
		size = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		size += programSize(sub)
	}
	if tree.Op == syntax.OpRepeat {
		size *= max(tree.Min, tree.Max, 1)
	}
	return size
}

// matchWidth estimates how many instructions can run for each byte of input.
// A repetition of one character at the very start, as in ^.{1,1000}$, has only one alive.
func matchWidth(tree *syntax.Regexp) int {
	size := programSize(tree)
	if tree.Op != syntax.OpConcat || tree.Sub[0].Op != syntax.OpBeginText {
		return size
	}
	if first := tree.Sub[1]; first.Op == syntax.OpRepeat && len(first.Sub[0].Sub) == 0 {
		size -= programSize(first)
	}
	return size
}

// matchWork prices a long text at the worst case. Short ones cost less, since
// the large patterns in real use, for dates and addresses, are far from it.
func matchWork(width int, text []byte) int {
	if len(text) > 256 {
		return 4 * width * len(text)
	}
	return width * (1 + len(text)/2)
}
