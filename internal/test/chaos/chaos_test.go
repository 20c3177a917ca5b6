// Package chaos runs delegations through real processes while it kills them and damages their messages. It then checks
// that the sidecars, the agents and governance agree on what happened.
package chaos

import (
	"flag"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"imdp/internal/platform/async"
	"imdp/internal/test/kit/faultproxy"
	"imdp/internal/test/kit/meshtest"
)

// The defaults are the short form. `make chaos` sets the full one.
var (
	seed = flag.Uint64("seed", 1,
		"decides the jobs, the victims and the sequence of faults; timing still differs between runs")
	delegations = flag.Int("delegations", 300, "root delegations")
	kills       = flag.Int("kills", 8, "kill -9s, spread evenly over the processes")
	callers     = flag.Int("callers", 16, "root delegations open at once")
	faultShare  = flag.Float64("faults", 0.1, "the share of messages that are harmed")
	holdSeconds = flag.Int("hold", 45, "the timeout, in seconds, of work that only an order to stop ends sooner")
)

func TestMain(m *testing.M) { meshtest.Main(m) }

func TestNothingIsLostOnSQLite(t *testing.T) {
	e := newWorld(t, 1, nil, "").run(nil)
	if !t.Failed() {
		t.Run("the checker sees forged evidence", func(t *testing.T) { checkForgeries(t, e) })
	}
}

// run does the jobs while it kills processes, harms messages, suspends work, decides approvals and presents bad
// grants. It then waits until the mesh is idle, and checks it.
// halfway, unless it is nil, is called once when half of the jobs have been started.
func (w *world) run(halfway func()) *evidence {
	t, started := w.t, time.Now()
	random := rand.New(rand.NewPCG(*seed, 1))
	jobs := newJobs(random, *delegations)
	if w.released != "" {
		keepApprovalsFrom(oldApp, jobs)
	}
	operate := w.planSuspensions(jobs, *kills)
	w.startFaults(500 * time.Millisecond)
	// The agents' proxies answer 502, 503 or 504 although the agent has begun its work. The release cannot handle that.
	for i, worker := range w.newWorkers {
		w.proxies[agentOf(worker)].SetPlan(
			faultproxy.Seeded(*seed+uint64(i+1)<<48, *faultShare/2, 0, faultproxy.ReplaceAnswer),
		)
	}

	approver := async.NewGroup()
	defer approver.Close()
	approver.Loop(nil, w.decideApprovals)
	stopCheating := w.startCheating()
	t.Cleanup(stopCheating)

	queue := make(chan job)
	var calling sync.WaitGroup
	for range *callers {
		calling.Go(func() {
			for j := range queue {
				w.call(j)
			}
		})
	}
	finish := sync.OnceFunc(func() {
		close(queue)
		calling.Wait()
	})
	t.Cleanup(finish)

	// Kills are scheduled by the number of jobs and not by time, so a slow machine gets as many, all under load.
	killed, victims := map[string]int{}, []*meshtest.Node{}
	for i, done := 0, 0; i < len(jobs); i++ {
		queue <- jobs[i]
		if step := operate[i]; step != nil {
			step()
		}
		if halfway != nil && i == len(jobs)/2 {
			w.awaitReady()
			halfway()
		}
		for ; done < *kills && (done+1)*len(jobs) <= (i+1)*(*kills+1); done++ {
			if len(victims) == 0 {
				victims = w.nodes()
				random.Shuffle(len(victims), func(a, b int) { victims[a], victims[b] = victims[b], victims[a] })
			}
			killed[victims[0].ID]++
			crash(victims[0], random)
			victims = victims[1:]
		}
	}
	finish()
	jobs = w.addQuickJobs(jobs)
	approver.Close()
	stopCheating()
	loaded := time.Since(started)

	w.stopFaults()
	faults := map[faultproxy.Kind]int{}
	for _, proxy := range w.proxies {
		for kind, n := range proxy.Faults() {
			faults[kind] += n
		}
	}
	e := w.gather(jobs)
	t.Logf("seed %d, %s under load: killed %v; messages %v", *seed, loaded.Round(time.Second), killed, faults)
	t.Log(e.summary())
	for _, role := range roles {
		assert.NotZero(t, killed[role], "%s was never killed", role)
	}
	for _, worker := range w.newWorkers {
		agent := agentOf(worker)
		assert.NotZero(t, w.proxies[agent].Faults()[faultproxy.ReplaceAnswer], "the %s had no gateway error", agent)
	}
	for _, kind := range faultproxy.Mixed {
		assert.NotZero(t, faults[kind], "there was no %s", kind)
	}
	check(e).report(t)
	return e
}

// crash kills a running process and starts it again. One time in five, it kills the process again during start-up.
func crash(n *meshtest.Node, random *rand.Rand) {
	n.AwaitReady()
	n.Kill()
	n.Launch()
	if random.IntN(5) == 0 {
		time.Sleep(time.Duration(random.IntN(80)) * time.Millisecond)
		n.Kill()
		n.Launch()
	}
}
