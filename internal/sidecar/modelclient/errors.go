package modelclient

import (
	"crypto/tls"
	"errors"
	"io"
	"net"

	"imdp/internal/platform/httpx"
)

// WithoutContent returns a form of a transport's error that is safe to log. The errors of net/http quote what a server
// sent in place of valid HTTP, which could be a prompt or the key.
func WithoutContent(err error) error {
	_, ofNetwork := errors.AsType[net.Error](err)
	_, ofCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case ofCertificate:
		return httpx.ExplainUntrusted(err, "gateway")
	case err == nil || ofNetwork || errors.Is(err, httpx.ErrDropped):
		return err
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the connection was closed")
	}
	return errors.New("the server, or a proxy, refused the connection or did not answer in valid HTTP or TLS")
}
