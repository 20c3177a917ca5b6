package bench

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
	"imdp/internal/test/kit/meshtest"
)

// fleet plays the watches of many sidecars, each on its own connection and with its own identity.
type fleet struct {
	ids []string
	// directories counts the directories received, and holding counts the long polls that are in flight.
	directories, holding atomic.Int64
}

// list adds the fleet's apps to governance's config.
func (f *fleet) list(m *meshtest.Mesh) {
	var entries strings.Builder
	for _, id := range f.ids {
		fmt.Fprintf(&entries, "  - {app_id: %s, url: %q, public_keys: [%s], labels: {team: bench}}\n",
			id, m.Node("worker").URL+"/"+id, meshtest.Identity(id, 1).Public())
	}
	m.Edit("governance.yaml", "apps:\n", "apps:\n"+entries.String())
	m.Governance.Reload()
}

// open starts the watches, and waits until all have the directory.
func (f *fleet) open(b *bench, governance *meshtest.Node) {
	group := async.NewGroup()
	b.Cleanup(group.Close)
	server := config.Endpoint{
		URL: governance.URL, PublicKeys: []identity.Public{meshtest.Identity(protocol.GovernanceID, 1).Public()},
	}
	for _, id := range f.ids {
		self := signedhttp.Self{AppID: id, Identity: []identity.Private{meshtest.Identity(id, 1)}}
		group.Go(func(ctx context.Context) {
			if err := f.watch(ctx, id, self.Party(protocol.GovernanceID, server, nil)); ctx.Err() == nil {
				b.Errorf("the watch of %s failed: %v", id, err)
			}
		})
	}
	f.awaitDirectories(b, 1)
}

func (f *fleet) awaitDirectories(b *bench, each int) {
	meshtest.Eventually(b, "every watch has the directory", func() bool {
		return f.directories.Load() >= int64(each*len(f.ids)) && f.holding.Load() == int64(len(f.ids))
	})
}

// watch does what a sidecar's loop does, without checking or storing what it gets.
func (f *fleet) watch(ctx context.Context, id string, governance *signedhttp.Party) error {
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	client := &signedhttp.Client{Self: id, Transport: transport, MaxAnswer: 16 * mib}
	watch := protocol.Watch{
		Envelope:       protocol.NewEnvelope(protocol.TypeWatch),
		Process:        "bench",
		WantsDirectory: true,
		WantsPolicy:    true,
		NoWait:         true,
	}
	for {
		held := int64(1)
		if watch.NoWait {
			held = 0
		}
		f.holding.Add(held)
		signed, err := client.Do(ctx, governance, signedhttp.Call{
			Kind: protocol.TypeWatch, URL: governance.URL + protocol.PathWatch,
			Body: protocol.Marshal(&watch), Hold: protocol.WatchHold,
		})
		f.holding.Add(-held)
		if err != nil {
			return err
		}
		var answer struct {
			Directory *struct {
				Version int64 `json:"version"`
			} `json:"directory"`
			Policy *protocol.PolicyPart `json:"policy"`
		}
		if signed.Err() != nil || protocol.Unmarshal(signed.Body, &answer) != nil {
			return fmt.Errorf("the answer was %d %.200s", signed.Status, signed.Body)
		}
		if answer.Policy != nil {
			watch.PolicyDigest = answer.Policy.Digest
		}
		watch.NoWait = answer.Directory != nil
		if answer.Directory != nil {
			watch.DirectoryVersion = answer.Directory.Version
			f.directories.Add(1)
		}
	}
}

// watches measures what open watches cost governance, and how soon a new app can be used.
func watches(b *bench) {
	f := &fleet{}
	for i := range b.scaled(1000) {
		f.ids = append(f.ids, fmt.Sprintf("app-%04d", i))
	}
	b.section("Watches", "Two meshes list the same %d more apps. In one, each of them has a watch open.", len(f.ids))
	without := startMesh(b, onAgent("echo"), meshtest.Spec{Identities: true})
	with := startMesh(b, onAgent("echo"), meshtest.Spec{Identities: true})
	f.list(without.files)
	f.list(with.files)
	f.open(b, with.files.Governance)

	// At full size the rest is longer than a watch is held, so every watch is renewed in it.
	governance := process{"governance", with.files.Governance.PID()}
	time.Sleep(b.duration)
	before, began := cpuClock(governance.pid), time.Now()
	time.Sleep(b.rest * 4 / 3)
	cpu := 100 * float64(cpuClock(governance.pid)-before) / float64(time.Since(began))
	memory := governance.rss(b)
	rates := b.interleave(busyClients, without.system, with.system)

	reachable := timeNewApp(b, with, func() { f.awaitDirectories(b, 2) })
	f.awaitDirectories(b, 3)
	time.Sleep(b.duration)
	perChange := float64(f.directories.Load()-int64(len(f.ids))) / float64(2*len(f.ids))

	b.table("measure", "value")
	b.row("idle governance, % of a core", cpu)
	b.row("idle governance, RSS MiB", memory)
	b.row("governance's peak RSS MiB, after load and two changes", governance.peak(b))
	b.row("jobs/s without the watches", rates[0].rate())
	b.row("jobs/s with them", rates[1].rate())
	b.row("directories sent to each sidecar for one change", perChange)
	b.row("seconds from the edit to a new app's first result", reachable.Seconds())
	b.atMost("CPU of idle governance with the watches open", cpu, 2, "%")
	b.atMost("memory of idle governance with the watches open", memory, 150, " MiB")
	b.atLeast("rate with the watches over that without", rates[1].rate()/rates[0].rate(), 0.9, "×")
	b.atMost("directories sent to each sidecar for one change", perChange, 1, "")
	b.atMost("time until a new app is reachable", reachable.Seconds(), 2, " s")
}

// timeNewApp takes worker out of the directory, waits for settled, and lists worker again. It returns the time from
// that edit to the first delegation that worker completes.
func timeNewApp(b *bench, m *mesh, settled func()) time.Duration {
	const listed, hidden = "  - {app_id: worker,", "  # {app_id: worker,"
	caller := m.files.Node("caller")
	m.files.Edit("governance.yaml", listed, hidden)
	meshtest.Eventually(b, "worker has left", func() bool { return !hasPeer(caller, "worker") })
	settled()

	c := m.newClient()
	defer c.close()
	m.files.Edit("governance.yaml", hidden, listed)
	began := time.Now()
	job := post(delegateAndWait, `{"delegate":"worker",`+delegation("echo", echoContext(kib))[1:], echoed(kib))
	for err := job(c, stampOf(1)); err != nil; err = job(c, stampOf(1)) {
		require.Less(b, time.Since(began), meshtest.Patience, "worker is still unreachable: %v", err)
		time.Sleep(20 * time.Millisecond)
	}
	return time.Since(began)
}

func hasPeer(n *meshtest.Node, appID string) bool {
	for _, peer := range n.Peers().Peers {
		if peer.AppID == appID {
			return true
		}
	}
	return false
}
