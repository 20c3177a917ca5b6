package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/faultproxy"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

// App a only delegates. The workers b and c take tasks from it and from each other.
var (
	apps  = []string{"a", "b", "c"}
	roles = append([]string{protocol.GovernanceID}, apps...)
)

func agentOf(app string) string { return "agent of " + app }

const (
	budget      = 1_000_000_000
	reservation = 1000
	// oldApp runs the released binary, in a world that has one. It is a sender, a delegate, and both in one chain.
	oldApp = "c"
)

// world is a mesh in which every signed message, and every call to an agent, passes through a proxy.
type world struct {
	t        *testing.T
	ctx      context.Context
	mesh     *meshtest.Mesh
	replicas map[string][]*meshtest.Node
	// proxies has one proxy for each role, and one for the agent of each worker.
	proxies map[string]*faultproxy.Proxy
	// group owns the work of 202 tasks, and working counts all the agents' work.
	group   *async.Group
	working atomic.Int64
	// approverTurn chooses the replica of governance that the approver calls next.
	approverTurn int
	// released is the binary of oldApp, or empty if that is this one.
	released string
	cheater  *testpeer.Peer
	// newWorkers are the workers that run this binary.
	newWorkers []string

	mu   sync.Mutex
	seen witnessed
}

// witnessed is what callers and agents saw at the time. It is kept in the test's memory, so a crash cannot lose it.
type witnessed struct {
	// acknowledged holds roots and children, each with its job.
	acknowledged map[protocol.ID]job
	ends         map[protocol.ID][]string
	starts       []start
	// answers holds all that agents produced, and taken those that POST /v1/task/result acknowledged.
	answers map[protocol.ID][]*agentapi.Answer
	taken   map[protocol.ID][]takenAnswer
	// held marks the jobs that an agent has begun to hold, and finished those whose caller has stopped waiting.
	held, finished map[int]bool
	suspensions    []*suspension
	// approved holds the time at which the approver first tried to approve each delegation, and reuses counts the
	// REQUESTs that were answered after their approval had been used.
	approved map[protocol.ID]time.Time
	reuses   int
	// cheats holds the bad grants that were presented, and cheatStarts counts the agents' calls for the cheater's ids.
	cheats      []cheat
	cheatStarts map[protocol.ID]int
	// granted marks the work that started under a grant, and answeredAtOnce that whose result answered its DELEGATE.
	granted, answeredAtOnce map[protocol.ID]bool
	// refusals holds the errors that no caller or agent should get.
	refusals []string
}

type takenAnswer struct {
	*agentapi.Answer
	late bool
}

// emptyWorld returns a world that has no mesh yet.
func emptyWorld(t *testing.T) *world {
	return &world{
		t:        t,
		ctx:      t.Context(),
		replicas: map[string][]*meshtest.Node{},
		proxies:  map[string]*faultproxy.Proxy{},
		group:    async.NewGroup(),
		seen: witnessed{
			acknowledged: map[protocol.ID]job{}, ends: map[protocol.ID][]string{},
			answers: map[protocol.ID][]*agentapi.Answer{}, taken: map[protocol.ID][]takenAnswer{},
			held: map[int]bool{}, finished: map[int]bool{}, approved: map[protocol.ID]time.Time{},
			cheatStarts: map[protocol.ID]int{}, granted: map[protocol.ID]bool{}, answeredAtOnce: map[protocol.ID]bool{},
		},
	}
}

// writeMesh makes the mesh, with identities, a short lease, and a proxy in front of each role. It starts no process.
func (w *world) writeMesh(spec meshtest.Spec) {
	spec.Identities = true
	spec.Env = append(spec.Env, "IMDP_LEASE=2s")
	spec.Front = func(id, _ string) string {
		w.proxies[id] = faultproxy.New(w.t, "")
		return w.proxies[id].URL
	}
	w.mesh = meshtest.New(w.t, spec)
	w.t.Cleanup(w.group.Close)
}

