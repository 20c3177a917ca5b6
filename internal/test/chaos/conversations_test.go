package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// Conversations have a mesh of their own, in which a delegates to b. In each, the agent writes output and asks a
// question, several answers race, and the agent writes output again.

const (
	piecesPerAttempt = 12
	racingAnswers    = 3
)

type conversationWorld struct {
	*world
	// talks is guarded by the world's mutex.
	talks conversationEvidence
	// writing tells a waiting receiver that an agent is in the middle of its output.
	writing chan struct{}
}

func TestNothingIsLostOfConversationsOnSQLite(t *testing.T) { newConversationWorld(t, 1, nil).run(nil) }

func newConversationWorld(t *testing.T, replicas int, newStore func() string) *conversationWorld {
	w := &conversationWorld{
		world:   emptyWorld(t),
		writing: make(chan struct{}),
		talks: conversationEvidence{
			taken: map[protocol.ID]map[piece]bool{}, received: map[protocol.ID][]receivedAnswer{},
		},
	}
	worker := meshtest.App{ID: "b", Agent: meshtest.Agent(w.serve)}
	for _, id := range capabilities {
		worker.Capabilities += meshtest.Capability(id, fmt.Sprint("idempotent: ", idempotent(id)))
	}
	w.writeMesh(meshtest.Spec{
		NewStore: newStore,
		Apps:     []meshtest.App{{ID: "a"}, worker},
	})
	w.startReplicas(replicas, []string{"a", "b"})
	return w
}

func (w *conversationWorld) anyReplica(app string) *meshtest.Node {
	return w.replicas[app][rand.IntN(len(w.replicas[app]))]
}

func (w *conversationWorld) record(add func(*conversationEvidence)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	add(&w.talks)
}

func (w *conversationWorld) serve(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
	if answer := task.Answer(); answer != nil {
		received := receivedAnswer{task.DelegationID, task.Attempt, string(answer), string(task.State)}
		w.record(func(e *conversationEvidence) {
			e.received[task.Continues] = append(e.received[task.Continues], received)
		})
	}
	if !strings.HasSuffix(task.CapabilityID, "-later") {
		return w.work(ctx, task)
	}
	w.working.Add(1)
	w.group.Go(func(ctx context.Context) {
		defer w.working.Add(-1)
		answer := w.work(ctx, task)
		persist(w.world, "b", task.Sidecar.Token, func(c *localclient.Client) (*agentapi.ResultReceipt, error) {
			return c.Result(ctx, answer)
		})
	})
	return nil
}

// work posts each piece once, at any replica. Its question, or its data, is the number of the attempt.
func (w *conversationWorld) work(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
	for n := range piecesPerAttempt {
		p, pause := piece{task.Attempt, n}, rand.N(10*time.Millisecond)
		if w.anyReplica("b").WithToken(task.Sidecar.Token).Output(ctx, p.String()) == nil {
			w.record(func(e *conversationEvidence) { e.noteTaken(task.DelegationID, p) })
		} else {
			pause = 100 * time.Millisecond
		}
		if n == piecesPerAttempt/3 {
			select {
			case w.writing <- struct{}{}:
			default:
			}
		}
		async.Sleep(ctx, pause)
	}
	if task.Continues == "" {
		return agentapi.Ask(protocol.Question{Message: strconv.Itoa(task.Attempt)}, protocol.Marshal(task.DelegationID))
	}
	return &agentapi.Answer{Data: protocol.Marshal(task.Attempt)}
}

// converse holds one conversation.
func (w *conversationWorld) converse(n int) {
	first := w.turn(meshtest.Request(capabilities[n%len(capabilities)], "1"), strconv.Itoa(n))
	if first == nil || !first.Asks() {
		return
	}
	q := question{id: first.DelegationID, turns: map[string]*agentapi.Delegation{}}
	var racing sync.WaitGroup
	for i := range racingAnswers {
		racing.Go(func() {
			request := &agentapi.Request{Continues: q.id, Answer: protocol.Marshal(i)}
			if d := w.turn(request, fmt.Sprint(n, "-", i)); d != nil {
				w.record(func(*conversationEvidence) { q.turns[string(request.Answer)] = d })
			}
		})
	}
	racing.Wait()
	w.record(func(e *conversationEvidence) { e.questions = append(e.questions, q) })
}

