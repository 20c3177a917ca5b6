package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"imdp/internal/platform/plain"
	"imdp/internal/protocol/identity"
)

// Problem is one mistake in a file. Its message says how to fix it, and never repeats a value that may be a secret.
type Problem struct {
	// File is the path as it was given, or the variable or flag that overrides the file.
	File string `json:"file"`
	// Line is 0 when the problem has no place in the file.
	Line int `json:"line,omitzero"`
	// Column is set only for a mistake inside a value, such as a condition.
	Column  int    `json:"column,omitzero"`
	Key     string `json:"key,omitzero"`
	Message string `json:"message"`
}

// String has the form FILE:LINE[:COLUMN]: KEY: MESSAGE, which editors can jump to.
func (p Problem) String() string {
	where := p.File
	if p.Line > 0 {
		where = fmt.Sprintf("%s:%d", where, p.Line)
	}
	if p.Column > 0 {
		where = fmt.Sprintf("%s:%d", where, p.Column)
	}
	if p.Key != "" {
		where += ": " + p.Key
	}
	return plain.Line(where + ": " + p.Message)
}

// redacted hides a private key that was pasted where a message repeats it, such as in a key or the name of an alias.
func (p Problem) redacted() Problem {
	p.Key = identity.Redact(p.Key)
	p.Message = identity.Redact(p.Message)
	return p
}

// Problems is the error of every loader. It lists all that is wrong, with one problem on each line.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Sorted returns the problems in the order of files and lines, without repeats.
func (ps Problems) Sorted() Problems {
	return slices.Compact(slices.SortedFunc(slices.Values(ps), func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Key, b.Key),
			cmp.Compare(a.Message, b.Message))
	}))
}

// Suggest returns ` (did you mean "x"?)` for the choice that is nearest to a misspelt word, or "" if none is near.
func Suggest(word string, choices []string) string {
	best, least := "", min(len(word)/3, 4)+2
	for _, choice := range choices {
		if max(len(word)-len(choice), len(choice)-len(word)) >= least {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice)); d < least {
			best, least = choice, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" (did you mean %q?)", best)
}
