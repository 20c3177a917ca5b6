package e2e

import (
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

const refundPolicy = `
deny: [{id: too-large, capabilities: [refund], when: 'facts.?amount.orValue(0) > 5000'}]
originators:
  - app_id: "*"
    may_delegate:
      - id: refunds
        to: "*"
        capabilities: [refund]
        context_types: [input]
        when: facts.?amount.orValue(0) <= 100 && delegate.labels.team == "payments"
`

func refundApp(id string) meshtest.App {
	return meshtest.App{
		ID:           id,
		Labels:       "{team: payments}",
		Capabilities: meshtest.Capability("refund", "facts: {amount: /input/amount}"),
	}
}

func refundOf(delegate, amount string) *agentapi.Request {
	request := meshtest.Request("refund", `{"amount": `+amount+`}`)
	request.Delegate = delegate
	return request
}

func TestWhatRunsHasTheFactsThatWereJudged(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p")
	m := meshtest.Start(t, meshtest.Spec{
		Policy: refundPolicy, Apps: []meshtest.App{{ID: "a"}, refundApp("b"), p.App()},
	})
	a := m.Client("a")

	m.Run(t, "an honest sender", func(t *testing.T, m *meshtest.Mesh) {
		m.Finish(a, m.Hold(a, refundOf("b", "99.90")), `{"data": 1}`)
		denied := m.RequireRejected(a, refundOf("b", "100.01"), protocol.CodeGovernanceDenied)
		assert.Equal(t, protocol.ReasonCondition, denied.Error.ReasonCode)
		for _, config := range []string{"a.yaml", "governance.yaml"} {
			out, _ := meshtest.RunCommand(t, "explain", string(denied.DelegationID), "-c", filepath.Join(m.Dir, config))
			assert.Contains(t, out, "only when `facts.?amount.orValue(0) <= 100 && ")
		}
		assert.Contains(t,
			m.AssertStatus(http.StatusOK, a, "POST /v1/delegations?dry_run=true",
				`{"capability_id": "refund", "context": {"input": {"amount": "9"}}}`),
			"of rule too-large cannot be evaluated: a string is compared with a number")
		m.RequireRejected(a, refundOf("b", "100.000000000000000001"), protocol.CodeContextInvalid)
	})

	m.Run(t, "a sender that asks about one amount and sends another", func(t *testing.T, m *meshtest.Mesh) {
		// The REQUEST has no context_sha256, so only the facts can give the sender away.
		ask := func(facts testpeer.Object, sent string) testpeer.Object {
			msg := p.NewDelegate("b", "refund", `{"input":{"amount":`+sent+`}}`)
			answer := p.Post(m.Governance, testpeer.Request, testpeer.RequestFor(msg).With("facts", facts))
			require.Equal(t, "ALLOW", answer.JSON().Text("decision"), "%s", answer)
			return msg
		}
		for _, stated := range []testpeer.Object{{"amount": 50}, {}} {
			refusal := assertReceiverRefuses(t, m, p, ask(stated, "9000"), protocol.CodeGovernanceDenied)
			assert.Contains(t, refusal.Text("error.message"), "facts")
		}
		ambiguous := ask(testpeer.Object{"amount": 50}, `50,"Amount":9000`)
		assertReceiverRefuses(t, m, p, ambiguous, protocol.CodeContextInvalid)
		honest := ask(testpeer.Object{"amount": 50}, "5.0e1")
		assert.Equal(t, http.StatusAccepted, p.Post(m.Node("b"), testpeer.Delegate, honest).Status)
	})
}
