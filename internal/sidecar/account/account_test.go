package account_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/account"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/memnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// process is one sidecar's store and accounts.
type process struct {
	*account.Service
	t       *testing.T
	source  string
	store   *store.Store
	network *memnet.Network
	stop    func()
}

func start(t *testing.T, source string) *process {
	stored, err := store.Open(t.Context(), sqldb.Options{Source: source, Owner: "b", Lease: time.Minute})
	require.NoError(t, err)
	p := &process{t: t, source: source, store: stored, network: memnet.New("b")}
	p.Service = account.New(
		account.Options{Store: stored, Governance: p.network.Governance, Metrics: telemetry.NewMetrics()},
	)
	p.Start()
	p.stop = sync.OnceFunc(func() {
		p.Close()
		stored.Close()
	})
	t.Cleanup(p.stop)
	return p
}

// onFakeClock runs test with a process on SQLite.
func onFakeClock(t *testing.T, test func(*testing.T, *process)) {
	synctest.Test(t, func(t *testing.T) { test(t, start(t, filepath.Join(t.TempDir(), "store.db"))) })
}

// task starts a task. maxTokens may be nil.
func (p *process) task(maxTokens *int64) *store.Task {
	now := p.store.Now()
	ref := store.NewTaskRef("a", protocol.NewID(now))
	_, err := p.store.Admit(&store.Task{
		Ref: ref, Originator: "a", CapabilityID: "work", State: agentapi.TaskQueued, CreatedAt: now,
		Deadline: now.Add(time.Hour), Terms: store.TaskTerms{Governance: protocol.Governance{MaxTokens: maxTokens}},
	})
	require.NoError(p.t, err)
	return p.attempt(ref)
}

func (p *process) attempt(ref store.TaskRef) *store.Task {
	epoch, _ := p.store.Epoch()
	task, err := p.store.Start(ref, epoch)
	require.NoError(p.t, err)
	return task
}

// end ends a task, and returns the tokens that its result would have.
func (p *process) end(task *store.Task, answered bool) (tokens int64) {
	_, _, err := p.store.EndTask(task, store.Ending{
		Guard: store.InAttempt(task), Answered: answered,
		Metered: func(usage protocol.Metered) { tokens = usage.Total() },
		Seal: func([]protocol.SubDelegation) (protocol.Outcome, []byte) {
			return protocol.Outcome{Status: protocol.StatusFailed}, nil
		},
	})
	require.NoError(p.t, err)
	p.TaskEnded(task.Ref)
	return tokens
}

func ask(input, output int64) account.Ask {
	return account.Ask{Model: "small", Input: input, Output: output, MinOutput: 1}
}

func (p *process) reserve(task *store.Task, ask account.Ask) *account.Call {
	call, err := p.Reserve(p.t.Context(), task, ask)
	require.NoError(p.t, err)
	return call
}

// spend makes a call that costs all it has reserved.
func (p *process) spend(task *store.Task, tokens int64) {
	p.reserve(task, ask(tokens-1, 1)).Settle(protocol.ModelUsage{Input: tokens})
	synctest.Wait()
}

func (p *process) refusal(task *store.Task, ask account.Ask) *protocol.Error {
	_, err := p.Reserve(p.t.Context(), task, ask)
	require.NotNil(p.t, protocol.AsError(err), "it was not refused: %v", err)
	return protocol.AsError(err)
}

func (p *process) account(task *store.Task) *store.Account {
	a, err := p.store.Account(p.t.Context(), task.Ref)
	require.NoError(p.t, err)
	return a
}

// reports returns the messages that have reached governance.
func (p *process) reports() (messages [][]protocol.MeterReport) {
	synctest.Wait()
	for _, body := range p.network.Received(protocol.GovernanceID, protocol.PathMeter) {
		var message protocol.MeterReports
		require.Nil(p.t, protocol.Unmarshal(body, &message))
		messages = append(messages, message.Reports)
	}
	return messages
}

func TestACallCostsTheProvidersFiguresOrItsReservation(t *testing.T) {
	onFakeClock(t, func(t *testing.T, p *process) {
		task := p.task(nil)
		settled, released := p.reserve(task, ask(100, 900)), p.reserve(task, ask(100, 900))
		broken, cut := p.reserve(task, ask(10, 20)), p.reserve(task, account.Ask{Model: "large", Input: 50, Output: 60})
		assert.EqualValues(t, 4, p.account(task).InFlight, "each was stored before Reserve returned")
		settled.Settle(protocol.ModelUsage{Input: 1, CachedInput: 2, CacheWrite: 3, Output: 4})
		released.Release()
		synctest.Wait()
		cut.Forfeit(protocol.ModelUsage{Input: 5, CachedInput: 70, Output: 1})
		for _, call := range []*account.Call{settled, released, broken, cut} {
			call.Close()
		}
		synctest.Wait()
		a := p.account(task)
		assert.Equal(t, protocol.Metered{
			{Model: "small", Input: 11, CachedInput: 2, CacheWrite: 3, Output: 24},
			{Model: "large", Input: 5, CachedInput: 70, Output: 60},
		}, a.Spent)
		assert.Equal(t, []int64{3, 2, 0, 0}, []int64{a.Calls, a.Forfeited, a.InFlight, a.Held})
	})
}

