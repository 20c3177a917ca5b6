package e2e

import (
	"net/http"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

// limitedPolicy lets "a" ask anything of anyone, within the given budget or rate.
func limitedPolicy(limit string) string {
	return "originators:\n  - {app_id: a, " + limit + `, may_delegate: [{id: any, to: "*", capabilities: ["*"], context_types: [input]}]}`
}

const budgetForThree = "budget: {tokens: 300, per: 365d, default_max_tokens: 100}"

func TestBudgetForThreeAllowsThreeOfTwoHundred(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := startStage(
			t,
			meshtest.Spec{
				NewStore: newStore,
				Policy:   limitedPolicy(budgetForThree),
				Apps:     []meshtest.App{stageApp("a"), stageApp("b", "work")},
			},
		)
		a := s.app("a")
		made, errs := make([]*agentapi.Delegation, 200), make([]error, 200)
		var all sync.WaitGroup
		for i := range made {
			all.Go(func() { made[i], errs[i] = a.Delegate(t.Context(), s.job("b", "work"), localclient.Options{}) })
		}
		all.Wait()
		var running []*stageCall
		for i, d := range made {
			require.NoError(t, errs[i])
			meshtest.Eventually(
				t,
				"it is decided",
				func() bool { d = s.get(a, d.DelegationID); return d.Status != protocol.StatusPending },
			)
			if d.Status == protocol.StatusRunning {
				running = append(running, s.call(d.DelegationID, 1))
			} else {
				require.Equal(t, protocol.ReasonBudget, d.Error.ReasonCode, "%v", d.Error)
			}
		}
		require.Len(t, running, 3)
		assert.Len(t, stageRead[agentapi.TaskPage](s, s.app("b"), "/v1/tasks").Tasks, 3)
		total := s.usage("").Total
		assert.Equal(t, []int64{3, 197, 300}, []int64{total.Allowed, total.Denied, total.Reserved})

		// What was reserved and not used comes back, and an overrun is charged in full.
		s.recorded(s.finish(a, running[0], `{"data":{},"tokens":{"total_tokens":0}}`).DelegationID)
		s.recorded(s.finish(a, s.hand(a, s.job("b", "work")), `{"data":{},"tokens":{"total_tokens":250}}`).DelegationID)
		s.recorded(s.finish(a, running[1], `{"data":{},"tokens":{"total_tokens":0}}`).DelegationID)
		s.refused(a, s.job("b", "work"), protocol.CodeGovernanceDenied)
	})
}

func TestOriginatorsRateStopsARunawayAgent(t *testing.T) {
	t.Parallel()
	s := startStage(t, meshtest.Spec{Policy: limitedPolicy("rate: {delegations: 3, per: 365d}"), Apps: []meshtest.App{
		stageApp("a"), stageApp("b", "work"), stageApp("c", "work"),
	}})
	parent := s.hand(s.app("a"), s.job("b", "work"))
	for range 2 {
		child := s.hand(parent.Client, s.job("c", "work"))
		child.reply(`{"status":"FAILED"}`)
		s.ends(parent.Client, child.DelegationID, protocol.StatusFailed, protocol.CodeAgentError)
	}
	denial := s.refused(parent.Client, s.job("c", "work"), protocol.CodeGovernanceDenied).Error
	assert.Equal(t, protocol.ReasonRate, denial.ReasonCode)
	assert.Contains(t, denial.Message, "rate.delegations")
	assert.True(t, denial.Retryable)
	assert.Positive(t, denial.RetryAfterSeconds)
}

