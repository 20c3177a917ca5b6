package telemetry

import (
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	commonpb "go.opentelemetry.io/proto/slim/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/slim/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/slim/otlp/trace/v1"
)

// encodeSpans covers what Tracer.Close makes: one resource, one scope, string
// attributes, and no events or links. On the wire, TracesData is an ExportTraceServiceRequest.
func encodeSpans(spans []sdktrace.ReadOnlySpan) *tracepb.TracesData {
	if len(spans) == 0 {
		return &tracepb.TracesData{}
	}
	scope := &tracepb.ScopeSpans{Scope: &commonpb.InstrumentationScope{Name: scopeName}}
	for _, s := range spans {
		scope.Spans = append(scope.Spans, encodeSpan(s))
	}
	return &tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{
		Resource:   &resourcepb.Resource{Attributes: encodeAttributes(spans[0].Resource().Attributes())},
		ScopeSpans: []*tracepb.ScopeSpans{scope},
	}}}
}

func encodeSpan(s sdktrace.ReadOnlySpan) *tracepb.Span {
	traceID, spanID := s.SpanContext().TraceID(), s.SpanContext().SpanID()
	span := &tracepb.Span{
		TraceId:           traceID[:],
		SpanId:            spanID[:],
		Flags:             uint32(s.SpanContext().TraceFlags()),
		Name:              validText(s.Name()),
		Kind:              tracepb.Span_SPAN_KIND_INTERNAL,
		StartTimeUnixNano: uint64(s.StartTime().UnixNano()),
		// The start may come from another replica's clock.
		EndTimeUnixNano: uint64(max(s.EndTime().UnixNano(), s.StartTime().UnixNano())),
		Attributes:      encodeAttributes(s.Attributes()),
	}
	if parent := s.Parent().SpanID(); parent.IsValid() {
		span.ParentSpanId = parent[:]
	}
	if status := s.Status(); status.Code == codes.Error {
		span.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR, Message: validText(status.Description)}
	}
	return span
}

func encodeAttributes(attrs []attribute.KeyValue) []*commonpb.KeyValue {
	encoded := make([]*commonpb.KeyValue, len(attrs))
	for i, a := range attrs {
		encoded[i] = &commonpb.KeyValue{
			Key: validText(string(a.Key)),
			Value: &commonpb.AnyValue{
				Value: &commonpb.AnyValue_StringValue{StringValue: validText(a.Value.AsString())},
			},
		}
	}
	return encoded
}

// validText keeps one bad string from failing a whole batch: protobuf refuses invalid UTF-8.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
