package api

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/apitest"
)

// The end-to-end tests compare real traffic with the documents. These answers do not occur in that traffic.
func TestRareAnswersAreDocumented(t *testing.T) {
	for name, c := range map[string]struct {
		document, method, path string
		status                 int
		body                   string
	}{
		"an offer that a deny leaves out": {
			"local", http.MethodGet, "/v1/capabilities", http.StatusOK,
			`{"unavailable": [], "capabilities": [{"app_id": "b", "capability_id": "c", "input_context_types": [],
			  "output_context_type": {"context_type": "t", "schema_version": "1.0"},
			  "left_out": {"reason_code": "DENY_RULE", "reason": "why"}}]}`,
		},
		"the refusal of an answer to an expired question": {
			"peer", http.MethodPost, protocol.PathDelegate, http.StatusGone,
			`{"protocol_version": "1", "message_type": "DELEGATE_RESULT", "delegation_id": "del-1",
			  "status": "REJECTED", "error": {"code": "QUESTION_EXPIRED", "message": "why"}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			document, err := apitest.Load(".", c.document)
			require.NoError(t, err)
			header := http.Header{"Content-Type": {"application/json"}}
			header.Set("X-AIGP-Signature", "hmac-sha256="+strings.Repeat("0", 64))
			assert.NoError(t, document.CheckAnswer(apitest.Exchange{
				Path:    c.path,
				Request: httptest.NewRequestWithContext(t.Context(), c.method, c.path, nil),
				Status:  c.status,
				Header:  header,
				Body:    []byte(c.body),
			}))
		})
	}
}

func TestAPolicyTestMayHaveEveryFactAndAnAnswer(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile("schemas/policy-test.json")
	require.NoError(t, err)
	facts := map[string]any{"answer": true}
	for i := range protocol.MaxFacts {
		facts[fmt.Sprint("f", i)] = true
	}
	assert.NoError(t, schema.Validate([]any{map[string]any{"expect": "allow", "facts": facts}}))
}
