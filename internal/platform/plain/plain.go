// Package plain makes text that other people wrote safe to show in a terminal or a log.
package plain

import (
	"strconv"
	"strings"
	"unicode"
)

// Acts reports whether a terminal would act on r: start an escape sequence, move the cursor or reorder a line.
func Acts(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Line returns s as one line of plain text. Each character that a terminal would act on is written as an escape code.
func Line(s string) string {
	var b strings.Builder
	for _, r := range s {
		if Acts(r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
