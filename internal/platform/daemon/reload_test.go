package daemon

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/test/kit/filetest"
)

func TestNewContentInTheCAFileNeedsARestart(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	server.Close()
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	dir := t.TempDir()
	path := filetest.Write(t, dir, "c.yaml", "policy: p.yaml\nlocal: {token: file:keys/t}\ntls: {ca: ca.pem}")
	withCA := func(content string) *Revision {
		filetest.Write(t, dir, "ca.pem", content)
		c, err := config.LoadGovernance(path, nil)
		require.NoError(t, err)
		return &Revision{Common: &c.Common}
	}
	first := withCA(certificate)
	assert.Empty(t, needRestart(first, withCA(certificate)))
	assert.Equal(t, []string{"tls.ca"}, needRestart(first, withCA(certificate+certificate)))
}
