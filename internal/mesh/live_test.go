package mesh_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/httpapi"
	"imdp/internal/manifest"
	"imdp/internal/mesh"
	"imdp/internal/protocol"
	"imdp/internal/signedhttp"
	"imdp/internal/testkit/filetest"
)

// party serves, behind the real middleware, the two routes that the app "me" is checked with.
func party(t *testing.T, self, key string) http.Handler {
	parties := &signedhttp.Directory{}
	parties.Replace(signedhttp.NewParty("me", "", []string{filetest.Secret(key)}))
	verifier := &signedhttp.Verifier{
		Self: self, Parties: parties, Log: zerolog.Nop(), Refused: func(string) {}, Bodies: httpapi.NewBodies(1<<20, 1<<20, time.Minute, func(string) {}),
	}
	router := chi.NewRouter()
	verifier.Mount(router, signedhttp.Route{
		Kind: protocol.TypeCapabilityQuery, Method: http.MethodGet, Path: protocol.PathCapabilities,
		Handle: func(context.Context, signedhttp.Message) (httpapi.Answer, error) {
			return httpapi.Answer{Status: http.StatusOK, Body: (&manifest.Manifest{}).Document(self)}, nil
		},
	}, signedhttp.Route{
		Kind: protocol.TypeRequest, Method: http.MethodPost, Path: protocol.PathRequest,
		Handle: func(_ context.Context, m signedhttp.Message) (httpapi.Answer, error) {
			var request protocol.Request
			assert.Nil(t, protocol.Unmarshal(m.Body, &request))
			assert.Nil(t, request.Validate(protocol.TypeRequest))
			assert.True(t, request.DryRun)
			return httpapi.Answer{Status: http.StatusOK, Body: protocol.Marshal(protocol.Decision{Decision: protocol.Deny})}, nil
		},
	})
	return router
}

func TestLiveTellsTheCausesApart(t *testing.T) {
	serve := func(h http.Handler) string {
		server := httptest.NewServer(h)
		t.Cleanup(server.Close)
		return server.URL
	}
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()

	text := fmt.Sprintf("app_id: me\ngovernance: {url: %q, keys: [file:keys/g]}\npeers:\n", serve(party(t, "governance", "g")))
	// Each peer is named after the outcome that it must give.
	for outcome, url := range map[mesh.Outcome]string{
		mesh.OutcomeOK:          serve(party(t, "ok", "ok")),
		mesh.OutcomeWrongKey:    serve(party(t, "wrong_key", "another")),
		mesh.OutcomeBadAnswer:   serve(http.NotFoundHandler()),
		mesh.OutcomeCertificate: untrusted.URL,
		mesh.OutcomeUnreachable: serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })),
		mesh.OutcomeClockSkew: serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat))
			w.WriteHeader(http.StatusUnauthorized)
		})),
	} {
		text += fmt.Sprintf("- {app_id: %s, url: %q, keys: [file:keys/%[1]s]}\n", outcome, url)
	}
	report := mesh.Check(filetest.Write(t, t.TempDir(), "me.yaml", text))
	require.True(t, report.OK, report.Problems)
	report.TryLive(t.Context())
	require.Len(t, report.Live, 7)
	assert.Equal(t, mesh.OutcomeOK, report.Live[0].Outcome)
	for _, probe := range report.Live[1:] {
		assert.EqualValues(t, probe.To, probe.Outcome, probe.Message)
	}
	assert.False(t, report.OK)
	assert.Equal(t, 5, report.Faults())
}
