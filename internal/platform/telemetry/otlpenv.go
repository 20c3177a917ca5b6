package telemetry

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	otlpPrefix       = "OTEL_EXPORTER_OTLP_"
	otlpTracesPrefix = otlpPrefix + "TRACES_"
)

// otlpSettings are the OTEL_EXPORTER_OTLP_* variables. Errors about them never quote a value, which may hold a credential.
type otlpSettings struct {
	endpoint string
	header   http.Header
	timeout  time.Duration
	gzip     bool
	tls      *tls.Config
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// otlpEnv reads an exporter variable, whose form for traces wins over the one for all signals.
func otlpEnv(suffix string) (name, value string) {
	if value := env(otlpTracesPrefix + suffix); value != "" {
		return otlpTracesPrefix + suffix, value
	}
	return otlpPrefix + suffix, env(otlpPrefix + suffix)
}

func exportWanted() bool {
	_, endpoint := otlpEnv("ENDPOINT")
	return endpoint != "" && !strings.EqualFold(env("OTEL_SDK_DISABLED"), "true") &&
		!strings.EqualFold(env("OTEL_TRACES_EXPORTER"), "none")
}

// readOTLPSettings reports every variable that is wrong, not just the first.
func readOTLPSettings() (otlpSettings, error) {
	var s otlpSettings
	err := errors.Join(
		checkProtocol(),
		s.readEndpoint(),
		s.readHeaders(),
		s.readTimeout(),
		s.readCompression(),
		s.readTLS(),
	)
	return s, err
}

func checkProtocol() error {
	if exporter := env("OTEL_TRACES_EXPORTER"); exporter != "" && !strings.EqualFold(exporter, "otlp") {
		return errors.New("OTEL_TRACES_EXPORTER must be otlp or none")
	}
	if name, value := otlpEnv("PROTOCOL"); value != "" && !strings.EqualFold(value, "http/protobuf") {
		return fmt.Errorf("%s must be http/protobuf: imdp does not export over grpc or http/json; "+
			"point it at the collector's OTLP/HTTP port, usually 4318", name)
	}
	return nil
}

func (s *otlpSettings) readEndpoint() error {
	name, value := otlpEnv("ENDPOINT")
	u, err := url.Parse(value)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return fmt.Errorf("%s must be a URL that starts with http:// or https://", name)
	}
	if !strings.HasPrefix(name, otlpTracesPrefix) {
		u = u.JoinPath("v1/traces")
	}
	s.endpoint = u.String()
	return nil
}

func (s *otlpSettings) readHeaders() error {
	s.header = http.Header{}
	name, list := otlpEnv("HEADERS")
	for i, pair := range strings.Split(list, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, encoded, found := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		value, err := url.PathUnescape(strings.TrimSpace(encoded))
		if !found || err != nil || !httpguts.ValidHeaderFieldName(key) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("%s: entry %d must be name=value, with the value percent-encoded", name, i+1)
		}
		s.header.Set(key, value)
	}
	return nil
}

func (s *otlpSettings) readTimeout() error {
	s.timeout = 10 * time.Second
	name, value := otlpEnv("TIMEOUT")
	if value == "" {
		return nil
	}
	ms, err := strconv.ParseUint(value, 10, 31)
	if err != nil {
		return fmt.Errorf("%s must be a whole number of milliseconds", name)
	}
	s.timeout = time.Duration(ms) * time.Millisecond
	return nil
}

func (s *otlpSettings) readCompression() error {
	name, value := otlpEnv("COMPRESSION")
	s.gzip = strings.EqualFold(value, "gzip")
	if !s.gzip && value != "" && !strings.EqualFold(value, "none") {
		return fmt.Errorf("%s must be gzip or none", name)
	}
	return nil
}

func (s *otlpSettings) readTLS() error {
	s.tls = &tls.Config{}
	if name, path := otlpEnv("CERTIFICATE"); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		s.tls.RootCAs = x509.NewCertPool()
		if !s.tls.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("%s: %s holds no PEM certificate", name, path)
		}
	}
	certName, cert := otlpEnv("CLIENT_CERTIFICATE")
	keyName, key := otlpEnv("CLIENT_KEY")
	if cert == "" && key == "" {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(cert, key)
	if unread := (*os.PathError)(nil); errors.As(err, &unread) {
		err = unread.Err // the "path" may be a key pasted by mistake
	}
	if err != nil {
		return fmt.Errorf("%s and %s must name the PEM files of a certificate and its key: %w", certName, keyName, err)
	}
	s.tls.Certificates = []tls.Certificate{pair}
	return nil
}
