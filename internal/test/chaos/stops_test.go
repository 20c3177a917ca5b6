package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

const (
	// A suspension has a job that it must stop. That job is started heldLead jobs before a kill, the suspension begins
	// suspensionLead jobs before the kill, and it is lifted as many jobs after it.
	heldLead       = 12
	suspensionLead = 2
)

// suspension is what the operator asked for, and when.
type suspension struct {
	decision.SuspendRequest
	id string
	// It came into force between requested and acknowledged, and was lifted between resuming and resumed.
	requested, acknowledged, resuming, resumed time.Time
}

// matches reports whether the suspension covers a job's root or, with child set, its child.
func (s *suspension) matches(j job, child bool) bool {
	root := s.All || s.App == j.From || s.App == j.To || s.CapabilityID == j.Capability || s.UserID == j.User
	return root || child && (s.App == otherWorker(j.To) || s.CapabilityID == j.Child)
}

// planSuspensions puts a suspension around every second kill, and returns what to do after starting each job.
func (w *world) planSuspensions(jobs []job, kills int) map[int]func() {
	steps := map[int]func(){}
	for kill, free := 1, 0; kill <= kills; kill += 2 {
		at := kill * len(jobs) / (kills + 1)
		if at-heldLead < free || at+suspensionLead >= len(jobs) {
			continue
		}
		free = at + suspensionLead + 1
		held := &jobs[at-heldLead]
		held.Fate = suspend
		if held.Verdict == refuse {
			held.Verdict = approve
		}
		s := &suspension{SuspendRequest: []decision.SuspendRequest{
			{All: true}, {App: held.To}, {CapabilityID: held.Capability}, {UserID: held.User},
		}[kill/2%4]}
		s.Reason = fmt.Sprint("job ", held.N)
		steps[at-suspensionLead] = func() {
			w.awaitHeldOrEnded(*held)
			w.suspend(s)
		}
		// The next job asks for the same work, so every suspension has something to deny.
		denied := &jobs[at-suspensionLead+1]
		*denied = job{
			N:          denied.N,
			From:       held.From,
			To:         held.To,
			Capability: held.Capability,
			User:       held.User,
			Fate:       succeed,
		}
		steps[at+suspensionLead] = func() {
			w.awaitHeldOrEnded(*denied)
			w.resume(s)
		}
	}
	return steps
}

// atGovernance repeats an operator's call until one of governance's replicas answers it.
func atGovernance[T any](w *world, call func(*localclient.Client) (*T, error)) *T {
	return persist(w, protocol.GovernanceID, w.mesh.Governance.Token, call)
}

func (w *world) suspend(s *suspension) {
	s.requested = time.Now()
	answer := atGovernance(w, func(c *localclient.Client) (*decision.Suspended, error) {
		return localclient.Post[decision.Suspended](w.ctx, c, "/v1/suspensions", s.SuspendRequest)
	})
	s.acknowledged = time.Now()
	if answer != nil {
		s.id = answer.ID
	}
}

// resume lifts every suspension, because a request whose answer was lost may have made one too.
func (w *world) resume(s *suspension) {
	s.resuming = time.Now()
	type list struct {
		Suspensions []ledger.Suspension `json:"suspensions"`
	}
	atGovernance(w, func(c *localclient.Client) (*list, error) {
		inForce, err := localclient.Get[list](w.ctx, c, "/v1/suspensions")
		if err != nil {
			return nil, err
		}
		for _, each := range inForce.Suspensions {
			response, err := c.Do(w.ctx, http.MethodDelete, "/v1/suspensions/"+each.ID, nil, nil)
			if err != nil {
				return nil, errors.New("resuming: " + err.Error())
			}
			response.Body.Close()
		}
		return inForce, nil
	})
	s.resumed = time.Now()
	w.note(func(seen *witnessed) { seen.suspensions = append(seen.suspensions, s) })
}

// cancelAtGovernance stops a job's chain once its last agent is at work.
func (w *world) cancelAtGovernance(j job, id protocol.ID) {
	if w.awaitHeldOrEnded(j) {
		atGovernance(w, func(c *localclient.Client) (*struct{}, error) {
			return localclient.Post[struct{}](w.ctx, c, "/v1/delegations/"+string(id)+"/cancel", struct{}{})
		})
	}
}

// awaitHeldOrEnded waits until an agent holds the job, and reports false if the job has ended without that.
func (w *world) awaitHeldOrEnded(j job) (held bool) {
	async.Await(w.ctx, func() (ended bool) {
		w.note(func(seen *witnessed) { held, ended = seen.held[j.N], seen.finished[j.N] })
		return held || ended
	})
	return held
}

// hold works until the sidecar says that the task has ended. The agent's proxy hides that a call is aborted.
func (w *world) hold(ctx context.Context, app string, task *agentapi.Task, j job) {
	w.note(func(seen *witnessed) { seen.held[j.N] = true })
	read := func(c *localclient.Client) (*agentapi.TaskSummary, error) {
		return localclient.Get[agentapi.TaskSummary](ctx, c, "/v1/task")
	}
	for ctx.Err() == nil && persist(w, app, task.Sidecar.Token, read) != nil {
		async.Sleep(ctx, 20*time.Millisecond)
	}
}
