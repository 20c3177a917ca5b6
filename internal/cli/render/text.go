// Package render shows the answers of the local APIs on a terminal. Peers and agents wrote much of that text, so every
// character that a terminal would act on is printed as an escape code instead.
package render

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

// Lines is like plain.Line, for text with several lines. Every line but the first starts with indent, so that other
// people's text cannot look like a line of this program's output.
func Lines(s, indent string) string {
	lines := strings.Split(strings.TrimRight(s, "\r\n"), "\n")
	for i, line := range lines {
		lines[i] = plain.Line(strings.TrimSuffix(line, "\r"))
	}
	return strings.Join(lines, "\n"+indent)
}

// JSON writes v on one line.
func JSON(w io.Writer, v any) { writeJSON(w, protocol.Marshal(v)) }

// maxIndented is the size above which a value is not indented. Nobody reads that much, and indentation would make it
// far larger.
const maxIndented = 256 << 10

// Value writes a user's JSON value, indented unless it is large.
func Value(w io.Writer, raw protocol.Raw) {
	value := jsontext.Value(protocol.Marshal(raw))
	if len(value) <= maxIndented {
		_ = value.Indent(jsontext.WithIndent("  ")) // It was valid a line ago.
	}
	writeJSON(w, value)
}

// writeJSON writes JSON text, and escapes the characters in its strings that a terminal would act on. The values stay
// the same.
func writeJSON(w io.Writer, text []byte) {
	for {
		i := bytes.IndexFunc(text, func(r rune) bool { return r > '~' && plain.Acts(r) })
		if i < 0 {
			break
		}
		r, size := utf8.DecodeRune(text[i:])
		fmt.Fprintf(w, `%s\u%04x`, text[:i], r)
		text = text[i+size:]
	}
	_, _ = w.Write(text)
	fmt.Fprintln(w)
}

// table writes a heading and rows in aligned columns. An empty cell is shown as a dash, so that tools such as awk count
// the columns correctly.
func table(w io.Writer, heading string, rows [][]string) {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, strings.ReplaceAll(heading, " ", "\t"))
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(plain.Line(cell), "-")
		}
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush()
}

// field writes one labelled fact, unless it is empty.
func field(w io.Writer, indent, label, text string) {
	if text != "" {
		const width = 12
		fmt.Fprintf(w, "%s%-*s%s\n", indent, width, label, Lines(text, indent+strings.Repeat(" ", width)))
	}
}

func formatMillis(ms int64) string {
	d := time.Duration(ms) * time.Millisecond
	if d >= time.Second {
		d = d.Round(100 * time.Millisecond)
	}
	return d.String()
}

// timestamp is t in UTC, or "" for the zero time.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// age is how long ago t was, in its largest whole unit.
func age(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return humanize.CustomRelTime(t, t.Add(max(time.Since(t), 0)), "", "", ageUnits)
}

var ageUnits = []humanize.RelTimeMagnitude{
	{D: 2 * time.Minute, Format: "%ds", DivBy: time.Second},
	{D: 2 * time.Hour, Format: "%dm", DivBy: time.Minute},
	{D: 2 * humanize.Day, Format: "%dh", DivBy: time.Hour},
	{D: math.MaxInt64, Format: "%dd", DivBy: humanize.Day},
}

// shortFirstLine returns the first line of s, shortened to fit a table.
func shortFirstLine(s string) string {
	const most = 60
	first, _, _ := strings.Cut(strings.TrimSpace(s), "\n")
	first = strings.TrimSpace(first)
	if len(first) > most {
		return protocol.Clip(first, most) + "..."
	}
	return first
}

func count(n int64) string { return humanize.Comma(n) }

func countOf(n int64, noun string) string { return english.Plural(int(n), noun, "") }
