package scope

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
)

// These are the ranges of ECMA-262's \s and \S, for use inside a class of Go's syntax.
const (
	spaces = `\t-\r \x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}-\x{feff}`

	nonSpaces = `\x00-\x08\x0e-\x1f!-\x{9f}\x{a1}-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}` +
		`\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}`
)

var (
	// patternToken matches the next piece of a pattern. A piece is one character, unless it is one of these.
	patternToken = regexp.MustCompile(`(?s)` + strings.Join([]string{
		`\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}`, // a surrogate pair
		`\\u[[:xdigit:]]{4}`,
		`\\[upP]\{[\w=]*\}`,
		`\\Q.*?\\E`,
		`\\.`,
		`\[:\^?[a-z]+:\]`, // a POSIX class
		`\[\^?\]`,         // a class that is empty in ECMA-262
		`\(\?P<`,
		`.`,
	}, "|"))
	inlineFlags   = regexp.MustCompile(`\(\?[imsU]`)
	dotAllFlag    = regexp.MustCompile(`\(\?[imU]*s`)
	propertyLabel = regexp.MustCompile(`\{(Script|sc|General_Category|gc)=`)
)

// translateForGo rewrites a pattern so that it means the same to Go's engine as it does in ECMA-262. Syntax that Go
// lacks is left for its parser to refuse. Syntax that only Go has is kept, since pydantic passes on patterns that were
// written for Rust or Python. The result is false if Go's parser would misread the pattern.
func translateForGo(text string) (string, bool) {
	var out strings.Builder
	dotAll := dotAllFlag.MatchString(text)
	inClass := false
	for _, token := range patternToken.FindAllString(text, -1) {
		switch {
		case (token == "[]" || token == "[^]") && !inClass:
			return "", false
		case token == "[":
			inClass = true
		case token == "]" || token == "[]" || token == "[^]":
			inClass = false
		case token == "." && !inClass && !dotAll:
			token = `[^\n\r\x{2028}\x{2029}]`
		case token == `\s` || token == `\S`:
			token = spaceClass(token, inClass)
		case strings.HasPrefix(token, `\u`):
			token = goCodePoint(token)
		case strings.HasPrefix(token, `\p`) || strings.HasPrefix(token, `\P`):
			token = propertyLabel.ReplaceAllString(token, "{")
		}
		out.WriteString(token)
	}
	return out.String(), true
}

func spaceClass(escape string, inClass bool) string {
	ranges := spaces
	if escape == `\S` {
		ranges = nonSpaces
	}
	if inClass {
		return ranges
	}
	return "[" + ranges + "]"
}

// goCodePoint rewrites \uXXXX, a surrogate pair of those, or \u{X} as \x{X}.
func goCodePoint(escape string) string {
	first, second, isPair := strings.Cut(escape[2:], `\u`)
	if !isPair {
		return `\x{` + strings.Trim(first, "{}") + `}`
	}
	// patternToken has checked the digits.
	high, _ := strconv.ParseUint(first, 16, 16)
	low, _ := strconv.ParseUint(second, 16, 16)
	return fmt.Sprintf(`\x{%x}`, utf16.DecodeRune(rune(high), rune(low)))
}

// translateForUnicodeMode rewrites what other dialects allow and ECMA-262 with the flag u does not: an escape of
// punctuation that needs none, such as \@, and Python's named groups.
func translateForUnicodeMode(text string) string {
	return patternToken.ReplaceAllStringFunc(text, func(token string) string {
		switch {
		case token == "(?P<":
			return "(?<"
		case len(token) == 2 && token[0] == '\\' && strings.Contains(" !\"#%&',-:;<=>@_`~", token[1:]):
			return fmt.Sprintf(`\x%02x`, token[1])
		}
		return token
	})
}
