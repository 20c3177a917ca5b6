// Package otlptest gives tests an OTLP trace receiver that speaks HTTP and gRPC on one loopback port.
package otlptest

import (
	"compress/gzip"
	"context"
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

const waitTimeout = 20 * time.Second

// Span is a span as it was received. Ids are in hex, as in a traceparent; a root's ParentID is empty.
type Span struct {
	TraceID, SpanID, ParentID string
	Name, Service             string
	Start, End                time.Time
	Error, OverGRPC           bool
	Attributes, Resource      map[string]string
}

// Receiver collects the spans that are posted to it.
type Receiver struct {
	// URL is the value for OTEL_EXPORTER_OTLP_ENDPOINT.
	URL string

	mu      sync.Mutex
	spans   []Span
	changed chan struct{}
}

// Start runs a receiver until the test ends.
func Start(t testing.TB) *Receiver {
	r := &Receiver{changed: make(chan struct{})}
	mux := http.NewServeMux()
	mux.Handle("POST /v1/traces", r)
	grpcServer := grpc.NewServer()
	t.Cleanup(grpcServer.Stop)
	collectorpb.RegisterTraceServiceServer(grpcServer, grpcService{receiver: r})
	mux.Handle("POST /opentelemetry.proto.collector.trace.v1.TraceService/", grpcServer)

	server := httptest.NewUnstartedServer(mux)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

// Env lists the variables that make a process export to r without delay.
func (r *Receiver) Env() []string {
	return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + r.URL, "OTEL_BSP_SCHEDULE_DELAY=10"}
}

// Spans returns the spans so far, in order of arrival.
func (r *Receiver) Spans() []Span {
	spans, _ := r.snapshot()
	return spans
}

// Wait returns the spans once there are at least n, and fails the test if they do not come.
func (r *Receiver) Wait(t testing.TB, n int) []Span {
	t.Helper()
	deadline := time.After(waitTimeout)
	for {
		spans, changed := r.snapshot()
		if len(spans) >= n {
			return spans
		}
		select {
		case <-changed:
		case <-deadline:
			t.Fatalf("got %d of %d spans in %s: %+v", len(spans), n, waitTimeout, spans)
		}
	}
}

func (r *Receiver) snapshot() ([]Span, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.spans), r.changed
}

// ServeHTTP takes one export at any path, so that a test can put a server of its own in front.
func (r *Receiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.Header.Get("Content-Type") != "application/x-protobuf" {
		w.WriteHeader(http.StatusUnsupportedMediaType)
		return
	}
	export, err := decode(req)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.add(export, false)
	w.Header().Set("Content-Type", "application/x-protobuf")
}

type grpcService struct {
	collectorpb.UnimplementedTraceServiceServer
	receiver *Receiver
}

func (s grpcService) Export(
	_ context.Context, export *collectorpb.ExportTraceServiceRequest,
) (*collectorpb.ExportTraceServiceResponse, error) {
	s.receiver.add(export, true)
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func (r *Receiver) add(export *collectorpb.ExportTraceServiceRequest, overGRPC bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, group := range export.GetResourceSpans() {
		resource := attributes(group.GetResource().GetAttributes())
		for _, scope := range group.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				span := convert(s, resource)
				span.OverGRPC = overGRPC
				r.spans = append(r.spans, span)
			}
		}
	}
	close(r.changed)
	r.changed = make(chan struct{})
}

func decode(req *http.Request) (*collectorpb.ExportTraceServiceRequest, error) {
	body := req.Body
	if req.Header.Get("Content-Encoding") == "gzip" {
		var err error
		body, err = gzip.NewReader(body)
		if err != nil {
			return nil, err
		}
	}
	raw, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	export := &collectorpb.ExportTraceServiceRequest{}
	return export, proto.Unmarshal(raw, export)
}

func convert(s *tracepb.Span, resource map[string]string) Span {
	return Span{
		TraceID:    hex.EncodeToString(s.GetTraceId()),
		SpanID:     hex.EncodeToString(s.GetSpanId()),
		ParentID:   hex.EncodeToString(s.GetParentSpanId()),
		Name:       s.GetName(),
		Service:    resource["service.name"],
		Start:      time.Unix(0, int64(s.GetStartTimeUnixNano())),
		End:        time.Unix(0, int64(s.GetEndTimeUnixNano())),
		Error:      s.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR,
		Attributes: attributes(s.GetAttributes()),
		Resource:   resource,
	}
}

func attributes(list []*commonpb.KeyValue) map[string]string {
	attrs := make(map[string]string, len(list))
	for _, a := range list {
		attrs[a.GetKey()] = a.GetValue().GetStringValue()
	}
	return attrs
}
