// Package plain prepares text for a terminal or a log. It makes what others wrote safe to show, and shortens lists.
package plain

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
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

// JSON returns compact JSON, such as a fact, for a person who decides by it. The value stays the same, but each
// character that acts, is invisible or looks like a space is written as an escape.
func JSON(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) &&
			!unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}
