package config_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
)

const sidecar = `app_id: 007
governance: {url: "http://localhost:8700/", keys: [file:keys/g]}
peers:
  - app_id: Billing.EU
    url: https://billing.test/prefix/
    keys: [file:keys/new, file:keys/old]
`

const governance = "policy: p.yaml\nlocal: {token: file:keys/t}\napps: [{app_id: a, keys: [file:keys/a]}]\n"

func write(t *testing.T, text string) string { return filetest.Write(t, t.TempDir(), "c.yaml", text) }

func secret(name string) config.Secret { return config.Secret(filetest.Secret(name)) }

func TestSidecarDefaults(t *testing.T) {
	path := write(t, sidecar)
	in := func(name string) string { return filepath.Join(filepath.Dir(path), name) }
	c, err := config.LoadSidecar(path, nil)
	require.NoError(t, err)
	assert.Equal(t, "007", c.AppID)
	assert.Equal(t, in("007.db"), c.Store)
	assert.Equal(t, "http://127.0.0.1:8701", c.PublicURL)
	assert.Equal(t, config.Local{Listen: "127.0.0.1:8711", PublicURL: "http://127.0.0.1:8711"}, c.Local)
	assert.Equal(t, "http://localhost:8700", c.Governance.URL)
	billing := config.Endpoint{URL: "https://billing.test/prefix", Keys: []config.Secret{secret("new"), secret("old")}}
	assert.Equal(t, []config.Peer{{AppID: "Billing.EU", Endpoint: billing}}, c.Peers)
	assert.Equal(t, []time.Duration{25 * time.Second, 168 * time.Hour, 10 * time.Second},
		[]time.Duration{c.ShutdownGrace, c.Retention, c.Lease})
	assert.Equal(t, config.Log{Level: "info", Format: "auto"}, c.Log)
	assert.Equal(t, config.Limits{
		MaxBody:        16 << 20,
		MaxNesting:     128,
		MaxChildren:    64,
		BytesInFlight:  64 << 20,
		MaxPending:     10_000,
		MaxRequests:    256,
		MaxConnections: 16_384,
		ReadTimeout:    10 * time.Second,
	}, c.Limits)
	assert.ElementsMatch(t, []string{path, in("keys/g"), in("keys/new"), in("keys/old")}, c.Files())
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(flags)
	require.NoError(t, flags.Parse([]string{"--log-level=error", "--local-listen=:9", "--store=here.db"}))
	t.Setenv("IMDP_LOG_LEVEL", "warn")
	t.Setenv("IMDP_LIMITS_MAX_BODY", "100MiB")
	t.Setenv("IMDP_LOCAL_TOKEN", filetest.Secret("t"))
	for _, injected := range []string{"IMDP_PORT", "IMDP_GOVERNANCE", "IMDP_GOVERNANCE_PORT", "IMDP_LOCAL"} {
		t.Setenv(injected, "tcp://10.0.0.1:8700")
	}
	path := write(t, sidecar+"log: {level: debug, format: json}\nlimits: {max_body: 1MiB}\n")
	c, err := config.LoadSidecar(path, flags)
	require.NoError(t, err)
	here, _ := filepath.Abs("here.db")
	assert.Equal(t, here, c.Store)
	assert.Equal(t, config.Log{Level: "error", Format: "json"}, c.Log)
	assert.Equal(t, []int64{100 << 20, 100 << 20}, []int64{c.Limits.MaxBody, c.Limits.BytesInFlight})
	assert.Equal(t, config.Local{Listen: ":9", PublicURL: "http://127.0.0.1:9", Token: secret("t")}, c.Local)

	t.Setenv("IMDP_LEASE", "10")
	_, err = config.LoadSidecar(path, flags)
	assert.ErrorContains(t, err, "IMDP_LEASE: lease: must be a duration")
}

func TestAKeyReadsAlikeFromAFileAndAVariable(t *testing.T) {
	path := write(t, strings.Replace(sidecar, "file:keys/old", "env:SHARED", 1))
	filetest.Write(t, filepath.Dir(path), "keys/new", "\ufeff"+filetest.Secret("k")+"\r\n")
	t.Setenv("SHARED", " "+filetest.Secret("k"))
	c, err := config.LoadSidecar(path, nil)
	require.NoError(t, err)
	assert.Equal(t, []config.Secret{secret("k"), secret("k")}, c.Peers[0].Keys)
}

