package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func TestAMalformedMessageIsRefusedByField(t *testing.T) {
	t.Parallel()
	m := startConformanceMesh(t, conformanceSpec{})
	sent := m.askPeer()
	const secret = "not for errors!"
	delegate := func() testpeer.Object { return m.p.NewDelegate("b", "echo", emptyInput) }
	request := func() testpeer.Object { return testpeer.RequestFor(delegate()) }
	progress := func() testpeer.Object { return testpeer.Envelope(testpeer.Progress, sent.ID()).With("sequence", 1) }
	record := func() testpeer.Object { return testpeer.Envelope(testpeer.Record, "").With("records", []any{}) }

	for _, c := range []struct {
		kind     string
		to       *meshtest.Node
		good     func() testpeer.Object
		required []string
		wrong    testpeer.Object
	}{
		{testpeer.Delegate, m.b, delegate,
			[]string{
				"delegation_id", "originator", "delegate", "capability_id", "delegation_depth", "context",
				"callback_url", "timeout_seconds",
			},
			testpeer.Object{"delegation_id": strings.Repeat("x", 129), "originator": secret,
				"capability_id": secret, "timeout_seconds": 0,
				"max_execution_seconds": secret, "context": testpeer.Object{"payload": []string{secret}}}},
		{testpeer.Result, m.a, func() testpeer.Object { return testpeer.Success(sent, "1") },
			[]string{"delegation_id", "status"},
			testpeer.Object{"status": "RUNNING", "duration_ms": secret, "error": secret, "delegate": "b"}},
		{testpeer.Progress, m.a, progress,
			[]string{"delegation_id"}, testpeer.Object{"fraction": 1.5, "sequence": secret}},
		{testpeer.Cancel, m.b, func() testpeer.Object { return testpeer.Envelope(testpeer.Cancel, testpeer.NewID()) },
			[]string{"delegation_id"}, testpeer.Object{"delegation_id": secret}},
		{testpeer.Request, m.Governance, request,
			[]string{"delegation_id", "app_id", "delegate", "capability_id", "timeout_seconds"},
			testpeer.Object{
				"max_tokens":     -1,
				"context_types":  secret,
				"consent_tier":   secret,
				"context_sha256": secret,
			}},
		{testpeer.Record, m.Governance, record,
			[]string{"records"}, testpeer.Object{"records": secret}},
	} {
		m.run(c.kind, func(t *testing.T, m *conformanceMesh) {
			names := func(body any, atFault string) {
				t.Helper()
				answer := m.p.Post(c.to, c.kind, body)
				assert.Equal(t, http.StatusBadRequest, answer.Status, "%s: %s", atFault, answer)
				assert.Contains(t, answer.JSON().Text("detail")+answer.JSON().Text("error.message"), atFault)
				assert.NotContains(t, string(answer.Body), secret)
			}
			for _, field := range append(c.required, "protocol_version", "message_type") {
				names(c.good().Without(field), field)
				names(c.good().With(field, nil), field)
				names(c.good().With(field, true), field)
				msg := c.good()
				names(msg.Without(field).With(strings.ToUpper(field), msg[field]), field)
			}
			for field, value := range c.wrong.With("message_type", "CAPABILITY_QUERY").With("protocol_version", "2") {
				names(c.good().With(field, value), field)
			}
			text := string(testpeer.Encode(c.good()))
			names(`{"protocol_version":"1",`+text[1:], "protocol_version")
			for _, body := range []string{"", "[]", text[:len(text)-1], text + text} {
				names(body, "body")
			}
			assert.Contains(t, m.p.Post(c.to, c.kind, c.good().With("protocol_version", "2")).String(),
				"UNSUPPORTED_VERSION")
		})
	}
	assert.Empty(t, m.callsFor(""))

	// None of that has changed the delegation. Unknown fields are accepted, and so is null in an optional field.
	m.postResult(testpeer.Success(sent, "1").
		With("novelty", []int{1}).
		With("error", nil).
		With("tokens", nil).
		With("sub_delegations", nil))
	assert.Nil(t, m.awaitEnd(sent.ID(), "SUCCESS", "").Get("tokens"))
	m.delegateFromPeer(delegate().With("novelty", []int{1}).With("max_execution_seconds", nil))
}
