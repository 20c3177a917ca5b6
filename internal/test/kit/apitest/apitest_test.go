package apitest

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/project"
)

func TestWhatIsNotDocumentedFails(t *testing.T) {
	for _, name := range []string{"peer", "governance"} {
		_, err := Load(project.Path("api"), name)
		require.NoError(t, err)
	}
	doc, err := Load(project.Path("api"), "local")
	require.NoError(t, err)

	const delegation = `{"delegation_id":"d","originator":"a","delegate":"b","capability_id":"c",
		"delegation_depth":1,"status":"SUCCESS","duration_ms":1,
		"created_at":"2027-01-01T00:00:00Z","deadline":"2027-01-01T00:00:00Z",
		"sub_delegations":[],"withheld":[],"tokens":{"total_tokens":1}}`
	exchange := func(target string, status int, mediaType, body string) Exchange {
		r := httptest.NewRequest(http.MethodGet, target, nil)
		return Exchange{
			Path:    r.URL.Path,
			Request: r,
			Status:  status,
			Header:  http.Header{"Content-Type": {mediaType}},
			Body:    []byte(body),
		}
	}
	stream := func(body string) Exchange { return exchange("/v1/delegations/d/events", 200, eventStream, body) }
	edited := func(from, to string) Exchange {
		return exchange("/v1/delegations/d", 200, "application/json", strings.Replace(delegation, from, to, 1))
	}
	require.NoError(t, doc.CheckAnswer(edited("", "")))
	require.NoError(t, doc.CheckRequest(exchange("/v1/delegations/d?wait=1", 0, "", "")))
	assert.ErrorContains(t, doc.CheckRequest(exchange("/v1/delegations/d?linger=1", 0, "", "")), "linger")

	for culprit, e := range map[string]Exchange{
		"surprise":   edited(`"withheld"`, `"surprise":1,"withheld"`),
		"cached":     edited(`"total_tokens"`, `"cached"`),
		"originator": edited(`"originator":"a",`, ""),
		"status":     edited("SUCCESS", "DONE"),
		"418":        exchange("/v1/delegations/d", 418, "application/json", delegation),
		"text/html":  exchange("/v1/delegations/d", 200, "text/html", delegation),
		"/v1/other":  exchange("/v1/other", 200, "application/json", "{}"),
		"percent":    stream("event: progress\ndata: {\"sequence\":1,\"percent\":5}\n\n"),
		"tick":       stream("event: tick\ndata: {}\n\n"),
	} {
		assert.ErrorContains(t, doc.CheckAnswer(e), culprit)
	}
}