// turn makes a delegation and returns it once it has ended. It returns nil for an answer that another has beaten.
// The output is read while it is written, and again after the end.
func (w *conversationWorld) turn(request *agentapi.Request, key string) *agentapi.Delegation {
	d := persist(w.world, "a", w.replicas["a"][0].Token, func(c *localclient.Client) (*agentapi.Delegation, error) {
		d, err := c.Delegate(w.ctx, request, localclient.Options{IdempotencyKey: key})
		if refusal := protocol.AsError(err); refusal != nil && refusal.Code == protocol.CodeQuestionAnswered {
			return nil, nil
		}
		return d, err
	})
	for reads := 0; reads < 2 && d != nil; reads++ {
		d = w.read(d.DelegationID)
	}
	return d
}

// read follows a delegation to its end. It often hangs up, and goes on at any replica from its last event.
func (w *conversationWorld) read(id protocol.ID) *agentapi.Delegation {
	var s stream
	lastID := ""
	s.end = persist(w.world, "a", w.replicas["a"][0].Token, func(c *localclient.Client) (*agentapi.Delegation, error) {
		ctx, hangUp := context.WithCancel(w.ctx)
		defer hangUp()
		return c.FollowAfter(ctx, id, lastID, func(event localclient.Event) {
			if event.Output == nil {
				return
			}
			s.events = append(s.events, *event.Output)
			lastID = event.Output.ID
			if rand.IntN(piecesPerAttempt) == 0 {
				hangUp()
			}
		})
	})
	if s.end != nil {
		w.record(func(e *conversationEvidence) { e.streams = append(e.streams, s) })
	}
	return s.end
}

// awaitWriting returns at a moment when a crash would cut a stream, unless the open conversations write no more.
func (w *conversationWorld) awaitWriting() {
	w.awaitReady()
	select {
	case <-w.writing:
	case <-time.After(2 * time.Second):
	}
}

// run is world.run for conversations.
func (w *conversationWorld) run(halfway func()) {
	t, random := w.t, rand.New(rand.NewPCG(*seed, 3))
	w.startFaults(200 * time.Millisecond)
	jobs, crashes := max(*delegations/6, 2**callers), max(*kills/2, 1)
	slots := make(chan struct{}, *callers)
	var calling sync.WaitGroup
	t.Cleanup(calling.Wait)
	for n, done := 0, 0; n < jobs; n++ {
		slots <- struct{}{}
		calling.Go(func() {
			w.converse(n)
			<-slots
		})
		if halfway != nil && n == jobs/2 {
			w.awaitWriting()
			halfway()
		}
		for ; done < crashes && (done+1)*jobs <= (n+1)*(crashes+1); done++ {
			victims := w.replicas[[]string{"b", "a", "b", protocol.GovernanceID, "a"}[done%5]]
			w.awaitWriting()
			crash(victims[random.IntN(len(victims))], random)
		}
	}
	calling.Wait()
	w.stopFaults()
	assert.Empty(t, w.waitUntilIdle())
	w.group.Close()
	assert.Empty(t, w.seen.refusals)

	w.record(func(e *conversationEvidence) {
		for i, q := range e.questions {
			e.questions[i].now = get[agentapi.Delegation](w.world, w.replicas["a"][0], "/v1/delegations/"+string(q.id))
		}
		t.Logf("seed %d: %d conversations, %d questions; streams by their breaks: %v",
			*seed, jobs, len(e.questions), e.countBreaks())
		e.check(jobs).report(t)
	})
}
