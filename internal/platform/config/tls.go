package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// Client returns the TLS configuration for outgoing calls. If CA is set, only that CA is trusted. Otherwise the
// system's CAs are.
func (t TLS) Client() (*tls.Config, error) {
	if t.CA == "" {
		return &tls.Config{}, nil
	}
	pem, err := os.ReadFile(t.CA)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no certificate; give a PEM file", t.CA)
	}
	return &tls.Config{RootCAs: roots}, nil
}
