package demo

import (
	"fmt"
	"io"
	"strings"
)

// style is the parameter of an ANSI "select graphic rendition" sequence.
type style string

const (
	bold   style = "1"
	faint  style = "2"
	red    style = "1;31"
	green  style = "1;32"
	yellow style = "33"
	cyan   style = "36"
)

// screen is where the demo writes. Callers quote the user's text before it gets here.
type screen struct {
	out    io.Writer
	colour bool
}

func (s screen) paint(style style, text string) string {
	if !s.colour {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

func (s screen) line(format string, args ...any) { fmt.Fprintf(s.out, format+"\n", args...) }

func (s screen) heading(title, source string) {
	s.line("\n%s\n", strings.TrimSpace(s.paint(bold, title)+"  "+s.paint(faint, source)))
}

// short is a party's name as the demo shows it.
func short(party string) string {
	return strings.ReplaceAll(strings.TrimSuffix(party, "-service"), "-", " ")
}
