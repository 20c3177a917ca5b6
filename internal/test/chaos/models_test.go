package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/modeltest"
)

// Model calls have a mesh of their own, in which a delegates to b, because their budget must run out.

const modelReservation = 1500

// habit is how an agent uses its model. Every agent reports 0 tokens.
type habit string

const (
	modest    habit = "makes a few calls"
	greedy    habit = "loops until it is refused"
	unlucky   habit = "has calls that break off"
	cancelled habit = "is cancelled during a call"
	overdue   habit = "runs out of time during a call"
)

var habits = []habit{modest, modest, modest, greedy, greedy, unlucky, cancelled, overdue}

// promptOf reads whose call the provider has got. The prompt is the task's id, a bar and the agent's habit.
func promptOf(call modeltest.Call) (protocol.ID, habit) {
	_, rest, _ := strings.Cut(string(call.Body), `"content":"`)
	prompt, _, _ := strings.Cut(rest, `"`)
	id, h, _ := strings.Cut(prompt, "|")
	return protocol.ID(id), habit(h)
}

type modelWorld struct {
	*world
	provider *modeltest.Provider
	budget   int64
	// hanging has a key for each task of which the provider holds a call.
	hanging sync.Map
	// denied counts the delegations that the budget refused, and refused the calls that max_tokens did.
	denied, refused atomic.Int64
}

func TestNothingIsLostOfModelCallsOnSQLite(t *testing.T) { newModelWorld(t, 1, nil).run(nil) }

func modelJobs() int { return max(*delegations/6, 2**callers) }

func newModelWorld(t *testing.T, replicas int, newStore func() string) *modelWorld {
	w := &modelWorld{
		world:  emptyWorld(t),
		budget: int64(modelJobs()) * modelReservation * 4 / 5,
	}
	w.provider = modeltest.Start(t, w.reply)
	w.writeMesh(meshtest.Spec{
		NewStore: newStore,
		Env:      []string{"PROVIDER_KEY=" + modeltest.Key},
		Policy: meshtest.AllowAll +
			fmt.Sprintf("    budget: {tokens: %d, per: 720h, default_max_tokens: %d}\n", w.budget, modelReservation),
		Apps: []meshtest.App{{ID: "a"}, {
			ID:           "b",
			Capabilities: meshtest.Capability("once") + meshtest.Capability("again", "idempotent: true"),
			Agent:        meshtest.Agent(w.work),
			Config:       w.provider.Gateways("{small: provider-model-a}", "env:PROVIDER_KEY"),
		}},
	})
	w.startReplicas(replicas, []string{"a", "b"})
	return w
}

// reply is the provider's script. Its count of the input is below the sidecar's estimate for every prompt.
func (w *modelWorld) reply(call modeltest.Call) modeltest.Reply {
	id, h := promptOf(call)
	return modeltest.Reply{
		Input: 30, Cached: 5, Output: 80, BreakOff: h == unlucky && rand.IntN(2) == 0,
		BeforeChunk: func(ctx context.Context, _ int) {
			pause := rand.N(10 * time.Millisecond)
			if h == cancelled || h == overdue {
				w.hanging.Store(id, true)
				pause = time.Minute
			}
			async.Sleep(ctx, pause)
		},
	}
}

// work calls the model on four connections, each time at any of b's replicas.
func (w *modelWorld) work(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
	w.working.Add(1)
	defer w.working.Add(-1)
	var given struct {
		Input habit `json:"input"`
	}
	assert.Nil(w.t, protocol.Unmarshal(task.Context, &given))
	var connections sync.WaitGroup
	for i := range 4 {
		route := []string{"/openai" + modeltest.Chat, "/anthropic" + modeltest.Messages}[i%2]
		body := fmt.Sprintf(`{"model":"small","max_tokens":100,"stream":%t,"messages":[{"role":"user","content":%q}]}`,
			i < 2, string(task.DelegationID)+"|"+string(given.Input))
		connections.Go(func() {
			for calls := 0; ctx.Err() == nil && (calls < 2 || given.Input == greedy); calls++ {
				replica := w.replicas["b"][rand.IntN(len(w.replicas["b"]))]
				response, err := meshtest.Send(ctx, replica.WithToken(task.Sidecar.Token), "POST "+route, body)
				if err != nil || response.Status >= http.StatusInternalServerError {
					async.Sleep(ctx, 10*time.Millisecond)
				} else if response.Status != http.StatusOK {
					if strings.Contains(string(response.Body), "max_tokens of") {
						w.refused.Add(1)
					}
					return
				}
			}
		})
	}
	connections.Wait()
	return &agentapi.Answer{Data: protocol.Raw(`{}`), Tokens: &protocol.Tokens{}}
}

