package chaos

import (
	"context"
	"net/http"
	"strings"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// start is one call that reached an agent.
type start struct {
	id         protocol.ID
	app        string
	capability string
	attempt    int
	job        job
	at         time.Time
}

// product is the data that an agent returns. It names its delegation and attempt, so that no other result can be
// mistaken for it.
type product struct {
	ID      protocol.ID  `json:"id"`
	Attempt int          `json:"attempt"`
	Job     job          `json:"job"`
	Child   protocol.Raw `json:"child,omitzero"`
}

func (w *world) agent(app string) http.Handler {
	return meshtest.Agent(func(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
		if task.Originator == cheater {
			w.note(func(seen *witnessed) { seen.cheatStarts[task.DelegationID]++ })
			return &agentapi.Answer{Data: task.Context}
		}
		var given struct {
			Input job `json:"input"`
		}
		if err := protocol.Unmarshal(task.Context, &given); err != nil {
			w.t.Errorf("the context of %s is damaged: %v", task.DelegationID, err)
		}
		j := given.Input
		w.note(func(seen *witnessed) {
			call := start{task.DelegationID, app, task.CapabilityID, task.Attempt, j, time.Now()}
			seen.starts = append(seen.starts, call)
		})
		if j.Fate == breakOff && task.Attempt == 1 && task.DelegationDepth == 1 {
			panic(http.ErrAbortHandler)
		}
		w.working.Add(1)
		if !strings.HasSuffix(task.CapabilityID, "-later") {
			defer w.working.Add(-1)
			return w.work(ctx, app, task, j)
		}
		w.group.Go(func(ctx context.Context) {
			defer w.working.Add(-1)
			w.report(app, task, w.work(ctx, app, task, j))
		})
		return nil
	})
}

func (w *world) work(ctx context.Context, app string, task *agentapi.Task, j job) *agentapi.Answer {
	made := product{ID: task.DelegationID, Attempt: task.Attempt, Job: j}
	root := task.DelegationDepth == 1
	if root && j.Verdict != "" && j.Fate == succeed {
		w.reuseApproval(ctx, task, j)
	}
	if root && j.Child != "" {
		child := w.delegate(j, app, task.Sidecar.Token, j.request(otherWorker(app), j.Child))
		child = w.await(app, task.Sidecar.Token, child)
		if child != nil && child.Result != nil {
			made.Child = child.Result.Data
		}
	}
	if j.held() {
		w.hold(ctx, app, task, j)
	}
	async.Sleep(ctx, j.work())
	if root && j.Fate == stall {
		async.Sleep(ctx, time.Until(task.Deadline)+j.work())
	}
	used := int64(1 + j.N%97 + 100*task.Attempt + 400*task.DelegationDepth)
	answer := &agentapi.Answer{Data: protocol.Marshal(&made), Tokens: &protocol.Tokens{Input: used, Total: used}}
	if root && j.Fate == fail {
		answer.Status, answer.Data = protocol.StatusFailed, nil
		answer.Error = protocol.Errorf(codeRefused, "as planned")
	}
	w.note(func(seen *witnessed) {
		seen.answers[task.DelegationID] = append(seen.answers[task.DelegationID], answer)
	})
	return answer
}

// report posts the answer of a 202 task, to whichever replica is up.
func (w *world) report(app string, task *agentapi.Task, answer *agentapi.Answer) {
	receipt := persist(w, app, task.Sidecar.Token, func(c *localclient.Client) (*agentapi.ResultReceipt, error) {
		return c.Result(w.ctx, answer)
	})
	if receipt != nil {
		w.note(func(seen *witnessed) {
			seen.taken[task.DelegationID] = append(seen.taken[task.DelegationID], takenAnswer{answer, receipt.Late})
		})
	}
}
