//go:build integration

package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

func TestAReleasedReplicaSharesABudgetInTokensAndIsShutOutByOneInMoney(t *testing.T) {
	t.Parallel()
	posts := make(chan webhookPost, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var post webhookPost
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&post))
		posts <- post
	}))
	t.Cleanup(receiver.Close)
	// No sidecar is started: the test signs as a.
	m := meshtest.New(t, meshtest.Spec{
		Apps:     []meshtest.App{{ID: "a"}, {ID: "b"}},
		NewStore: postgresStores(t),
		Policy: `
originators:
  - app_id: a
    models: [small]
    budget: {tokens: 1000, per: 8760h, default_max_tokens: 400}
    may_delegate: [{to: b, capabilities: [work]}]
`,
	})
	old, upgraded := m.Governance, m.Governance.Replica()
	old.Binary = meshtest.Released(t)
	request := func(at *meshtest.Node, id protocol.ID, tokens int64) *signedhttp.Answer {
		return requestAsA(t, at, protocol.Request{DelegationID: id, MaxTokens: &tokens})
	}
	reason := func(at *meshtest.Node, id protocol.ID, tokens int64) string {
		var decision protocol.Decision
		require.Nil(t, protocol.Unmarshal(request(at, id, tokens).Body, &decision))
		return decision.Reason
	}

	old.Start()
	require.Contains(t, string(request(old, "before", 400).Body), "ALLOW")
	upgraded.Start()
	require.Contains(t, string(request(upgraded, "after", 400).Body), "ALLOW")
	assert.Contains(t, reason(old, "old-short", 201), "has 200 of 1000 left")
	assert.Equal(t, reason(old, "old-short", 201), reason(upgraded, "new-short", 201))
	assert.Equal(t, reason(old, "old-large", 1001), reason(upgraded, "new-large", 1001))

	m.Write("chat.secret", "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2U=")
	m.Edit("governance.yaml", "policy:", "notify: [{url: '"+receiver.URL+"', secret: 'file:chat.secret'}]\npolicy:")
	m.Edit("policy.yaml", "originators:", `
prices: {small: {input: 1000, output: 1000}}
budgets: [{id: all, each: originator, usd: 0.15, per: 8760h, default_max_tokens: 100}]
originators:`)
	upgraded.Restart()
	assert.Equal(t, http.StatusServiceUnavailable, request(old, "unpriced", 100).Status)
	old.AwaitLog("the audit log's head is missing")

	require.Contains(t, string(request(upgraded, "priced", 100).Body), "ALLOW")
	assert.Contains(t, reason(upgraded, "over", 100), "has $0.05 of $0.15 left")
	post := meshtest.Receive(t, "the notification", posts)
	assert.Equal(t, protocol.EventBudgetExhausted, post.Type)
	assert.JSONEq(t, `{"usd": 0.1}`, string(post.Data["used"]))
	post.assertDocumented(t, filetest.Read(t, project.Path(notificationsGuide)))
}

// requestAsA completes a REQUEST for work from a to b, and sends it to one replica of governance.
func requestAsA(t *testing.T, at *meshtest.Node, request protocol.Request) *signedhttp.Answer {
	request.Envelope = protocol.NewEnvelope(protocol.TypeRequest)
	request.AppID, request.Delegate, request.CapabilityID, request.TimeoutSeconds = "a", "b", "work", 600
	client := signedhttp.Client{Self: "a", Transport: at.Transport, MaxAnswer: 1 << 20}
	party := signedhttp.NewParty(protocol.GovernanceID, at.URL, []string{meshtest.Key("a", protocol.GovernanceID)})
	answer, err := client.Do(t.Context(), party, signedhttp.Call{
		Kind: protocol.TypeRequest, URL: at.URL + protocol.PathRequest, Body: protocol.Marshal(request),
	})
	require.NoError(t, err)
	return answer
}
