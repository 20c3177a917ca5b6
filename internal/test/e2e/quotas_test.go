package e2e

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

const budgetForThree = "budget: {tokens: 300, per: 365d, default_max_tokens: 100}"

func TestBudgetForThreeAllowsThreeOfTwoHundred(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := meshtest.Start(t, meshtest.Spec{
			NewStore: newStore,
			Policy:   limitedPolicy(budgetForThree),
			Apps:     []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work")},
		})
		a := m.Client("a")
		made, errs := make([]*agentapi.Delegation, 200), make([]error, 200)
		var all sync.WaitGroup
		for i := range made {
			all.Go(func() {
				made[i], errs[i] = a.Delegate(t.Context(), meshtest.RequestTo("b", "work"), localclient.Options{})
			})
		}
		all.Wait()
		var running []*meshtest.Call
		for i, d := range made {
			require.NoError(t, errs[i])
			meshtest.Eventually(t, "it is decided", func() bool {
				d = m.Delegation(a, d.DelegationID)
				return d.Status != protocol.StatusPending
			})
			if d.Status == protocol.StatusRunning {
				running = append(running, m.AwaitCall(d.DelegationID, 1))
			} else {
				require.Equal(t, protocol.ReasonBudget, d.Error.ReasonCode, "%v", d.Error)
			}
		}
		require.Len(t, running, 3)
		assert.Len(t, meshtest.Read[agentapi.TaskPage](m, m.Client("b"), "/v1/tasks").Tasks, 3)
		total := usage(m, "").Total
		assert.Equal(t, []int64{3, 197, 300}, []int64{total.Allowed, total.Denied, total.Reserved})

		// Tokens that were reserved and not used return to the budget, and an overrun is charged in full.
		m.AwaitRecord(m.Finish(a, running[0], `{"data":{},"tokens":{"total_tokens":0}}`).DelegationID)
		overrun := m.Hold(a, meshtest.RequestTo("b", "work"))
		m.AwaitRecord(m.Finish(a, overrun, `{"data":{},"tokens":{"total_tokens":250}}`).DelegationID)
		m.AwaitRecord(m.Finish(a, running[1], `{"data":{},"tokens":{"total_tokens":0}}`).DelegationID)
		m.RequireRejected(a, meshtest.RequestTo("b", "work"), protocol.CodeGovernanceDenied)
	})
}

func TestOriginatorsRateStopsARunawayAgent(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{
		Policy: limitedPolicy("rate: {delegations: 3, per: 365d}"),
		Apps:   []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work"), meshtest.Offering("c", "work")},
	})
	parent := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	for range 2 {
		child := m.Hold(parent.Client, meshtest.RequestTo("c", "work"))
		child.Reply(`{"status":"FAILED"}`)
		m.AwaitEnd(parent.Client, child.DelegationID, protocol.StatusFailed, protocol.CodeAgentError)
	}
	denial := m.RequireRejected(parent.Client, meshtest.RequestTo("c", "work"), protocol.CodeGovernanceDenied).Error
	assert.Equal(t, protocol.ReasonRate, denial.ReasonCode)
	assert.Contains(t, denial.Message, "rate.delegations")
	assert.True(t, denial.Retryable)
	assert.Positive(t, denial.RetryAfterSeconds)
}

