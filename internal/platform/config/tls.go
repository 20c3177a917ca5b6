package config

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"imdp/internal/platform/yamlfile"
)

const maxPEMFileSize = 4 << 20

// Client returns the TLS configuration for outgoing calls. If CA is set, only its certificates are trusted, whether
// the server is a party of the mesh or an outside service. Otherwise the system's CAs are.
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

func (l *loader) keyPair(prefix string) TLS {
	cert, key := l.setting(prefix+".cert"), l.setting(prefix+".key")
	if !cert.IsSet() && !key.IsSet() {
		return TLS{}
	}
	certPEM := l.pem(cert.Required("a key needs its certificate"))
	keyPEM := l.pem(key.Required("a certificate needs its key"))
	if certPEM != nil && keyPEM != nil {
		if _, err := tls.X509KeyPair(certPEM, keyPEM); err != nil {
			cert.Problem("does not load with %s (%v); both must be PEM, and belong together", key.Key(), err)
		}
	}
	return TLS{Cert: cert.Path(), Key: key.Path()}
}

func (l *loader) caFile() (path string, digest [sha256.Size]byte) {
	ca := l.setting("tls.ca")
	pem := l.pem(ca)
	if pem != nil && !x509.NewCertPool().AppendCertsFromPEM(pem) {
		ca.Problem("holds no certificate; give a PEM file")
	}
	return ca.Path(), sha256.Sum256(pem)
}

// pem returns the content of the file that v names, or nil.
func (l *loader) pem(v yamlfile.Value) []byte {
	if !v.IsSet() {
		return nil
	}
	path := v.Path()
	l.files = append(l.files, path)
	data, err := yamlfile.ReadBytes(path, maxPEMFileSize)
	if strings.Contains(path, "-----BEGIN") {
		v.Problem("must be the path of a PEM file, not its content")
	} else if err != nil {
		v.Problem("%s %v; give the path of a PEM file", path, err)
	}
	return data
}
