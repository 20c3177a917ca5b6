package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

const (
	otlpPrefix       = "OTEL_EXPORTER_OTLP_"
	otlpTracesPrefix = otlpPrefix + "TRACES_"

	maxAnswerBytes = 64 << 10
)

// retry is much shorter than the exporters' default of a minute, so that a collector that is down does not delay a
// shutdown for long.
var retry = otlptracehttp.RetryConfig{
	Enabled:         true,
	InitialInterval: 200 * time.Millisecond,
	MaxInterval:     time.Second,
	MaxElapsedTime:  2 * time.Second,
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// otlpVariable returns the name of an exporter's variable: the one for traces if that is set, or else the general one.
func otlpVariable(suffix string) string {
	if env(otlpTracesPrefix+suffix) != "" {
		return otlpTracesPrefix + suffix
	}
	return otlpPrefix + suffix
}

// choice returns which of the options a variable names. The first is the default, and another value gets a warning.
func choice(log zerolog.Logger, name string, options ...string) string {
	value := env(name)
	for _, option := range options {
		if strings.EqualFold(value, option) {
			return option
		}
	}
	if value != "" {
		log.Warn().Msgf("%s must be one of %s; using %s", name, strings.Join(options, ", "), options[0])
	}
	return options[0]
}

// exportEndpoint returns the URL to export to, or nil if export is off. The exporters read the variable themselves,
// but they would fall back to localhost if it were missing or malformed.
func exportEndpoint(log zerolog.Logger) *url.URL {
	if choice(log, "OTEL_SDK_DISABLED", "false", "true") == "true" {
		return nil
	}
	name := otlpVariable("ENDPOINT")
	if choice(log, "OTEL_TRACES_EXPORTER", "otlp", "none") == "none" || env(name) == "" {
		return nil
	}
	endpoint, err := url.Parse(env(name))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" {
		log.Warn().Msgf("%s must be a URL that starts with http:// or https://; traces are not exported", name)
		return nil
	}
	if endpoint.User != nil || endpoint.RawQuery != "" {
		log.Warn().Msgf("the user and query in %s are not sent; put credentials in %sHEADERS", name, otlpPrefix)
	}
	return endpoint
}

// newOTLPExporter makes the official exporter for the chosen protocol, which reads the other variables.
func newOTLPExporter(ctx context.Context, endpoint *url.URL, log zerolog.Logger) (sdktrace.SpanExporter, error) {
	if choice(log, otlpVariable("PROTOCOL"), "http/protobuf", "http/json", "grpc") == "grpc" {
		return otlptracegrpc.New(ctx, otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig(retry)))
	}
	options := []otlptracehttp.Option{
		otlptracehttp.WithRetry(retry),
		otlptracehttp.WithMaxResponseSize(maxAnswerBytes),
		otlptracehttp.WithProxy(proxyUnlessRedirected),
	}
	if endpoint.Scheme == "http" {
		// The exporter would refuse to start if a certificate were also set.
		options = append(options, otlptracehttp.WithTLSClientConfig(nil))
	}
	return otlptracehttp.New(ctx, options...)
}

// proxyUnlessRedirected refuses to follow a redirect, because the headers may hold a credential that is meant for one
// endpoint. The exporter has no option for that, except a client of our own, for which it ignores the TLS variables.
func proxyUnlessRedirected(request *http.Request) (*url.URL, error) {
	if request.Response != nil {
		return nil, errors.New("the endpoint answered with a redirect, which is not followed")
	}
	return http.ProxyFromEnvironment(request)
}

// loggingExporter logs one line when exports begin to fail and one when they work again. The SDK would report every
// batch.
type loggingExporter struct {
	sdktrace.SpanExporter
	log zerolog.Logger

	// aborted ends when abort is called, and cancels the exports that would outlast the daemon's shutdown.
	aborted context.Context
	abort   context.CancelFunc
	// lost counts the spans since the last export that worked. The SDK never exports concurrently.
	lost int
}

func newLoggingExporter(exporter sdktrace.SpanExporter, log zerolog.Logger) *loggingExporter {
	aborted, abort := context.WithCancel(context.Background())
	return &loggingExporter{SpanExporter: exporter, log: log, aborted: aborted, abort: abort}
}

// ExportSpans implements sdktrace.SpanExporter.
func (e *loggingExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(e.aborted, cancel)
	defer stop()

	if err := e.SpanExporter.ExportSpans(ctx, spans); err != nil {
		if e.lost == 0 {
			// The error may quote a whole error page.
			e.log.Warn().Str(zerolog.ErrorFieldName, fmt.Sprintf("%.500s", err)).
				Msg("cannot export traces; spans are dropped until the OTLP endpoint takes them")
		}
		e.lost += len(spans)
	} else if e.lost > 0 {
		e.log.Info().Int("dropped_spans", e.lost).Msg("exporting traces again")
		e.lost = 0
	}
	return nil
}
