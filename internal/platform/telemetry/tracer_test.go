package telemetry

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/otlptest"
)

const (
	callerTrace = "1a2b3c4d5e6f708192a3b4c5d6e7f801"
	callerSpan  = "a1b2c3d4e5f60718"
	caller      = "00-" + callerTrace + "-" + callerSpan + "-01"
	unsampled   = "00-" + callerTrace + "-" + callerSpan + "-00"
)

func setenv(t testing.TB, entries ...string) {
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

func startTracer(t testing.TB, service string, log zerolog.Logger) *Tracer {
	tracer := StartTracer(t.Context(), service, "1.2.3", log)
	t.Cleanup(func() { assert.NoError(t, tracer.Shutdown(context.Background())) })
	return tracer
}

func spanID(traceparent string) string { return strings.Split(traceparent, "-")[2] }

func TestWithoutAnExporterTheParentIsPassedOn(t *testing.T) {
	for _, off := range []string{otlpPrefix + "ENDPOINT=", "OTEL_SDK_DISABLED=TRUE", "OTEL_TRACES_EXPORTER=none"} {
		t.Run(off, func(t *testing.T) {
			receiver := otlptest.Start(t)
			setenv(t, append(receiver.Env(), "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", off)...)
			tracer := startTracer(t, "a", zerolog.Nop())
			for parent, want := range map[string]string{
				"":                              "",
				caller:                          caller,
				unsampled:                       unsampled,
				"junk":                          "",
				caller + "\r\n":                 "",
				strings.ToUpper(caller):         "",
				"ff" + caller[2:]:               "",
				"01" + caller[2:] + "-\r\nmore": caller,
				strings.Replace(caller, callerSpan, "0000000000000000", 1): "",
			} {
				span := tracer.Open(parent)
				assert.Equal(t, Span{Parent: want, Self: want}, span, "%q", parent)
				tracer.Close(span, SpanEnd{Name: "delegate"})
			}
			require.NoError(t, tracer.Shutdown(t.Context()))
			assert.Empty(t, receiver.Spans())
		})
	}
}

func TestOneTraceSurvivesARestart(t *testing.T) {
	receiver := otlptest.Start(t)
	setenv(t, receiver.Env()...)
	start := time.Now().Add(-time.Minute)

	before := startTracer(t, "a", zerolog.Nop())
	delegation := before.Open(caller)
	require.NoError(t, before.Shutdown(t.Context()))

	peer := startTracer(t, "b", zerolog.Nop())
	task := peer.Open(delegation.Self)
	peer.Close(task, SpanEnd{Name: "task", Start: time.Now().Add(time.Hour), Outcome: "FAILED", Code: "OWN\xff"})
	receiver.Wait(t, 1)

	after := startTracer(t, "a", zerolog.Nop())
	after.Close(delegation, SpanEnd{
		Name: "delegate", Start: start, DelegationID: "del-1", Peer: "b", Capability: "convert", Outcome: "SUCCESS",
	})
	spans := receiver.Wait(t, 2)

	child, root := spans[0], spans[1]
	identity := func(s otlptest.Span) []string { return []string{s.Name, s.Service, s.TraceID, s.SpanID, s.ParentID} }
	assert.Equal(t, []string{"delegate", "a", callerTrace, spanID(delegation.Self), callerSpan}, identity(root))
	assert.Equal(t, []string{"task", "b", callerTrace, spanID(task.Self), root.SpanID}, identity(child))
	assert.Equal(t, map[string]string{
		"imdp.delegation_id": "del-1",
		"imdp.peer":          "b",
		"imdp.capability":    "convert",
		"imdp.outcome":       "SUCCESS",
	}, root.Attributes)
	assert.True(t, root.Start.Equal(start))
	assert.WithinDuration(t, time.Now(), root.End, 30*time.Second)
	assert.False(t, root.Error)
	assert.True(t, child.Error)
	assert.Equal(t, "OWN\uFFFD", child.Attributes["error.type"])
	assert.Equal(t, child.Start, child.End, "a skewed clock gives no negative duration")
}

func TestRootSpanAndResource(t *testing.T) {
	receiver := otlptest.Start(t)
	setenv(
		t,
		"OTEL_EXPORTER_OTLP_ENDPOINT="+receiver.URL+"/",
		"OTEL_SERVICE_NAME=renamed",
		"OTEL_RESOURCE_ATTRIBUTES=team=red%20one",
	)
	tracer := startTracer(t, "a", zerolog.Nop())
	span := tracer.Open("junk")
	assert.Empty(t, span.Parent)
	tracer.Close(span, SpanEnd{Name: "delegate"})
	tracer.Close(Span{Parent: caller, Self: caller}, SpanEnd{Name: "opened without an exporter"})
	require.NoError(t, tracer.Shutdown(t.Context()))

	spans := receiver.Spans()
	require.Len(t, spans, 1)
	assert.Equal(t, span.Self, "00-"+spans[0].TraceID+"-"+spans[0].SpanID+span.Self[52:])
	assert.Empty(t, spans[0].ParentID)
	want := map[string]string{"service.name": "renamed", "service.version": "1.2.3", "team": "red one"}
	assert.Subset(t, spans[0].Resource, want)
}

func TestSamplingIsDecidedOnceAtOpen(t *testing.T) {
	for _, c := range []struct {
		sampler, parent string
		exported        int
	}{
		{"", unsampled, 0},
		{"always_on", unsampled, 1},
		{"always_off", caller, 0},
		{"parentbased_traceidratio", "", 0},
		{"parentbased_traceidratio", caller, 1},
	} {
		receiver := otlptest.Start(t)
		setenv(t, append(receiver.Env(), "OTEL_TRACES_SAMPLER="+c.sampler, "OTEL_TRACES_SAMPLER_ARG=0")...)
		span := startTracer(t, "a", zerolog.Nop()).Open(c.parent)
		assert.Len(t, span.Self, traceparentLength)

		setenv(t, "OTEL_TRACES_SAMPLER=always_off")
		closer := startTracer(t, "a", zerolog.Nop())
		closer.Close(span, SpanEnd{Name: "delegate"})
		require.NoError(t, closer.Shutdown(t.Context()))
		assert.Len(t, receiver.Spans(), c.exported, "%+v", c)
	}
}

func BenchmarkSpan(b *testing.B) {
	run := func(name, parent string, exported bool) {
		b.Run(name, func(b *testing.B) {
			if exported {
				setenv(b, otlptest.Start(b).Env()...)
			}
			tracer := startTracer(b, "a", zerolog.Nop())
			end := SpanEnd{Name: "delegate", DelegationID: "del-1", Peer: "b", Outcome: "SUCCESS"}
			b.ReportAllocs()
			for b.Loop() {
				tracer.Close(tracer.Open(parent), end)
			}
		})
	}
	run("untraced", "", false)
	run("passed on", caller, false)
	run("exported", caller, true)
}