func TestRefusals(t *testing.T) {
	t.Setenv("SHORT", "hunter2")
	t.Setenv("DSN", "mysql://u:hunter2@db/x")
	peer := func(id, url, key string) string {
		return fmt.Sprintf("  - {app_id: %s, url: %q, keys: [%s]}", id, url, key)
	}
	for extra, want := range map[string]string{
		"public_url: http://0.0.0.0:8701":                    "7: public_url: has a wildcard host",
		"public_url: https://[::]":                           "wildcard host",
		"public_url: http://a.test":                          "allow_plaintext",
		"public_url: http://localhost.test":                  "allow_plaintext",
		"public_url: a.test:8701":                            "must be a URL",
		"listen: :8701":                                      "public_url: is missing",
		"listen: 8701":                                       "must be HOST:PORT",
		"listen: 127.0.0.1:8711":                             "same port",
		"local: {listen: 192.0.2.1:1}":                       "allow_plaintext",
		"local: {token: hunter2}":                            "must be file:PATH or env:NAME",
		"local: {token: env:SHORT}":                          "has 7 characters",
		"local: {token: env:UNSET_IN_TEST}":                  "is not set",
		"local: {token: file:gone}":                          "no such file",
		"local: {token: file:keys/g}":                        "same secret as local.token",
		"retention: 7":                                       "with its unit",
		"store: env:DSN":                                     "postgres://",
		"store: ':memory:'":                                  "must be a file",
		"limits: {bytes_in_flight: 1MiB}":                    "from 16 MiB",
		"tls: {ca: c.yaml}":                                  "holds no certificate",
		"tls: {cert: c.yaml}":                                "tls.key: is missing",
		"tls: {cert: c.yaml, key: c.yaml}":                   "does not load",
		peer("b", "https://u:hunter2@b.test", "file:keys/b"): "no user",
		peer("b", "https://b.test?k=hunter2", "file:keys/b"): "query",
		peer("b", "https://b.test", "file:keys/old"):         "same secret as peers[0].keys[1]",
		peer("b", "https://b.test", ""):                      "needs the key",
		peer("007", "https://b.test", "file:keys/b"):         "own app_id",
		peer("governance", "https://b.test", "file:keys/b"):  "governance server's name",
		peer("Billing.EU", "https://b.test", "file:keys/b"):  "already on line 4",
	} {
		t.Run(want, func(t *testing.T) {
			_, err := config.LoadSidecar(write(t, sidecar+extra), nil)
			filetest.RequireProblems(t, err, want)
			assert.NotContains(t, err.Error(), "hunter2")
		})
	}
	_, err := config.LoadSidecar(write(t, sidecar+"public_url: http://a.test\nallow_plaintext: true"), nil)
	assert.NoError(t, err)
}

func TestGovernance(t *testing.T) {
	t.Setenv("DSN", "postgres://u:p@db/x\n")
	path := write(t, governance+"store: env:DSN")
	c, err := config.LoadGovernance(path, nil)
	require.NoError(t, err)
	assert.Equal(t, "postgres://u:p@db/x", c.Store)
	assert.Equal(t, filepath.Join(filepath.Dir(path), "p.yaml"), c.Policy)
	assert.Equal(t, []config.App{{AppID: "a", Keys: []config.Secret{secret("a")}}}, c.Apps)

	_, err = config.LoadGovernance(write(t, "apps: []"), nil)
	filetest.RequireProblems(t, err, "local.token: is missing", "policy: is missing")
	_, err = config.LoadSidecar(path, nil)
	filetest.RequireProblems(t, err, "imdp governance")
	_, err = config.LoadGovernance(write(t, sidecar), nil)
	filetest.RequireProblems(t, err, "imdp serve")
}

func TestLoadLocalNeedsNoSigningKey(t *testing.T) {
	path := write(t, governance)
	require.NoError(t, os.Remove(filepath.Join(filepath.Dir(path), "keys/a")))
	url, token, _, err := config.LoadLocal(path, "only for a config with operators")
	require.NoError(t, err)
	assert.Equal(t, "http://127.0.0.1:8710", url)
	assert.Equal(t, secret("t"), token)
}

func TestTLS(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	path := write(t, sidecar+"tls: {cert: cert.pem, key: key.pem, ca: cert.pem}")
	cert := filetest.Write(t, filepath.Dir(path), "cert.pem",
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	filetest.Write(t, filepath.Dir(path), "key.pem",
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	c, err := config.LoadSidecar(path, nil)
	require.NoError(t, err)
	assert.Equal(t, "https://127.0.0.1:8701", c.PublicURL)
	assert.Contains(t, c.Files(), cert)

	client, err := c.TLS.Client()
	require.NoError(t, err)
	response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: client}}).Get(server.URL)
	require.NoError(t, err)
	response.Body.Close()
}

func TestSecretsDoNotPrint(t *testing.T) {
	app := config.App{Keys: []config.Secret{"hunter2"}}
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		assert.NotContains(t, fmt.Sprintf(verb, app), "hunter2")
	}
	assert.Contains(t, string(protocol.Marshal(app)), `["[secret]"]`)
}
