package telemetry

import (
	"context"
	"errors"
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

const scopeName = "imdp"

// Tracer makes spans that outlive the process: Open only mints ids, which are
// stored with the work, and Close exports the span from whichever process ends that work.
type Tracer struct {
	// minter applies OTEL_TRACES_SAMPLER and exports nothing; recorder exports
	// all that it is given. Every field is nil when there is no exporter.
	minter, recorder trace.Tracer
	provider         *sdktrace.TracerProvider
	exporter         *exporter
}

// Span is an open span, as two W3C traceparents. Self is the one to pass on. Either may be empty.
type Span struct{ Parent, Self string }

// SpanEnd is what a span says. It has no room for a payload or an error's message.
type SpanEnd struct {
	Name             string
	Start            time.Time
	DelegationID     protocol.ID
	Peer, Capability string
	// Outcome is a status or a verdict.
	Outcome string
	// Code is an error or reason code. If it is set, the span is marked as an error.
	Code string
}

// NewTracer follows the standard OTEL_* variables. Unless they name an OTLP endpoint, it only passes trace context on.
func NewTracer(ctx context.Context, service, version string, log zerolog.Logger) (*Tracer, error) {
	if !exportWanted() {
		return &Tracer{}, nil
	}
	res, err := resource.New(
		ctx,
		resource.WithTelemetrySDK(),
		resource.WithAttributes(
			attribute.String("service.name", service),
			attribute.String("service.version", version),
		),
		resource.WithFromEnv(),
	)
	if err != nil {
		return nil, errors.New("OTEL_RESOURCE_ATTRIBUTES must be a list like key=value,key=value")
	}
	exp, err := newExporter(log)
	if err != nil {
		return nil, err
	}
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithResource(res),
		sdktrace.WithBatcher(exp),
		sdktrace.WithSampler(sdktrace.AlwaysSample()),
		sdktrace.WithIDGenerator(mintedIDs{}))
	return &Tracer{
		minter:   sdktrace.NewTracerProvider(sdktrace.WithResource(res)).Tracer(scopeName),
		recorder: provider.Tracer(scopeName),
		provider: provider,
		exporter: exp,
	}, nil
}

// Shutdown exports the spans that are closed but not yet sent, giving up when ctx ends.
func (t *Tracer) Shutdown(ctx context.Context) error {
	if t.provider == nil {
		return nil
	}
	// Given a context that ends, the SDK would leave its goroutine running; failing the exports lets it finish.
	defer context.AfterFunc(ctx, t.exporter.abort)()
	return errors.Join(t.provider.Shutdown(context.WithoutCancel(ctx)), ctx.Err())
}

// Open starts a span under parent, which is dropped unless it is a valid traceparent.
// With no exporter no span would ever fill a new id, so Self is the parent.
func (t *Tracer) Open(parent string) Span {
	ctx := extract(parent)
	if len(parent) != traceparentLength || !trace.SpanContextFromContext(ctx).IsValid() {
		// Later versions of the header may have any tail, which must not reach a row or a request.
		parent = inject(ctx)
	}
	if t.minter == nil {
		return Span{Parent: parent, Self: parent}
	}
	ctx, span := t.minter.Start(ctx, "")
	span.End()
	return Span{Parent: parent, Self: inject(ctx)}
}

// Close ends s now and queues it for export. It never blocks: if the queue is full, the span is lost.
func (t *Tracer) Close(s Span, e SpanEnd) {
	// A span opened without an exporter has no id but its parent's.
	if t.recorder == nil || s.Self == s.Parent {
		return
	}
	self := trace.SpanContextFromContext(extract(s.Self))
	if !self.IsSampled() {
		return
	}
	ctx := context.WithValue(extract(s.Parent), mintedIDs{}, self)
	_, span := t.recorder.Start(ctx, e.Name, trace.WithTimestamp(e.Start), trace.WithAttributes(e.attributes()...))
	if e.Code != "" {
		span.SetStatus(codes.Error, protocol.Label(e.Code))
	}
	span.End()
}

func (e SpanEnd) attributes() []attribute.KeyValue {
	attrs := make([]attribute.KeyValue, 0, 5)
	add := func(key, value string) {
		if value != "" {
			attrs = append(attrs, attribute.String(key, value))
		}
	}
	add("imdp.delegation_id", string(e.DelegationID))
	add("imdp.peer", protocol.Label(e.Peer))
	add("imdp.capability", protocol.Label(e.Capability))
	add("imdp.outcome", protocol.Label(e.Outcome))
	add("error.type", protocol.Label(e.Code))
	return attrs
}

// mintedIDs is an sdktrace.IDGenerator that hands back the ids that Open minted, which Close puts in the context.
type mintedIDs struct{}

func (key mintedIDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	self, _ := ctx.Value(key).(trace.SpanContext)
	return self.TraceID(), self.SpanID()
}

func (key mintedIDs) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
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
	return propagation.TraceContext{}.Extract(
		context.Background(),
		propagation.MapCarrier{traceparentHeader: traceparent},
	)
}

func inject(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparentHeader]
}
