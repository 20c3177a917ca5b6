package store

import (
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// suite holds the tests that both databases must pass.
type suite struct {
	*Store
	t      *testing.T
	source string
}

func TestContract(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		for name, test := range map[string]func(*suite){
			"a delegation reads back as written":      readsBack,
			"the first end wins":                      firstEndWins,
			"late tokens are recorded once":           lateTokens,
			"progress only moves forward":             progressMovesForward,
			"a retryable rejection frees its key":     keyIsFreed,
			"each message is claimed once":            claimedOnce,
			"a task starts once":                      startsOnce,
			"children end with their parent":          childrenEndWithParent,
			"every end notifies once":                 everyEndNotifiesOnce,
			"an earlier process cannot write":         earlierProcessIsFenced,
			"a late answer owes the result again":     lateAnswer,
			"lists are filtered and paged":            listsArePaged,
			"retention removes only what has expired": retention,
			"an owed VERIFY is never lost in silence": owedVerify,
			"pages are bounded in bytes":              pagesAreBoundedInBytes,
			"a large result is read only on request":  largeResultsAreReadOnlyOnRequest,
			"open work keeps its contract":            openWorkKeepsItsContract,
			"contracts are bounded in memory":         contractsAreBoundedInMemory,
		} {
			t.Run(name, func(t *testing.T) {
				s := &suite{t: t, source: newStore()}
				s.open()
				defer func() { s.Close() }()
				test(s)
			})
		}
	})
}

func (s *suite) open() {
	var err error
	s.Store, err = Open(s.t.Context(), sqldb.Options{Source: s.source, Owner: "a", Lease: time.Minute})
	require.NoError(s.t, err)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *suite) pending() *Delegation {
	now := s.Now()
	return &Delegation{
		ID:           protocol.NewID(now),
		Originator:   "a",
		Delegate:     "b",
		CapabilityID: "x",
		WaitingFor:   agentapi.WaitingForGovernance,
		CreatedAt:    now,
		Deadline:     now.Add(time.Minute),
		SendAt:       now,
		Outcome:      protocol.Outcome{Status: protocol.StatusPending},
		Context:      protocol.Raw(`{"in":"\u0000\ud83d"}`),
		Withheld:     []string{"/\x00"},
		Terms:        Terms{UserID: "u", TimeoutSeconds: 60},
	}
}

func (s *suite) create() *Delegation {
	d := s.pending()
	require.NoError(s.t, s.Create(d, Admission{}))
	return d
}

func (s *suite) read(d *Delegation) *Delegation {
	return must(s.Delegation(s.t.Context(), d.ID, math.MaxInt64))
}

func (s *suite) startTask() *Task {
	now := s.Now()
	t := &Task{
		Ref:          NewTaskRef("z", protocol.NewID(now)),
		Originator:   "z",
		CapabilityID: "x",
		State:        agentapi.TaskQueued,
		CreatedAt:    now,
		Deadline:     now.Add(time.Minute),
		Payload:      []byte(`{}`),
	}
	require.True(s.t, must(s.Admit(t)))
	require.False(s.t, must(s.Admit(t)))
	epoch, _ := s.Epoch()
	return must(s.Start(t.Ref, epoch))
}

func (s *suite) endTask(t *Task, guard Guard) (*Task, []*Delegation) {
	ended, cancelled, err := s.EndTask(t, Ending{
		Guard:  guard,
		SendAt: s.Now(),
		Seal: func(children []protocol.SubDelegation) (protocol.Outcome, []byte) {
			outcome := failure
			outcome.SubDelegations = children
			return outcome, protocol.Marshal(protocol.DelegateResult{Outcome: outcome})
		},
	})
	require.NoError(s.t, err)
	return ended, cancelled
}

var (
	failure = protocol.Failed(protocol.Errorf(protocol.CodeCancelled, "cancelled"))
	success = protocol.Outcome{
		Status: protocol.StatusSuccess,
		Result: &protocol.Result{Data: protocol.Raw(`1.10`)},
		Tokens: &protocol.Tokens{Total: 7},
	}
)

// race runs try many times at once, and counts the wins.
func race(try func() bool) int {
	var wins atomic.Int32
	var racers sync.WaitGroup
	for range 20 {
		racers.Go(func() {
			if try() {
				wins.Add(1)
			}
		})
	}
	racers.Wait()
	return int(wins.Load())
}

func readsBack(s *suite) {
	d := s.create()
	read := s.read(d)
	context := func() protocol.Raw { return must(s.DelegationToSend(s.t.Context(), d.ID)).Context }
	d.Seq = read.Seq
	read.Context = context()
	assert.Equal(s.t, d, read)
	require.True(s.t, must(s.Accepted(d.ID)))
	assert.Equal(s.t, d.Context, context(), "the agent may still ask a question")
	must(s.End(d, failure, false))
	assert.Nil(s.t, context())
}