func newWorld(t *testing.T, replicas int, newStore func() string, released string) *world {
	w := emptyWorld(t)
	w.released = released
	w.cheater = testpeer.New(t, cheater)
	w.newWorkers = []string{"b", "c"}
	w.writeMesh(meshtest.Spec{
		Approver: true,
		NewStore: newStore,
		Policy: meshtest.AllowAll + w.approvalRule() +
			fmt.Sprintf("    budget: {tokens: %d, per: 24h, default_max_tokens: %d}\n", budget, reservation),
		Apps: []meshtest.App{{ID: "a"}, w.worker("b"), w.worker("c"), w.cheater.App()},
	})
	for _, role := range roles {
		w.proxies[role].Observe = w.noteShortPath
	}
	if released != "" {
		w.newWorkers = []string{otherWorker(oldApp)}
		// The release has no identities, so it shares secrets with the others.
		for _, app := range apps {
			w.mesh.ChangeKeys(app, func(k *meshtest.Keys) { k.Shared, k.SharedListed = true, true })
		}
		w.mesh.ChangeKeys(oldApp, func(k *meshtest.Keys) { k.Identity = nil })
	}
	w.startReplicas(replicas, apps)
	return w
}

func (w *world) isReleased(app string) bool { return w.released != "" && app == oldApp }

// startReplicas starts the processes of governance and of the sidecars, each behind the proxy of its role.
func (w *world) startReplicas(replicas int, sidecars []string) {
	for _, role := range append([]string{protocol.GovernanceID}, sidecars...) {
		var targets []string
		for n := w.mesh.Node(role); ; n = n.Replica() {
			if w.isReleased(role) {
				n.Binary = w.released
			}
			n.Launch()
			w.replicas[role] = append(w.replicas[role], n)
			targets = append(targets, n.URL)
			if len(targets) == replicas {
				break
			}
		}
		w.proxies[role].SetTargets(targets...)
	}
	w.awaitReady()
	// Wait until each sidecar has stored its peers' manifests. Until then, a lost query would rightly refuse a job.
	for _, app := range sidecars {
		for _, n := range w.replicas[app] {
			n.AwaitDirectory()
			n.AwaitManifests()
		}
	}
}

// worker starts an app's agent behind a proxy, and describes the app.
func (w *world) worker(app string) meshtest.App {
	agent := httptest.NewServer(w.agent(app))
	w.t.Cleanup(agent.Close)
	proxy := faultproxy.New(w.t, "", agent.URL)
	w.proxies[agentOf(app)] = proxy
	offered, facts := "", verdictFact
	if w.isReleased(app) {
		facts = ""
	}
	for _, id := range capabilities {
		offered += meshtest.Capability(id, facts, fmt.Sprint("idempotent: ", idempotent(id)))
	}
	return meshtest.App{ID: app, Capabilities: strings.ReplaceAll(offered, "{{agent}}", proxy.URL)}
}

func (w *world) nodes() (all []*meshtest.Node) {
	for _, role := range roles {
		all = append(all, w.replicas[role]...)
	}
	return all
}

// startFaults makes the proxies of the roles harm a share of the messages, with delays of up to maxDelay.
func (w *world) startFaults(maxDelay time.Duration) {
	for i, role := range roles {
		if proxy := w.proxies[role]; proxy != nil {
			proxy.SetPlan(faultproxy.Seeded(*seed+uint64(i)<<32, *faultShare, maxDelay, faultproxy.Mixed...))
		}
	}
}

// stopFaults lets every message pass, and waits until every process is ready.
func (w *world) stopFaults() {
	for _, proxy := range w.proxies {
		proxy.SetPlan(nil)
	}
	w.awaitReady()
}

func (w *world) awaitReady() {
	for _, n := range w.nodes() {
		n.AwaitReady()
	}
}

func (w *world) note(add func(*witnessed)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	add(&w.seen)
}

func get[T any](w *world, n *meshtest.Node, path string) *T {
	answer, err := localclient.Get[T](w.ctx, n.Client, path)
	require.NoError(w.t, err)
	return answer
}

// persist repeats a call, at any of an app's replicas, until it is answered. It returns nil for a refusal.
func persist[T any](w *world, app, token string, call func(*localclient.Client) (*T, error)) *T {
	for until := time.Now().Add(2 * meshtest.Patience); ; {
		client := *w.replicas[app][rand.IntN(len(w.replicas[app]))].Client
		client.Token = token
		answer, err := call(&client)
		refusal := protocol.AsError(err)
		switch {
		case err == nil || refusal != nil && refusal.Code == protocol.CodeTaskEnded:
			return answer
		case refusal != nil && !refusal.Retryable || time.Now().After(until):
			w.note(func(seen *witnessed) { seen.refusals = append(seen.refusals, app+": "+err.Error()) })
			return nil
		case !async.Sleep(w.ctx, 25*time.Millisecond):
			return nil
		}
	}
}
