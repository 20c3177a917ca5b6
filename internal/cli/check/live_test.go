package check_test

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

	"imdp/internal/capability/manifest"
	"imdp/internal/cli/check"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
)

// party serves the two routes that a live check of the app "me" calls. It verifies signatures as a real party does.
func party(t *testing.T, self, key string) http.Handler {
	parties := &signedhttp.Directory{}
	parties.Replace(signedhttp.NewParty("me", "", []string{filetest.Secret(key)}))
	verifier := &signedhttp.Verifier{
		Self:    self,
		Parties: parties,
		Log:     zerolog.Nop(),
		Refused: func(string) {},
		Bodies:  httpx.NewBodies(1<<20, 1<<20, time.Minute, func(string) {}),
	}
	router := chi.NewRouter()
	verifier.Mount(router, signedhttp.Route{
		Kind: protocol.TypeCapabilityQuery, Method: http.MethodGet, Path: protocol.PathCapabilities,
		Handle: func(context.Context, signedhttp.Message) (httpx.Answer, error) {
			return httpx.Answer{Status: http.StatusOK, Body: (&manifest.Manifest{}).Document(self)}, nil
		},
	}, signedhttp.Route{
		Kind: protocol.TypeRequest, Method: http.MethodPost, Path: protocol.PathRequest,
		Handle: func(_ context.Context, m signedhttp.Message) (httpx.Answer, error) {
			var request protocol.Request
			assert.Nil(t, protocol.Unmarshal(m.Body, &request))
			assert.Nil(t, request.Validate(protocol.TypeRequest))
			assert.True(t, request.DryRun)
			return httpx.Answer{
				Status: http.StatusOK,
				Body:   protocol.Marshal(protocol.Decision{Decision: protocol.Deny}),
			}, nil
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

	hangsUp := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	text := fmt.Sprintf("app_id: me\ngovernance: {url: %q, keys: [file:keys/g]}\npeers:\n",
		serve(party(t, "governance", "g")))
	// Each peer is named after the outcome that it must give.
	for outcome, url := range map[check.Outcome]string{
		check.OutcomeOK:          serve(party(t, "ok", "ok")),
		check.OutcomeWrongKey:    serve(party(t, "wrong_key", "another")),
		check.OutcomeBadAnswer:   serve(http.NotFoundHandler()),
		check.OutcomeCertificate: untrusted.URL,
		check.OutcomeUnreachable: serve(hangsUp),
		check.OutcomeClockSkew: serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat))
			w.WriteHeader(http.StatusUnauthorized)
		})),
	} {
		text += fmt.Sprintf("- {app_id: %s, url: %q, keys: [file:keys/%[1]s]}\n", outcome, url)
	}
	report := check.Check(filetest.Write(t, t.TempDir(), "me.yaml", text))
	require.True(t, report.OK, report.Problems)
	report.TryLive(t.Context(), "test")
	require.Len(t, report.Live, 7)
	assert.Equal(t, check.OutcomeOK, report.Live[0].Outcome)
	for _, probe := range report.Live[1:] {
		assert.EqualValues(t, probe.To, probe.Outcome, probe.Message)
	}
	assert.False(t, report.OK)
	assert.Equal(t, 5, report.Faults())
}
