package issuer_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/governance/issuer"
)

func TestAnUntrustedCertificateNamesTheSetting(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	_, err := issuer.NewClient(&http.Transport{}, false).Get(server.URL)
	assert.ErrorContains(t, err, "tls.ca")
}