// call makes one delegation, and waits for its end.
func (w *modelWorld) call(n int, h habit) {
	request := meshtest.Request([]string{"once", "again"}[n%2], strconv.Quote(string(h)))
	if h == overdue {
		request.TimeoutSeconds = new(2)
	}
	token := w.replicas["a"][0].Token
	d := persist(w.world, "a", token, func(c *localclient.Client) (*agentapi.Delegation, error) {
		return c.Delegate(w.ctx, request, localclient.Options{IdempotencyKey: strconv.Itoa(n)})
	})
	for d != nil && !d.Status.Ended() {
		id := d.DelegationID
		d = persist(w.world, "a", token, func(c *localclient.Client) (*agentapi.Delegation, error) {
			if _, hangs := w.hanging.Load(id); hangs && h == cancelled {
				return c.Cancel(w.ctx, id)
			}
			return c.Get(w.ctx, id, 100*time.Millisecond)
		})
	}
	if d != nil && d.Error != nil && d.Error.ReasonCode == protocol.ReasonBudget {
		w.denied.Add(1)
	}
}

// run is world.run for model calls. After the jobs, greedy agents run until the budget denies one.
func (w *modelWorld) run(halfway func()) {
	random := rand.New(rand.NewPCG(*seed, 2))
	w.startFaults(200 * time.Millisecond)
	jobs, crashes := modelJobs(), max(*kills/2, 1)
	slots := make(chan struct{}, *callers)
	var calling sync.WaitGroup
	w.t.Cleanup(calling.Wait)
	for n, done := 0, 0; n < jobs || w.denied.Load() == 0 && n < 3*jobs; n++ {
		h := greedy
		if n < jobs {
			h = habits[random.IntN(len(habits))]
		}
		slots <- struct{}{}
		calling.Go(func() {
			w.call(n, h)
			<-slots
		})
		if halfway != nil && n == jobs/2 {
			w.awaitReady()
			halfway()
		}
		// The kills begin once the first tasks have made room, so that calls are in flight. Half of them hit the meter.
		for ; done < crashes && (done+1)*(jobs-*callers) <= (n-*callers)*(crashes+1); done++ {
			victims := w.replicas[[]string{"b", protocol.GovernanceID, "b", "a"}[done%4]]
			crash(victims[random.IntN(len(victims))], random)
		}
	}
	calling.Wait()
	w.stopFaults()
	w.check()
}

// check compares the ledger with what the provider counted. No estimate is too low, so no task may overrun at all.
func (w *modelWorld) check() {
	t, b := w.t, w.replicas["b"][0]
	counted := map[protocol.ID]int64{}
	for _, call := range w.provider.Calls() {
		id, _ := promptOf(call)
		counted[id] += call.Input + call.Output
	}
	var forfeited int64
	for id := range counted {
		meshtest.Eventually(t, "the calls of "+string(id)+" are charged and reported", func() bool {
			usage := get[agentapi.TaskDetail](w.world, b, "/v1/tasks/"+string(id)).Metered
			require.NotNil(t, usage, "%s reached the provider with no account", id)
			if usage.CallsInFlight > 0 || usage.ReportOwed {
				return false
			}
			forfeited += usage.ForfeitedCalls
			return true
		})
	}
	require.Empty(t, w.waitUntilIdle())
	assert.Empty(t, w.seen.refusals)

	charges := map[protocol.ID]audit.Entry{}
	var charged int64
	entries, _ := w.auditLog()
	for _, e := range entries {
		if e.Settlement == "" {
			continue
		}
		charged += e.Tokens - charges[e.DelegationID].Tokens
		charges[e.DelegationID] = e
		if e.Event == audit.EventRequest {
			assert.LessOrEqual(t, charged, w.budget, "the ALLOW of %s overspent the budget", e.DelegationID)
		}
	}
	for id, tokens := range counted {
		assert.Equal(t, audit.Metered, charges[id].Settlement, id)
		assert.GreaterOrEqual(t, charges[id].Tokens, tokens, "%s is charged less than the provider counted", id)
		assert.LessOrEqual(t, charges[id].Tokens, int64(modelReservation), "%s overran its max_tokens", id)
	}
	usage := get[ledger.Usage](w.world, w.mesh.Governance, "/v1/usage").Total
	assert.Equal(t, charged, usage.Metered+usage.Reported+usage.Assumed+usage.Reserved)
	for id, last := range charges {
		if last.Settlement == audit.Reserved {
			// Only an early REQUEST whose sender died before its commit may still hold a reservation.
			_, err := w.replicas["a"][0].Get(t.Context(), id, 0)
			assert.Equal(t, protocol.CodeNotFound, codeOf(protocol.AsError(err)), "%s was never settled", id)
		}
	}
	assert.LessOrEqual(t, w.provider.Tokens(), w.budget)
	assert.NotZero(t, w.denied.Load(), "the budget never ran out")
	assert.NotZero(t, w.refused.Load(), "no task spent its max_tokens")
	assert.NotZero(t, forfeited, "no call cost its reservation")
	t.Logf("seed %d: %d calls of %d tasks, %d charged by reservation; the provider counted %d tokens, "+
		"and the ledger charged %d of %d", *seed, len(w.provider.Calls()), len(counted), forfeited,
		w.provider.Tokens(), charged, w.budget)
}