func TestDryRunAnswersAndLeavesNoTrace(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{
		Policy: limitedPolicy(budgetForThree + ", rate: {delegations: 1, per: 365d}"),
		Apps: []meshtest.App{
			{ID: "a"},
			{ID: "b", Capabilities: orderCapability("echo") + meshtest.Capability("echo_tier", "consent_tier: 1")},
		},
	})
	a := m.Client("a")
	dryRun := func(request *agentapi.Request) *agentapi.DryRun {
		answer, err := a.DryRun(t.Context(), request)
		require.NoError(t, err)
		return answer
	}
	order := meshtest.Request("echo", `{"note":"n","card":1}`)
	for range 5 {
		answer := dryRun(order)
		require.True(t, answer.Allowed, "%v", answer.Error)
		assert.Equal(t, []string{"b", "any", "/input/card"},
			append([]string{answer.Delegate, answer.RuleID}, answer.Withheld...))
	}
	denied := dryRun(meshtest.RequestTo("", "echo_tier"))
	require.False(t, denied.Allowed)
	assert.Equal(t, protocol.ReasonConsentTier, denied.Error.ReasonCode)
	assert.Equal(t, protocol.CodeContextInvalid, dryRun(meshtest.RequestTo("", "echo")).Error.Code)
	m.AssertStatus(http.StatusBadRequest, a, "POST /v1/delegations?dryrun=true", string(protocol.Marshal(order)))

	assert.Empty(t, meshtest.Read[agentapi.DelegationPage](m, a, "/v1/delegations").Delegations)
	assert.Empty(t, meshtest.Read[agentapi.TaskPage](m, m.Client("b"), "/v1/tasks").Tasks)
	// The first entry is the directory.
	assert.Contains(t, m.AssertStatus(http.StatusOK, m.Governance.Client, "GET /v1/audit?after=1", ""), `"entries":[]`)
	m.RequireSucceeds(a, order)
	assert.Equal(t, protocol.ReasonRate, dryRun(order).Error.ReasonCode)
}

func TestACallerIsNotDeniedBecauseOfItsFinishedWork(t *testing.T) {
	t.Parallel()
	// Each budget has room for one reservation at each hop. The rest is for the 7 tokens that every task uses.
	const entry = `
  - app_id: %s
    may_delegate: [{to: "*", capabilities: ["*"], context_types: ["*"]}]
    budget: {tokens: %d, per: 24h, default_max_tokens: 1000}`
	policy := "originators:" + fmt.Sprintf(entry, "direct", 1500) + fmt.Sprintf(entry, "deep", 2500)
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		var m *meshtest.Mesh
		passOn := func(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
			child, err := m.Node("b").WithToken(task.Sidecar.Token).
				Delegate(ctx, meshtest.RequestTo("c", "echo"), localclient.Options{Wait: meshtest.Patience})
			if assert.NoError(t, err) {
				assert.Equal(t, protocol.StatusSuccess, child.Status, "%v", child.Error)
			}
			return meshtest.Echo(ctx, task)
		}
		m = meshtest.New(t, meshtest.Spec{NewStore: newStore, Policy: policy, Apps: []meshtest.App{
			{ID: "direct"},
			{ID: "deep"},
			{ID: "b", Capabilities: meshtest.Capability("pass-on"), Agent: meshtest.Agent(passOn)},
			{ID: "c", Capabilities: meshtest.Capability("echo"), Agent: meshtest.Agent(meshtest.Echo)},
		}})
		m.Start()
		for caller, request := range map[string]*agentapi.Request{
			"direct": meshtest.RequestTo("c", "echo"),
			"deep":   meshtest.RequestTo("b", "pass-on"),
		} {
			m.Run(t, caller, func(t *testing.T, m *meshtest.Mesh) {
				t.Parallel()
				for range 30 {
					m.RequireSucceeds(m.Client(caller), request)
				}
			})
		}
	})
}

func TestRecordsBeyondTheRateForRefusalsArriveLater(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"},
		{ID: "b", Capabilities: meshtest.Capability("work"), Agent: meshtest.Agent(meshtest.Echo)},
	}})
	a := m.Node("a")
	require.Equal(t, protocol.StatusSuccess, a.AskAndAwait("work", `{}`).Status)

	// The sidecar refuses these itself. Their records wait for governance, and then arrive faster than its rate.
	const callers, each = 20, 30
	m.Governance.Kill()
	var asking sync.WaitGroup
	for range callers {
		asking.Go(func() {
			for range each {
				a.Ask("unknown", `{}`)
			}
		})
	}
	asking.Wait()
	m.Governance.Start()

	meshtest.Eventually(t, "governance has every record", func() bool {
		return usage(m, "").Total.Rejected == callers*each
	})
	assert.Contains(t, a.Scrape(), `imdp_abandoned_total{kind="RECORD"} 0`)
}
