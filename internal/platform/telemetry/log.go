// Package telemetry gives a daemon its log, its Prometheus metrics and its OpenTelemetry traces. It reads the OTEL_*
// variables, and connects only to the OTLP endpoint that they name. Several daemons can share a process: the only
// global state is the logger to which the OpenTelemetry SDK reports bad settings.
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

// NewLogger makes a logger that is safe for concurrent use. The format is "json", "text" or "auto", which means text
// on a terminal and JSON elsewhere. An unknown level means info.
//
// By convention a daemon adds the field `app`, and each line about a delegation has `delegation_id`.
func NewLogger(w io.Writer, level, format string) zerolog.Logger {
	minLevel, err := zerolog.ParseLevel(level)
	if err != nil || minLevel == zerolog.NoLevel {
		minLevel = zerolog.InfoLevel
	}
	file, isFile := w.(*os.File)
	terminal := isFile && isatty.IsTerminal(file.Fd())
	if format == "text" || format != "json" && terminal {
		w = textWriter(w, terminal)
	}
	return zerolog.New(zerolog.SyncWriter(w)).Level(minLevel).Hook(zerolog.HookFunc(addTime))
}

// addTime adds the time in milliseconds. The precision of zerolog's own timestamps can only be set globally.
func addTime(e *zerolog.Event, _ zerolog.Level, _ string) {
	e.Str(zerolog.TimestampFieldName, time.Now().UTC().Format("2006-01-02T15:04:05.000Z"))
}

// textWriter is zerolog's console writer with control characters escaped everywhere. By itself it quotes string
// values, but prints the message, field names and nested values as they are.
func textWriter(w io.Writer, colour bool) io.Writer {
	escape := func(v any) string { return plain.Line(fmt.Sprintf("%s", v)) }
	return zerolog.ConsoleWriter{
		Out:                 w,
		NoColor:             !colour,
		TimeFormat:          "15:04:05.000",
		FieldsOrder:         []string{"app", "delegation_id"},
		FormatFieldValue:    escape,
		FormatErrFieldValue: escape,
		FormatPrepare: func(event map[string]any) error {
			for name, v := range event {
				switch name {
				case zerolog.MessageFieldName, zerolog.LevelFieldName,
					zerolog.CallerFieldName, zerolog.TimestampFieldName:
					event[name] = escape(v)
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