func TestOutputIsCappedAndCallsAreRefusedOnceAllIsSpent(t *testing.T) {
	onFakeClock(t, func(t *testing.T, p *process) {
		task := p.task(new(int64(1000)))
		p.spend(task, 600)
		assert.Contains(t, p.refusal(task, ask(400, 1)).Message, "has 400 left of its max_tokens of 1000")
		thinking := account.Ask{Input: 100, Output: 900, MinOutput: 301}
		assert.Equal(t, protocol.CodeBudgetExhausted, p.refusal(task, thinking).Code)
		last := p.reserve(task, ask(100, 4096))
		assert.EqualValues(t, 300, last.Output)
		last.Close()
		assert.Contains(t, p.refusal(task, ask(1, 1)).Message, "has spent its max_tokens of 1000")
	})
}

func TestALoopOfCallsThatBreakOffIsStoppedByTheirBounds(t *testing.T) {
	onFakeClock(t, func(t *testing.T, p *process) {
		task := p.task(new(int64(10_000)))
		withFile := account.Ask{Input: 10, InputBound: 2_000_000, Output: 5}
		for range 3 {
			p.reserve(task, withFile).Close()
			synctest.Wait()
		}
		assert.Contains(t, p.refusal(task, ask(1, 1)).Message, "may have cost 1999990 tokens more than their charge")
		assert.EqualValues(t, 3*15, p.end(task, true), "the bound is not charged")

		task = p.task(new(int64(10_000)))
		for range 10 {
			p.reserve(task, withFile).Forfeit(protocol.ModelUsage{CachedInput: 20})
			synctest.Wait()
		}
		assert.Zero(t, p.account(task).Uncertain, "the provider had reported the input")
	})
}

func TestACallWaitsForThoseInFlightAndKeepsItsWholeOutput(t *testing.T) {
	onFakeClock(t, func(t *testing.T, p *process) {
		task := p.task(new(int64(1000)))
		first := p.reserve(task, account.Ask{Input: 100, InputBound: 400, Output: 300})
		var second atomic.Pointer[account.Call]
		go func() { second.Store(p.reserve(task, ask(100, 300))) }()
		limited, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := p.Reserve(limited, task, ask(100, 300))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Nil(t, second.Load())

		first.Settle(protocol.ModelUsage{Input: 90, Output: 10})
		synctest.Wait()
		require.NotNil(t, second.Load())
		assert.EqualValues(t, 300, second.Load().Output)
	})
}

func TestTheEndOfATaskStopsItsCallsAndChargesThem(t *testing.T) {
	onFakeClock(t, func(t *testing.T, p *process) {
		task := p.task(new(int64(1000)))
		p.spend(task, 50)
		running := p.reserve(task, ask(100, 800))
		waiting := make(chan *protocol.Error)
		go func() { waiting <- p.refusal(task, ask(100, 800)) }()
		synctest.Wait()

		assert.EqualValues(t, 950, p.end(task, false))
		assert.Equal(t, protocol.CodeTaskEnded, (<-waiting).Code)
		assert.Equal(t, protocol.CodeTaskEnded, protocol.AsError(context.Cause(running.Context())).Code)
		assert.Equal(t, protocol.CodeTaskEnded, p.refusal(task, ask(1, 1)).Code)
		require.Len(t, p.reports(), 1)
		assert.False(t, p.reports()[0][0].Final, "a call is still in flight")

		running.Close()
		assert.Equal(t, []protocol.MeterReport{{
			DelegationID: task.Ref.ID(), AppID: "a", Final: true,
			Models: []protocol.ModelUsage{{Model: "small", Input: 150, Output: 800}},
		}}, p.reports()[1])
	})
}

func TestAnAnswerWaitsBrieflyForTheCostOfItsLastCall(t *testing.T) {
	onFakeClock(t, func(t *testing.T, p *process) {
		for delay, want := range map[time.Duration]int64{20 * time.Millisecond: 7, 5 * time.Second: 900} {
			task := p.task(nil)
			call := p.reserve(task, ask(100, 800))
			time.AfterFunc(delay, func() { call.Settle(protocol.ModelUsage{Input: 7}) })
			assert.Equal(t, want, p.end(task, true))
		}
	})
}

