// Package telemetry gives a daemon its log, its Prometheus metrics and its
// OpenTelemetry traces. It keeps no global state, so that several daemons can share a process.
package telemetry

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/rs/zerolog"

	"imdp/internal/platform/plain"
)

// NewLogger makes a logger that is safe for concurrent use. format is "json",
// "text" or "auto", which is text on a terminal and JSON elsewhere. A level that zerolog does not know is info.
//
// By convention a daemon adds the field `app`, and each line about a delegation has `delegation_id`.
func NewLogger(w io.Writer, level, format string) zerolog.Logger {
	least, err := zerolog.ParseLevel(level)
	if err != nil || least == zerolog.NoLevel {
		least = zerolog.InfoLevel
	}
	file, isFile := w.(*os.File)
	terminal := isFile && isatty.IsTerminal(file.Fd())
	if format == "text" || format != "json" && terminal {
		w = textWriter(w, terminal)
	}
	return zerolog.New(zerolog.SyncWriter(w)).Level(least).Hook(zerolog.HookFunc(stamp))
}

// stamp adds the time to the millisecond; zerolog's own precision is a global.
func stamp(e *zerolog.Event, _ zerolog.Level, _ string) {
	e.Str(zerolog.TimestampFieldName, time.Now().UTC().Format("2006-01-02T15:04:05.000Z"))
}

// textWriter closes the gaps in zerolog's console writer, which quotes string
// values but prints the message, field names and nested values as they are.
func textWriter(w io.Writer, colour bool) io.Writer {
	value := func(v any) string { return plain.Line(fmt.Sprintf("%s", v)) }
	return zerolog.ConsoleWriter{
		Out:                 w,
		NoColor:             !colour,
		TimeFormat:          "15:04:05.000",
		FieldsOrder:         []string{"app", "delegation_id"},
		FormatFieldValue:    value,
		FormatErrFieldValue: value,
		FormatPrepare: func(event map[string]any) error {
			for name, v := range event {
				switch name {
				case zerolog.MessageFieldName,
					zerolog.LevelFieldName,
					zerolog.CallerFieldName,
					zerolog.TimestampFieldName:
					event[name] = value(v)
				}
				if safe := plain.Line(name); safe != name {
					delete(event, name)
					event[safe] = v
				}
			}
			return nil
		},
	}
}
