package telemetry

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/otlptest"
)

func exportOne(t *testing.T, tracer *Tracer) {
	t.Helper()
	tracer.Close(tracer.Open(""), SpanEnd{Name: "delegate"})
	require.NoError(t, tracer.provider.ForceFlush(t.Context()))
}

func writePEM(t *testing.T, kind string, der []byte) string {
	path := filepath.Join(t.TempDir(), "file.pem")
	require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	return path
}

func TestExportOverMutualTLSWithHeadersAndGzip(t *testing.T) {
	receiver := otlptest.Start(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/custom", r.URL.Path)
		assert.Equal(t, "Basic a+b==", r.Header.Get("Authorization"))
		assert.Equal(t, "red", r.Header.Get("X-Team"))
		assert.Equal(t, "gzip", r.Header.Get("Content-Encoding"))
		receiver.ServeHTTP(w, r)
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	cert := writePEM(t, "CERTIFICATE", server.Certificate().Raw)

	setenv(
		t,
		otlpTracesPrefix+"ENDPOINT="+server.URL+"/custom",
		otlpPrefix+"ENDPOINT=ignored",
		otlpPrefix+"HEADERS=Authorization=Basic%20a+b== , x-team = red,",
		otlpPrefix+"COMPRESSION=gzip",
		otlpPrefix+"CERTIFICATE="+cert,
		otlpPrefix+"CLIENT_CERTIFICATE="+cert,
		otlpPrefix+"CLIENT_KEY="+writePEM(t, "PRIVATE KEY", key),
	)
	exportOne(t, startTracer(t, "a", zerolog.Nop()))
	assert.Len(t, receiver.Spans(), 1)
}

func TestExportOverEachProtocol(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc", "GRPC"} {
		t.Run(protocol, func(t *testing.T) {
			receiver := otlptest.Start(t)
			setenv(t, append(receiver.Env(), otlpPrefix+"PROTOCOL="+protocol, otlpPrefix+"COMPRESSION=gzip")...)
			var out bytes.Buffer
			exportOne(t, startTracer(t, "a", NewLogger(&out, "info", "json")))
			require.Len(t, receiver.Spans(), 1)
			assert.Equal(t, strings.EqualFold(protocol, "grpc"), receiver.Spans()[0].OverGRPC)
			assert.Empty(t, out.String())
		})
	}
}

func TestExportAsJSON(t *testing.T) {
	bodies := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "application/json", r.Header.Get("Content-Type"))
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
	}))
	defer server.Close()
	setenv(t, otlpPrefix+"ENDPOINT="+server.URL, otlpPrefix+"PROTOCOL=http/json")
	exportOne(t, startTracer(t, "a", zerolog.Nop()))
	require.Len(t, bodies, 1)
	assert.Regexp(t, `"name":\s*"delegate"`, <-bodies)
}

func TestAPlainEndpointIgnoresTheCertificate(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	server.Close()
	receiver := otlptest.Start(t)
	setenv(t, append(receiver.Env(), otlpPrefix+"CERTIFICATE="+writePEM(t, "CERTIFICATE", server.Certificate().Raw))...)
	exportOne(t, startTracer(t, "a", zerolog.Nop()))
	assert.Len(t, receiver.Spans(), 1)
}

