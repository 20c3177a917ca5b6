package daemon

import (
	"crypto/tls"
	"errors"
	"fmt"

	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
)

// secrets are the parts of the common config that a reload changes.
type secrets struct {
	token, metricsToken config.Secret
	// A certificate is nil if its listener does not use TLS.
	peerCert, localCert *tls.Certificate
}

func loadSecrets(c *config.Common) (*secrets, error) {
	peerCert, peerErr := loadCertificate(c.TLS)
	localCert, localErr := loadCertificate(c.Local.TLS)
	loaded := &secrets{
		token:        c.Local.Token,
		metricsToken: c.Local.MetricsToken,
		peerCert:     peerCert,
		localCert:    localCert,
	}
	return loaded, errors.Join(peerErr, localErr)
}

func loadCertificate(files config.TLS) (*tls.Certificate, error) {
	if files.Cert == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", files.Cert, err)
	}
	return &certificate, nil
}

// Token returns the current local.token.
func (d *Daemon) Token() string { return string(d.secrets.Load().token) }

// IsToken reports, in constant time, whether token is the current local.token.
func (d *Daemon) IsToken(token string) bool { return httpx.TokenMatches(token, d.Token()) }

func (d *Daemon) mayScrape(token string) bool {
	return d.IsToken(token) || httpx.TokenMatches(token, string(d.secrets.Load().metricsToken))
}

// ReportBadToken counts and logs a call to the local listener that had no valid token.
func (d *Daemon) ReportBadToken() {
	d.Metrics.AuthFailed("local", "wrong_token")
	d.warnings.Warn("wrong_token").Msg("a call to the local listener had no valid token")
}
