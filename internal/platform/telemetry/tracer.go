package telemetry

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"imdp/internal/protocol"
)

const (
	scopeName = "imdp"
	// maxQueuedSpans bounds OTEL_BSP_MAX_QUEUE_SIZE and the size of a batch, which the SDK allocates at once.
	maxQueuedSpans = 1 << 20
)

// Tracer makes spans that can outlive the process. Open only creates a span's ids, which are stored with the work.
// Close exports the span from whichever process ends that work.
//
// The zero Tracer exports nothing, and only passes trace context on.
type Tracer struct {
	// sampler creates ids and applies OTEL_TRACES_SAMPLER, but exports nothing.
	sampler trace.Tracer
	// recorder exports every span that it is given.
	recorder trace.Tracer
	provider *sdktrace.TracerProvider
	exporter *loggingExporter
}

// Span is an open span, as two W3C traceparents. Self is the one to pass on. Either may be empty.
type Span struct{ Parent, Self string }

// SpanEnd is the content of a span. It deliberately has no field for a payload or an error's message.
type SpanEnd struct {
	Name  string
	Start time.Time
	// End must come from the same clock as Start. If it is zero, the system's time is used.
	End              time.Time
	DelegationID     protocol.ID
	Peer, Capability string
	// Model is the policy's name for the model of a metered call.
	Model string
	// Outcome is a status or a verdict.
	Outcome string
	// Code is an error or reason code. If it is set, the span is marked as an error.
	Code string
}

// StartTracer follows the standard OTEL_* variables, and exports only if they name an OTLP endpoint. As the
// OpenTelemetry specification requires, a value that is malformed or unsupported gets a warning and is ignored.
func StartTracer(ctx context.Context, service, version string, log zerolog.Logger) *Tracer {
	endpoint := exportEndpoint(log)
	if endpoint == nil {
		return &Tracer{}
	}
	redirectSDKLog(log)
	otlp, err := newOTLPExporter(ctx, endpoint, log)
	if err != nil {
		log.Warn().Err(err).Msg("cannot start the OTLP exporter; traces are not exported")
		return &Tracer{}
	}
	exporter := newLoggingExporter(otlp, log)

	// After an error, the resource still has the attributes that were well formed.
	described, err := resource.New(ctx,
		resource.WithTelemetrySDK(),
		resource.WithAttributes(
			attribute.String("service.name", service),
			attribute.String("service.version", version),
		),
		resource.WithFromEnv(),
	)
	if err != nil {
		log.Warn().Msg("OTEL_RESOURCE_ATTRIBUTES must be a list like key=value,key=value; other entries are ignored")
	}
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithResource(described),
		sdktrace.WithBatcher(exporter, limitQueue(log)),
		sdktrace.WithSampler(sdktrace.AlwaysSample()),
		sdktrace.WithIDGenerator(storedIDs{}))
	return &Tracer{
		sampler:  sdktrace.NewTracerProvider().Tracer(scopeName),
		recorder: provider.Tracer(scopeName),
		provider: provider,
		exporter: exporter,
	}
}

func limitQueue(log zerolog.Logger) sdktrace.BatchSpanProcessorOption {
	return func(options *sdktrace.BatchSpanProcessorOptions) {
		if options.MaxQueueSize > maxQueuedSpans {
			log.Warn().Msgf("OTEL_BSP_MAX_QUEUE_SIZE is too large; using %d", maxQueuedSpans)
			options.MaxQueueSize = maxQueuedSpans
			options.MaxExportBatchSize = min(options.MaxExportBatchSize, maxQueuedSpans)
		}
	}
}

// Shutdown exports the spans that are closed but not yet sent, and gives up when ctx ends.
func (t *Tracer) Shutdown(ctx context.Context) error {
	if t.provider == nil {
		return nil
	}
	// If the SDK's own context ended, it would leave its goroutine running. Cancelling the exports lets it finish.
	stop := context.AfterFunc(ctx, t.exporter.abort)
	defer stop()
	return errors.Join(t.provider.Shutdown(context.WithoutCancel(ctx)), ctx.Err())
}

// Open starts a span under parent, which is dropped unless it is a valid traceparent.
// Without an exporter, Self is the parent, because a new id would refer to a span that is never exported.
func (t *Tracer) Open(parent string) Span {
	ctx := extract(parent)
	if len(parent) != traceparentLength || !trace.SpanContextFromContext(ctx).IsValid() {
		// Later versions of the header may end in any text, which must not be stored or sent on.
		parent = inject(ctx)
	}
	if t.sampler == nil {
		return Span{Parent: parent, Self: parent}
	}
	ctx, span := t.sampler.Start(ctx, "")
	span.End()
	return Span{Parent: parent, Self: inject(ctx)}
}

// Close ends s and queues it for export. It never blocks: if the queue is full, the span is lost.
func (t *Tracer) Close(s Span, e SpanEnd) {
	// A span opened without an exporter has no id but its parent's.
	if t.recorder == nil || s.Self == s.Parent {
		return
	}
	self := trace.SpanContextFromContext(extract(s.Self))
	if !self.IsSampled() {
		return
	}
	ctx := context.WithValue(extract(s.Parent), storedIDs{}, self)
	_, span := t.recorder.Start(ctx, e.Name, trace.WithTimestamp(e.Start), trace.WithAttributes(e.attributes()...))
	if e.Code != "" && !protocol.IsQuestion(protocol.Status(e.Outcome), protocol.Code(e.Code)) {
		span.SetStatus(codes.Error, protocol.Label(e.Code))
	}
	end := cmp.Or(e.End, time.Now())
	if end.Before(e.Start) {
		end = e.Start
	}
	span.End(trace.WithTimestamp(end))
}

func (e SpanEnd) attributes() []attribute.KeyValue {
	attrs := make([]attribute.KeyValue, 0, 6)
	add := func(key, value string) {
		if value != "" {
			attrs = append(attrs, attribute.String(key, validText(value)))
		}
	}
	add("imdp.delegation_id", string(e.DelegationID))
	add("imdp.peer", protocol.Label(e.Peer))
	add("imdp.capability", protocol.Label(e.Capability))
	add("imdp.model", e.Model)
	add("imdp.outcome", protocol.Label(e.Outcome))
	add("error.type", protocol.Label(e.Code))
	return attrs
}

// validText keeps one bad string from failing a whole batch, since protobuf refuses invalid UTF-8.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// storedIDs is an sdktrace.IDGenerator that returns the ids that Open created. Close puts them in the context.
type storedIDs struct{}

func (key storedIDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	self, _ := ctx.Value(key).(trace.SpanContext)
	return self.TraceID(), self.SpanID()
}

func (key storedIDs) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	_, id := key.NewIDs(ctx)
	return id
}

const (
	traceparentHeader = "traceparent"
	traceparentLength = 55
)

func extract(traceparent string) context.Context {
	if traceparent == "" {
		return context.Background()
	}
	carrier := propagation.MapCarrier{traceparentHeader: traceparent}
	return propagation.TraceContext{}.Extract(context.Background(), carrier)
}

func inject(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparentHeader]
}