func firstEndWins(s *suite) {
	d := s.create()
	assert.Equal(s.t, 1, race(func() bool { return must(s.End(d, success, false)) != nil }))
	assert.False(s.t, must(s.Accepted(d.ID)))
	require.NoError(s.t, s.Postpone(d.ID, agentapi.WaitingForPeer, s.Now(), ""))
	assert.False(s.t, must(s.Late(d.ID, success)))
	read := s.read(d)
	assert.Equal(s.t, "1.10", string(read.Result.Data))
	assert.Nil(s.t, read.Late)
	assert.Empty(s.t, must(s.Requests.Lanes(s.t.Context())))
}

func lateTokens(s *suite) {
	d := s.create()
	must(s.End(d, failure, true))
	assert.Equal(s.t, CancelLane("b"), must(s.Requests.Lanes(s.t.Context()))[0].Name)
	beingSent := must(s.Unrecorded(s.t.Context(), RecordUnallowed, 10))
	require.Len(s.t, beingSent, 1)
	assert.Equal(s.t, 1, race(func() bool { return must(s.Late(d.ID, success)) }))
	require.NoError(s.t, s.Recorded(beingSent))

	owed := must(s.Unrecorded(s.t.Context(), RecordLateTokens, 10))
	require.Len(s.t, owed, 1, "the RECORD without tokens does not settle the one with them")
	assert.Equal(s.t, protocol.StatusFailed, owed[0].Status)
	assert.Equal(s.t, success.Tokens, owed[0].Tokens)
	require.NoError(s.t, s.Recorded(owed))
	assert.Empty(s.t, must(s.Unrecorded(s.t.Context(), RecordLateTokens, 10)))
	assert.Equal(s.t, "1.10", string(s.read(d).Late.Result.Data))
}

func progressMovesForward(s *suite) {
	d := s.create()
	assert.True(s.t, must(s.Report(d.ID, &protocol.Report{Sequence: 2})))
	assert.False(s.t, must(s.Report(d.ID, &protocol.Report{Sequence: 1})))
	must(s.End(d, success, false))
	assert.False(s.t, must(s.Report(d.ID, &protocol.Report{Sequence: 3})))
	assert.EqualValues(s.t, 2, s.read(d).Progress.Sequence)
}

func keyIsFreed(s *suite) {
	keyed := Admission{IdempotencyKey: "k"}
	assert.Equal(s.t, 1, race(func() bool { return s.Create(s.pending(), keyed) == nil }))
	overloaded := protocol.Rejected(protocol.Errorf(protocol.CodeOverloaded, "").RetryAfter(1))
	must(s.End(must(s.DelegationByKey(s.t.Context(), "k")), overloaded, false))
	second := s.pending()
	require.NoError(s.t, s.Create(second, keyed))
	must(s.End(second, protocol.Rejected(protocol.Errorf(protocol.CodeGovernanceDenied, "")), false))
	assert.ErrorContains(s.t, s.Create(s.pending(), keyed), "Idempotency-Key")
}

func claimedOnce(s *suite) {
	for range 5 {
		s.create()
	}
	later := s.Now().Add(time.Hour)
	assert.Equal(s.t, 5, race(func() bool { return len(must(s.Requests.Claim("b", 1, later))) == 1 }))
	s.Close()
	s.open()
	assert.Len(s.t, must(s.Requests.Claim("b", 10, later)), 5, "claims end with their holder")
}

func startsOnce(s *suite) {
	t := s.startTask()
	require.True(s.t, must(s.Requeue(t, AsOwner(t), false, "")))
	assert.Equal(s.t, 1, race(func() bool { return must(s.Start(t.Ref, t.Owner)) != nil }))
	assert.Equal(s.t, 1, must(s.Task(s.t.Context(), t.Ref)).Attempt, "a try that never began is no attempt")

	require.True(s.t, must(s.Requeue(t, AsOwner(t), true, "")))
	assert.Equal(s.t, 2, must(s.Start(t.Ref, t.Owner)).Attempt)
	stale, _ := s.endTask(t, InAttempt(t))
	assert.Nil(s.t, stale)
}

