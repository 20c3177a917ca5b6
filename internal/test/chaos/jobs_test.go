package chaos

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
)

// Both workers offer four capabilities. "once" is not idempotent and "again" is; "-later" answers 202.
var capabilities = []string{"once", "again", "once-later", "again-later"}

func idempotent(capability string) bool { return strings.HasPrefix(capability, "again") }

// fate is how a job is planned to end.
type fate string

const (
	succeed fate = "succeed"
	// fail has the agent answer FAILED.
	fail fate = "fail"
	// breakOff has the agent close the connection in its first attempt.
	breakOff fate = "break"
	// cancel has the caller cancel at about the time that the work ends.
	cancel fate = "cancel"
	// stall has the agent outlast a timeout of one second.
	stall fate = "stall"
	// stop and suspend have the last agent work until it is stopped, by a cancel at governance or by a suspension.
	stop    fate = "stop"
	suspend fate = "suspend"
)

const codeRefused protocol.Code = "AGENT_SAYS_NO"

// job describes one root delegation. It is also sent as that delegation's context.
type job struct {
	N          int    `json:"n"`
	From       string `json:"from"`
	To         string `json:"to"`
	Capability string `json:"capability"`
	User       string `json:"user"`
	// Child, unless empty, is the capability that the agent asks of the other worker.
	Child  string `json:"child"`
	Fate   fate   `json:"fate"`
	WorkMS int    `json:"work_ms"`
	// Verdict is empty if the job needs no approval.
	Verdict string `json:"verdict"`
}

func otherWorker(app string) string { return map[string]string{"b": "c", "c": "b"}[app] }

func newJobs(random *rand.Rand, count int) []job {
	jobs := make([]job, count)
	for n := range jobs {
		j := job{
			N:          n,
			From:       "a",
			To:         []string{"b", "c"}[random.IntN(2)],
			Capability: capabilities[random.IntN(4)],
			User:       fmt.Sprint("user-", n%5),
			Fate:       succeed,
			WorkMS:     max(random.IntN(30)-10, 0),
		}
		switch route := random.IntN(10); {
		case route < 2:
			j.Child = capabilities[random.IntN(4)]
		case route < 4:
			j.From = otherWorker(j.To)
		}
		if at := random.IntN(100); at < 18 {
			j.Fate = []fate{fail, breakOff, cancel, stall, stop}[at/4]
		}
		switch n % 32 {
		case 3, 11, 19:
			j.Verdict = approve
		case 27:
			j.Verdict = refuse
		}
		jobs[n] = j
	}
	return jobs
}

// keepApprovalsFrom moves the jobs that need approval away from an app, and gives them to vettedUser.
func keepApprovalsFrom(app string, jobs []job) {
	for i := range jobs {
		if j := &jobs[i]; j.Verdict != "" {
			j.From, j.To, j.Child, j.User = "a", otherWorker(app), "", vettedUser
		}
	}
}

// held reports whether only governance can end the job in time.
func (j job) held() bool { return j.Fate == stop || j.Fate == suspend }

func (j job) work() time.Duration { return time.Duration(j.WorkMS) * time.Millisecond }

func (j job) request(to, capability string) *agentapi.Request {
	return &agentapi.Request{
		CapabilityID: capability,
		Delegate:     to,
		Context:      protocol.Marshal(map[string]job{"input": j}),
	}
}

// options make a repeat safe. Some callers wait in the call that creates the delegation.
func (j job) options() localclient.Options {
	return localclient.Options{
		IdempotencyKey: fmt.Sprint("job-", j.N),
		Wait:           time.Duration(j.N%2) * 50 * time.Millisecond,
	}
}

// call submits the job until it is acknowledged, and then polls until it has ended.
func (w *world) call(j job) {
	request := j.request(j.To, j.Capability)
	request.UserID = j.User
	if j.Fate == stall {
		request.TimeoutSeconds = new(1)
	} else if j.held() {
		request.TimeoutSeconds = holdSeconds
	}
	token := w.replicas[j.From][0].Token
	d := w.delegate(j, j.From, token, request)
	if d != nil && j.Fate == cancel {
		time.Sleep(j.work())
		w.observe(persist(w, j.From, token, func(c *localclient.Client) (*agentapi.Delegation, error) {
			return c.Cancel(w.ctx, d.DelegationID)
		}))
	}
	var cancelling sync.WaitGroup
	if d != nil && j.Fate == stop {
		cancelling.Go(func() { w.cancelAtGovernance(j, d.DelegationID) })
	}
	w.await(j.From, token, d)
	w.note(func(seen *witnessed) { seen.finished[j.N] = true })
	cancelling.Wait()
}

func (w *world) delegate(j job, app, token string, request *agentapi.Request) *agentapi.Delegation {
	d := persist(w, app, token, func(c *localclient.Client) (*agentapi.Delegation, error) {
		return c.Delegate(w.ctx, request, j.options())
	})
	if d != nil {
		w.note(func(seen *witnessed) { seen.acknowledged[d.DelegationID] = j })
	}
	w.observe(d)
	return d
}

// await returns nil if the delegation can no longer be read, or is open long after its deadline.
func (w *world) await(app, token string, d *agentapi.Delegation) *agentapi.Delegation {
	for d != nil && !d.Status.Ended() {
		if time.Since(d.Deadline) > time.Minute {
			return nil
		}
		id := d.DelegationID
		d = persist(w, app, token, func(c *localclient.Client) (*agentapi.Delegation, error) {
			return c.Get(w.ctx, id, 10*time.Second)
		})
		w.observe(d)
	}
	return d
}

func (w *world) observe(d *agentapi.Delegation) {
	if d != nil && d.Status.Ended() {
		w.note(func(seen *witnessed) { seen.ends[d.DelegationID] = append(seen.ends[d.DelegationID], endOf(d)) })
	}
}