func TestABadSettingGetsAWarningAndIsIgnored(t *testing.T) {
	// Each warning names the variable, unless the table gives other words.
	for entry, warning := range map[string]string{
		"OTEL_TRACES_EXPORTER=console":            "",
		"OTEL_TRACES_EXPORTER=otlp,zipkin":        "",
		"OTEL_SDK_DISABLED=yes":                   "",
		"OTEL_RESOURCE_ATTRIBUTES=a=b,":           "",
		"OTEL_RESOURCE_ATTRIBUTES=secret":         "",
		"OTEL_BSP_EXPORT_TIMEOUT=10s":             "",
		"OTEL_BSP_MAX_QUEUE_SIZE=-1":              "",
		"OTEL_BSP_MAX_QUEUE_SIZE=999999999999999": "",
		"OTEL_TRACES_SAMPLER=jaeger_remote":       "sampler",
		otlpPrefix + "PROTOCOL=thrift":            "",
		otlpPrefix + "TIMEOUT=10s":                "",
		otlpTracesPrefix + "TIMEOUT=-1":           "",
		otlpPrefix + "HEADERS=Api-Key: secret":    "",
		otlpPrefix + "COMPRESSION=zstd":           "",
		otlpPrefix + "CERTIFICATE=exporter.go":    "cannot create tls cert pool",
		otlpPrefix + "CERTIFICATE=secret":         "cannot read tls ca cert file",
	} {
		t.Run(entry, func(t *testing.T) {
			receiver := otlptest.Start(t)
			setenv(t, append(receiver.Env(), entry)...)
			var out bytes.Buffer
			exportOne(t, startTracer(t, "a", NewLogger(&out, "warn", "json")))
			assert.Len(t, receiver.Spans(), 1)
			name, _, _ := strings.Cut(entry, "=")
			assert.Contains(t, out.String(), cmp.Or(warning, name))
			assert.NotContains(t, out.String(), "secret")
		})
	}
}

func TestAMalformedEndpointTurnsExportOff(t *testing.T) {
	for _, endpoint := range []string{"secret:4318", "http://", "http://secret\x7f", "/secret"} {
		setenv(t, otlpPrefix+"ENDPOINT="+endpoint)
		var out bytes.Buffer
		assert.Zero(t, *startTracer(t, "a", NewLogger(&out, "warn", "json")), endpoint)
		assert.Contains(t, out.String(), otlpPrefix+"ENDPOINT must be a URL")
		assert.NotContains(t, out.String(), "secret")
	}
}

func TestOutageIsRetriedAndLoggedOnce(t *testing.T) {
	receiver := otlptest.Start(t)
	answers := []int{http.StatusUnauthorized, http.StatusTemporaryRedirect, http.StatusServiceUnavailable}
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := int(calls.Add(1)); n <= len(answers) {
			w.Header().Set("Location", receiver.URL+"/v1/traces")
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(answers[n-1])
			return
		}
		receiver.ServeHTTP(w, r)
	}))
	defer server.Close()
	setenv(t, otlpPrefix+"ENDPOINT="+server.URL)
	var out bytes.Buffer
	tracer := startTracer(t, "a", NewLogger(&out, "info", "json"))
	for range 3 {
		exportOne(t, tracer)
	}
	assert.Len(t, receiver.Spans(), 1)
	assert.Regexp(t, `^.*401 Unauthorized.*\n.*"dropped_spans":2.*\n$`, out.String())
}

func TestSilentCollector(t *testing.T) {
	arrived := make(chan struct{}, 100)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		arrived <- struct{}{}
		<-r.Context().Done()
	}))
	defer server.Close()
	setenv(t, otlpTracesPrefix+"ENDPOINT="+server.URL+"?key=secret", "OTEL_BSP_SCHEDULE_DELAY=1")

	t.Run("does not hold up shutdown", func(t *testing.T) {
		setenv(t, otlpPrefix+"TIMEOUT=600000")
		tracer := startTracer(t, "a", zerolog.Nop())
		tracer.Close(tracer.Open(""), SpanEnd{Name: "delegate"})
		<-arrived
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.ErrorIs(t, tracer.Shutdown(ctx), context.Canceled)
	})
	t.Run("times out", func(t *testing.T) {
		setenv(t, otlpPrefix+"TIMEOUT=20")
		var out bytes.Buffer
		exportOne(t, startTracer(t, "a", NewLogger(&out, "info", "json")))
		assert.Contains(t, out.String(), "cannot export traces")
		assert.NotContains(t, out.String(), "secret")
	})
}
