package operator_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/operator"
	"imdp/internal/platform/config"
)

// inMemory answers every call with a handler, so that nothing reaches the network.
type inMemory http.HandlerFunc

func (handler inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	handler(recorder, r)
	return recorder.Result(), nil
}

// issuerWith returns an issuer whose discovery document has the given members, and which refuses every code.
func issuerWith(t *testing.T, members string) *operator.Issuer {
	return &operator.Issuer{Transport: inMemory(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "https", r.URL.Scheme)
		w.Header().Set("Content-Type", "application/json")
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprint(w, `{"error": "invalid_client", "error_description": "the secret is not hunter2"}`)
			return
		}
		fmt.Fprintf(w, `{"issuer": "https://id.test", %s}`, members)
	})}
}

const authorize = `"authorization_endpoint": "https://id.test/authorize"`

func TestWhatAnIssuerSaysIsChecked(t *testing.T) {
	settings := &config.SignIn{Issuer: "https://id.test", ClientID: "imdp", ClientSecret: "hunter2"}
	for members, want := range map[string]string{
		`"authorization_endpoint": "http://id.test/authorize"`:    "allow_plaintext",
		`"authorization_endpoint": "javascript:alert(1)"`:         "not https://",
		authorize + `, "token_endpoint": "http://id.test/token"`:  "allow_plaintext",
		authorize + `, "token_endpoint": "https://id.test/token"`: "refused the code: 401 invalid_client",
		authorize + strings.Repeat(" ", 1<<20):                    "too large",
	} {
		_, err := issuerWith(t, members).Finish(t.Context(), settings, operator.Attempt{}, "code")
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	settings.AllowPlaintext = true
	_, err := issuerWith(t, `"authorization_endpoint": "http://id.test/authorize"`).Begin(settings, operator.Attempt{})
	assert.NoError(t, err)
}

func TestScopes(t *testing.T) {
	asked := func(offered string, configured ...string) string {
		address, err := issuerWith(t, authorize+`, "scopes_supported": `+offered).
			Begin(&config.SignIn{Issuer: "https://id.test", Scopes: configured}, operator.Attempt{})
		require.NoError(t, err)
		u, err := url.Parse(address)
		require.NoError(t, err)
		return u.Query().Get("scope")
	}
	assert.Equal(t, "openid email", asked(`["openid", "profile"]`))
	assert.Equal(t, "openid email groups", asked(`["groups"]`))
	assert.Equal(t, "openid roles", asked(`["groups"]`, "roles", "openid"))
}
