package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

type keyPair struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// certify writes NAME.pem and NAME.key for a loopback address. With no issuer it makes a CA.
func certify(t *testing.T, dir, name string, issuer *keyPair, address string) *keyPair {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	made := &keyPair{key: key, cert: &x509.Certificate{
		Subject: pkix.Name{
			CommonName: name,
		},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(time.Hour),
		IPAddresses:           []net.IP{net.ParseIP(address)},
		IsCA:                  issuer == nil,
		BasicConstraintsValid: true,
	}}
	if issuer == nil {
		issuer = made
	}
	cert, err := x509.CreateCertificate(rand.Reader, made.cert, issuer.cert, key.Public(), issuer.key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	for suffix, block := range map[string]*pem.Block{
		".pem": {Type: "CERTIFICATE", Bytes: cert},
		".key": {Type: "PRIVATE KEY", Bytes: private},
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name+suffix), pem.EncodeToMemory(block), 0o600))
	}
	return made
}

// startOverTLS runs a mesh whose every listener has APP.pem and APP.key from dir, and which trusts only its ca.pem.
func startOverTLS(t *testing.T, dir string) *meshtest.Mesh {
	secure := func(url string) string { return strings.Replace(url, "http://", "https://", 1) }
	m := meshtest.New(t, meshtest.Spec{
		Front: func(_, target string) string { return secure(target) },
		Apps: []meshtest.App{
			{ID: "a"},
			meshtest.Offering("b", "echo"),
		},
	})
	var err error
	m.Transport.TLSClientConfig, err = config.TLS{CA: filepath.Join(dir, "ca.pem")}.Client()
	require.NoError(t, err)
	for _, id := range []string{"a", "b", protocol.GovernanceID} {
		files := "cert: " + filepath.Join(dir, id+".pem") + ", key: " + filepath.Join(dir, id+".key")
		m.Edit(id+".yaml", "local:\n",
			"tls: {"+files+", ca: "+filepath.Join(dir, "ca.pem")+"}\nlocal:\n  tls: {"+files+"}\n")
		m.Node(id).Client.URL = secure(m.Node(id).Client.URL)
	}
	m.Start()
	a := m.Node("a")
	meshtest.RequireData(t, a.AskAndAwait("echo", `{}`))
	return m
}

func TestAMeshRunsOverTLSWithAPrivateCA(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	ca := certify(t, dir, "ca", nil, "127.0.0.1")
	for _, id := range []string{"a", "b", protocol.GovernanceID} {
		certify(t, dir, id, ca, "127.0.0.1")
	}
	m := startOverTLS(t, dir)
	a, b := m.Node("a"), m.Node("b")
	dial := func(url string, settings *tls.Config) (*x509.Certificate, error) {
		conn, err := tls.Dial("tcp", strings.TrimPrefix(url, "https://"), settings)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0], nil
	}

	for _, url := range []string{b.PublicURL, b.Client.URL, m.Governance.PublicURL, m.Governance.Client.URL} {
		plain := m.ClientAt(strings.Replace(url, "https", "http", 1), "")
		if response, err := meshtest.Send(t.Context(), plain, "GET /healthz", ""); err == nil {
			assert.Equal(t, http.StatusBadRequest, response.Status, "%s answered plain HTTP", url)
		}
		_, err := dial(url, &tls.Config{
			RootCAs:    m.Transport.TLSClientConfig.RootCAs,
			MinVersion: tls.VersionTLS10,
			MaxVersion: tls.VersionTLS11,
		})
		assert.Error(t, err, "%s took TLS 1.1", url)
	}

	renewed := certify(t, dir, "b", ca, "127.0.0.1")
	for _, url := range []string{b.PublicURL, b.Client.URL} {
		meshtest.Eventually(t, "the renewed certificate is served", func() bool {
			served, err := dial(url, m.Transport.TLSClientConfig)
			return err == nil && renewed.key.PublicKey.Equal(served.PublicKey)
		})
	}

	// Work waits while the peer's certificate is invalid, and /v1/peers shows the cause.
	otherCA := certify(t, dir, "other-ca", nil, "127.0.0.1")
	var id protocol.ID
	for cause, wrong := range map[string]func(){
		"unknown authority": func() { certify(t, dir, "b", otherCA, "127.0.0.1") },
		"not 127.0.0.1":     func() { certify(t, dir, "b", ca, "127.0.0.2") },
	} {
		b.Kill()
		wrong()
		b.Launch()
		if id == "" {
			id = a.Ask("echo", `{}`).DelegationID
		}
		meshtest.Eventually(t, "a shows "+cause, func() bool {
			return strings.Contains(a.Peers().Peers[0].LastError, cause)
		})
	}
	certify(t, dir, "b", ca, "127.0.0.1")
	assert.Equal(t, protocol.StatusSuccess, a.Await(id).Status)
}
