package telemetry

import (
	"fmt"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel"
)

// The OpenTelemetry SDK logs its warnings and its notes at these levels.
const (
	sdkWarnLevel = 1
	sdkInfoLevel = 4
)

// sdkLog turns the SDK's complaints about its variables into warnings in the daemon's log, once each. It leaves out
// the details that come with a message, apart from a variable's name, because they may quote a credential.
type sdkLog struct {
	log  zerolog.Logger
	seen sync.Map
}

// redirectSDKLog replaces the SDK's logger, which writes to standard error. There is one for the whole process.
func redirectSDKLog(log zerolog.Logger) {
	sink := &sdkLog{log: log}
	otel.SetLogger(logr.New(sink))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { sink.warn(err.Error(), nil) }))
}

func (s *sdkLog) Init(logr.RuntimeInfo)          {}
func (s *sdkLog) Enabled(level int) bool         { return level <= sdkInfoLevel }
func (s *sdkLog) WithValues(...any) logr.LogSink { return s }
func (s *sdkLog) WithName(string) logr.LogSink   { return s }

func (s *sdkLog) Error(_ error, message string, details ...any) { s.warn("cannot "+message, details) }

func (s *sdkLog) Info(level int, message string, details ...any) {
	if level <= sdkWarnLevel || variableIn(details) != "" {
		s.warn(message, details)
	}
}

func (s *sdkLog) warn(message string, details []any) {
	if name := variableIn(details); name != "" {
		message = name + ": " + message
	}
	if _, repeated := s.seen.LoadOrStore(message, true); !repeated {
		s.log.Warn().Str("cause", message).Msg("an OpenTelemetry setting is ignored")
	}
}

// variableIn finds the name of a variable in a list of keys and values.
func variableIn(details []any) string {
	for pair := range slices.Chunk(details, 2) {
		if len(pair) == 2 && pair[0] == "environment variable" {
			return fmt.Sprint(pair[1])
		}
	}
	return ""
}
