package telemetry

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/rs/zerolog"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/protobuf/proto"
)

const (
	exportTries    = 3
	maxAnswerBytes = 64 << 10
)

// exporter posts spans as OTLP/HTTP protobuf. It stands in for the SDK's
// otlptracehttp, which links gRPC and costs an idle sidecar megabytes even when unused.
type exporter struct {
	otlpSettings
	client *http.Client
	log    zerolog.Logger

	// alive ends with abort, which cuts short an export that outlasts the daemon's shutdown.
	alive context.Context
	abort context.CancelFunc
	// lost counts spans since the last export that worked. The SDK never exports concurrently.
	lost int
}

func newExporter(log zerolog.Logger) (*exporter, error) {
	settings, err := readOTLPSettings()
	if err != nil {
		return nil, err
	}
	settings.header.Set("Content-Type", "application/x-protobuf")
	if settings.gzip {
		settings.header.Set("Content-Encoding", "gzip")
	}
	e := &exporter{otlpSettings: settings, log: log, client: &http.Client{
		Transport: &http.Transport{
			Proxy:           http.ProxyFromEnvironment,
			TLSClientConfig: settings.tls,
			IdleConnTimeout: time.Minute,
		},
		Timeout: settings.timeout,
		// The headers may hold a credential that is meant for this endpoint alone.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	e.alive, e.abort = context.WithCancel(context.Background())
	return e, nil
}

// ExportSpans logs the start and end of an outage, and returns no error: the SDK would hand it to a global handler.
func (e *exporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.alive, cancel)()

	if err := e.send(ctx, spans); err != nil {
		if e.lost == 0 {
			e.log.Warn().Err(err).Msg("cannot export traces; spans are dropped until the OTLP endpoint takes them")
		}
		e.lost += len(spans)
	} else if e.lost > 0 {
		e.log.Info().Int("dropped_spans", e.lost).Msg("exporting traces again")
		e.lost = 0
	}
	return nil
}

// Shutdown implements sdktrace.SpanExporter.
func (e *exporter) Shutdown(context.Context) error {
	e.client.CloseIdleConnections()
	return nil
}

func (e *exporter) send(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	body, err := proto.Marshal(encodeSpans(spans))
	if err == nil && e.gzip {
		body, err = compress(body)
	}
	if err != nil {
		return err
	}
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval = 200 * time.Millisecond
	_, err = backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, e.post(ctx, body) },
		backoff.WithBackOff(pause), backoff.WithMaxTries(exportTries), backoff.WithMaxElapsedTime(e.timeout))
	return err
}

func (e *exporter) post(ctx context.Context, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.endpoint, bytes.NewReader(body))
	if err != nil {
		return backoff.Permanent(err)
	}
	req.Header = e.header.Clone()
	resp, err := e.client.Do(req)
	if failed := (*url.Error)(nil); errors.As(err, &failed) {
		err = failed.Err // the URL may hold a credential
	}
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, maxAnswerBytes) // lets the connection be reused
	if resp.StatusCode/100 == 2 {
		return nil
	}

	err = fmt.Errorf("the endpoint answered %d", resp.StatusCode)
	switch resp.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		if seconds, bad := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); bad == nil {
			return fmt.Errorf("%w: %w", err, backoff.RetryAfter(int(seconds)))
		}
		return err
	default:
		return backoff.Permanent(err)
	}
}

func compress(body []byte) ([]byte, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(body)
	err = errors.Join(err, w.Close())
	return packed.Bytes(), err
}