func TestDryRunAnswersAndLeavesNoTrace(t *testing.T) {
	t.Parallel()
	s := startStage(
		t,
		meshtest.Spec{
			Policy: limitedPolicy(budgetForThree + ", rate: {delegations: 1, per: 365d}"),
			Apps: []meshtest.App{
				stageApp(
					"a",
				),
				{ID: "b", Capabilities: orderCapability("echo") + meshtest.Capability("echo_tier", "consent_tier: 1")},
			},
		},
	)
	a := s.app("a")
	dryRun := func(request *agentapi.Request) *agentapi.DryRun {
		answer, err := a.DryRun(t.Context(), request)
		require.NoError(t, err)
		return answer
	}
	order := meshtest.Request("echo", `{"note":"n","card":1}`)
	for range 5 {
		answer := dryRun(order)
		require.True(t, answer.Allowed, "%v", answer.Error)
		assert.Equal(
			t,
			[]string{"b", "any", "/input/card"},
			append([]string{answer.Delegate, answer.RuleID}, answer.Withheld...),
		)
	}
	denied := dryRun(s.job("", "echo_tier"))
	require.False(t, denied.Allowed)
	assert.Equal(t, protocol.ReasonConsentTier, denied.Error.ReasonCode)
	assert.Equal(t, protocol.CodeContextInvalid, dryRun(s.job("", "echo")).Error.Code)
	s.answers(http.StatusBadRequest, a, http.MethodPost, "/v1/delegations?dryrun=true", string(protocol.Marshal(order)))

	assert.Empty(t, stageRead[agentapi.DelegationPage](s, a, "/v1/delegations").Delegations)
	assert.Empty(t, stageRead[agentapi.TaskPage](s, s.app("b"), "/v1/tasks").Tasks)
	assert.Contains(t, s.answers(http.StatusOK, s.Governance.Client, http.MethodGet, "/v1/audit", ""), `"entries":[]`)
	s.succeeds(a, order)
	assert.Equal(t, protocol.ReasonRate, dryRun(order).Error.ReasonCode)
}

func TestConcurrencyCountsDetachedTasksAndTheQueueIsBounded(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := startStage(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			stageApp("a"),
			{
				ID:     "b",
				Config: "shutdown_grace: 100ms",
				Capabilities: meshtest.Capability(
					"work",
					"max_concurrency: 2",
					"max_queue: 2",
				) + meshtest.Capability(
					"echo",
				),
			},
		}})
		a, job := s.app("a"), s.job("b", "work")
		detached, calling := s.hand(a, job), s.hand(a, job)
		detached.detach()
		s.awaitTask("b", detached.DelegationID, agentapi.TaskDetached)
		queue := func() protocol.ID {
			return s.awaitTask("b", s.begin(a, job).DelegationID, agentapi.TaskQueued).DelegationID
		}
		third, fourth := queue(), queue()

		keyed := localclient.Options{IdempotencyKey: "fifth", Wait: meshtest.Patience}
		shed, err := a.Delegate(t.Context(), job, keyed)
		require.NoError(t, err)
		shed = s.ends(a, shed.DelegationID, protocol.StatusRejected, protocol.CodeOverloaded)
		assert.Contains(t, shed.Error.Message, "max_queue")
		assert.True(t, shed.Error.Retryable)
		assert.Zero(t, s.recorded(shed.DelegationID).Tokens)
		s.succeeds(a, s.job("b", "echo"))

		// After a kill, a shared store would count the tasks as another replica's until its lease lapsed.
		s.Node("b").Signal(syscall.SIGTERM)
		s.Node("b").Wait()
		s.Node("b").Start()
		s.ends(a, calling.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted)
		s.call(third, 1)
		s.succeeds(a, s.job("b", "echo"))
		assert.Equal(t, agentapi.TaskQueued, s.task("b", fourth).State, "the 202 task keeps its place across a restart")

		s.answers(http.StatusOK, detached.Client, http.MethodPost, "/v1/task/result", `{"data":{}}`)
		s.call(fourth, 1)
		keyed.Wait = 0
		retried, err := a.Delegate(t.Context(), job, keyed)
		require.NoError(t, err)
		require.NotEqual(t, shed.DelegationID, retried.DelegationID, "a retryable rejection frees its key")
		s.awaitTask("b", retried.DelegationID, agentapi.TaskQueued)
	})
}