func childrenEndWithParent(s *suite) {
	t := s.startTask()
	addChild := func() error {
		d := s.pending()
		d.Parent = t.Ref
		return s.Create(d, Admission{ParentAttempt: 1, MaxChildren: 3})
	}
	assert.Equal(s.t, 3, race(func() bool { return addChild() == nil }))
	assert.ErrorContains(s.t, addChild(), "CHILD_LIMIT")
	children, _, err := s.Delegations(s.t.Context(), Filter{Parent: t.Ref, Limit: 10})
	require.NoError(s.t, err)
	must(s.End(children[0], success, false))
	quoting := protocol.Failed(protocol.Errorf(protocol.CodeAgentError, "a quote from the child's context"))
	must(s.End(children[1], quoting, false))

	ended, cancelled := s.endTask(t, AsOwner(t))
	assert.Len(s.t, cancelled, 1)
	assert.Equal(s.t, 1, must(s.Requests.Count(s.t.Context(), CancelLane("b"))))
	var result protocol.DelegateResult
	require.Nil(s.t, protocol.Unmarshal(ended.Payload, &result))
	require.Len(s.t, result.SubDelegations, 3)
	assert.Equal(s.t, success.Tokens, result.SubDelegations[2].Tokens)
	assert.Equal(s.t, &protocol.Error{Code: protocol.CodeAgentError}, result.SubDelegations[1].Error)
	assert.ErrorContains(s.t, addChild(), "TASK_ENDED")
}

func earlierProcessIsFenced(s *suite) {
	t, queued := s.startTask(), s.startTask()
	must(s.Requeue(queued, AsOwner(queued), false, ""))
	s.Close()
	s.open()
	epoch, _ := s.Epoch()
	require.NoError(s.t, s.TakeOver(epoch))
	assert.Equal(s.t, []TaskRef{t.Ref}, must(s.Owned(s.t.Context(), epoch)))

	ended, _ := s.endTask(t, AsOwner(t))
	assert.Nil(s.t, ended)
	assert.False(s.t, must(s.Detach(t, t.Deadline, false)))
	assert.Nil(s.t, must(s.Start(queued.Ref, t.Owner)))
}

func lateAnswer(s *suite) {
	t := s.startTask()
	beingSent, _ := s.endTask(t, WhileOpen(t))
	assert.Equal(s.t, 1, race(func() bool { return must(s.SettleTask(t, success.Tokens)) != nil }))
	s.Delivered(beingSent)
	s.create() // Delivered does not wait for its commit, which this one shares.

	owed := must(s.WholeTask(s.t.Context(), t.Ref))
	assert.False(s.t, owed.SendAt.IsZero())
	assert.Contains(s.t, string(owed.Payload), `"total_tokens":7`)
	s.Delivered(owed)
	s.create()
	assert.Nil(s.t, must(s.WholeTask(s.t.Context(), t.Ref)).Payload)
}

func listsArePaged(s *suite) {
	var all []*Delegation
	for range 5 {
		all = append(all, s.create())
	}
	must(s.End(all[1], failure, false))
	must(s.End(all[2], success, false))
	list := func(f Filter) (ids []protocol.ID, next string) {
		rows, next, err := s.Delegations(s.t.Context(), f)
		require.NoError(s.t, err)
		for _, d := range rows {
			ids = append(ids, d.ID)
		}
		return ids, next
	}
	ids, next := list(Filter{Status: protocol.StatusPending, Limit: 2})
	assert.Equal(s.t, []protocol.ID{all[4].ID, all[3].ID}, ids)
	assert.Equal(s.t, "4", next)
	ids, next = list(Filter{Status: protocol.StatusPending, Limit: 2, Before: 4})
	assert.Equal(s.t, []protocol.ID{all[0].ID}, ids)
	assert.Empty(s.t, next)
	ids, _ = list(Filter{Status: protocol.StatusFailed, Peer: "b", Limit: 9})
	assert.Equal(s.t, []protocol.ID{all[1].ID}, ids)

	s.startTask()
	backlog := must(s.Backlog(s.t.Context()))
	assert.Equal(s.t, map[string]int{"x": 1}, backlog.Running)
	assert.Equal(s.t, 3, backlog.Owed[protocol.TypeRequest].Count)
	assert.Equal(s.t, 2, backlog.Owed[protocol.TypeRecord].Count)
}

func retention(s *suite) {
	open, old := s.create(), s.create()
	must(s.End(old, success, false))
	var lost []Abandoned
	purge := func(cutoff time.Time) {
		require.NoError(s.t, s.Purge(s.t.Context(), cutoff, func(a Abandoned) { lost = append(lost, a) }))
	}
	purge(old.CreatedAt.Add(-time.Second))
	assert.NotNil(s.t, s.read(old))
	purge(s.Now().Add(time.Second))
	assert.NotNil(s.t, s.read(old), "its RECORD may only have been postponed")
	purge(s.Now().Add(time.Second + owedTime))
	assert.Nil(s.t, s.read(old))
	assert.NotNil(s.t, s.read(open))
	assert.Equal(s.t, []Abandoned{{protocol.TypeRecord, old.ID}}, lost)
}