func TestAllAttemptsShareOneAccountAndACrashCostsTheReservation(t *testing.T) {
	onFakeClock(t, func(t *testing.T, p *process) {
		first := p.task(new(int64(1000)))
		p.spend(first, 100)
		stale := p.reserve(first, ask(100, 200))
		_, err := p.store.Requeue(first, store.InAttempt(first), true, "")
		require.NoError(t, err)
		second := p.attempt(first.Ref)
		<-stale.Context().Done()
		assert.Equal(t, protocol.CodeTaskEnded, p.refusal(first, ask(1, 1)).Code)

		p.stop()
		p = start(t, p.source)
		assert.EqualValues(t, 500, p.reserve(second, ask(100, 4096)).Output)
		assert.EqualValues(t, 1, p.account(second).Forfeited)
	})
}

func TestReportsAreBatchedAndOutlastAnOutageAndARestart(t *testing.T) {
	onFakeClock(t, func(t *testing.T, p *process) {
		one, other := p.task(nil), p.task(nil)
		for range 10 {
			p.spend(one, 10)
			p.spend(other, 10)
		}
		require.Empty(t, p.reports())
		time.Sleep(time.Minute)
		require.Len(t, p.reports(), 1)
		assert.Len(t, p.reports()[0], 2)

		for _, reply := range []memnet.Reply{{}, {Status: http.StatusNotFound, Unsigned: true}} {
			p.network.Always(protocol.GovernanceID, protocol.PathMeter, reply)
			p.spend(one, 10)
			time.Sleep(time.Minute)
		}
		assert.Less(t, p.network.Tries(protocol.GovernanceID, protocol.PathMeter), 60)
		p.end(one, true)
		p.stop()
		p = start(t, p.source)
		time.Sleep(time.Minute)
		require.Len(t, p.reports(), 1)
		assert.True(t, p.reports()[0][0].Final)
		assert.EqualValues(t, 120, p.reports()[0][0].Models[0].Input)
	})
}

func TestWhatIsSpentDuringAReportIsReportedToo(t *testing.T) {
	onFakeClock(t, func(t *testing.T, p *process) {
		p.network.Always(protocol.GovernanceID, protocol.PathMeter, memnet.Reply{Status: 200, Delay: time.Second})
		task := p.task(nil)
		p.spend(task, 10)
		time.Sleep(store.ReportPause + time.Second/2)
		p.spend(task, 10)
		time.Sleep(time.Minute)
		require.Len(t, p.reports(), 2)
		assert.EqualValues(t, 20, p.reports()[1][0].Models[0].Input)
	})
}

func TestRetentionRemovesAnAccountAndNamesAReportThatWasOwed(t *testing.T) {
	onFakeClock(t, func(t *testing.T, p *process) {
		p.network.Always(protocol.GovernanceID, protocol.PathMeter, memnet.Reply{})
		ended, running := p.task(nil), p.task(nil)
		p.spend(ended, 10)
		p.spend(running, 10)
		p.end(ended, true)
		time.Sleep(time.Minute)
		var lost []store.Abandoned
		require.NoError(
			t,
			p.store.Purge(t.Context(), p.store.Now(), func(a store.Abandoned) { lost = append(lost, a) }),
		)
		assert.Equal(t, []store.Abandoned{{Kind: protocol.TypeMeter, ID: ended.Ref.ID()}}, lost)
		assert.Nil(t, p.account(ended))
		assert.NotNil(t, p.account(running))
	})
}

// Each call's real input is up to four times its estimate. On PostgreSQL the callers use two replicas.
func TestConcurrentCallsOverrunByNoMoreThanTheErrorOfOne(t *testing.T) {
	const maxTokens, estimate, bound, output = 10_000, 50, 200, 100
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		replicas := []*process{start(t, newStore())}
		if replicas[0].store.Shared() {
			replicas = append(replicas, start(t, replicas[0].source))
		}
		task := replicas[0].task(new(int64(maxTokens)))
		random := rand.New(rand.NewPCG(1, 2))
		var counted atomic.Int64
		var callers sync.WaitGroup
		for i := range 16 {
			input := estimate + random.Int64N(bound-estimate+1)
			callers.Go(func() {
				for {
					call, err := replicas[i%len(replicas)].Reserve(t.Context(), task,
						account.Ask{Input: estimate, InputBound: bound, Output: output, MinOutput: 1})
					if err != nil {
						assert.ErrorContains(t, err, string(protocol.CodeBudgetExhausted))
						return
					}
					counted.Add(input + call.Output)
					call.Settle(protocol.ModelUsage{Input: input, Output: call.Output})
					call.Close()
				}
			})
		}
		callers.Wait()
		assert.Equal(t, counted.Load(), replicas[0].end(task, true))
		assert.GreaterOrEqual(t, counted.Load(), int64(maxTokens-estimate))
		assert.LessOrEqual(t, counted.Load(), int64(maxTokens+bound-estimate))
	})
}
