package meshtest

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/ports"
)

// Patience bounds every wait. It is generous, since a test that passes never uses it up.
const Patience = 60 * time.Second

// Node is one process, which may be stopped and started again on the same ports.
type Node struct {
	ID string
	// URL is its signed listener, and PublicURL what the others know it by.
	URL, PublicURL string
	// Config and Store are its config file and its `store`.
	Config, Store string
	// Env is added to its environment at its next start.
	Env []string
	// Client calls its local listener with its local.token.
	*localclient.Client

	mesh    *Mesh
	port    int
	logFile string
	// binary, if set, runs in place of Binary.
	binary string
	cmd    *exec.Cmd
	exited chan struct{}
}

func (m *Mesh) newNode(id string) *Node {
	port := ports.Reserve(m.t, 2)
	n := &Node{
		ID:     id,
		URL:    "http://" + ports.Address(port),
		Config: filepath.Join(m.Dir, id+".yaml"),
		Client: &localclient.Client{
			URL:       "http://" + ports.Address(port+1),
			Token:     "token-for-tests-only-0123456789-" + id,
			Transport: m.Transport,
		},
		mesh:    m,
		port:    port,
		logFile: filepath.Join(m.Dir, id+"."+strconv.Itoa(port)+".log"),
	}
	m.t.Cleanup(func() {
		n.Kill()
		log := n.Log()
		assert.False(
			m.t,
			strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic"),
			"%s raced or panicked",
			id,
		)
		if m.t.Failed() {
			m.t.Logf("the end of the log of %s:\n%s", id, log[max(len(log)-6000, 0):])
		}
	})
	return n
}

// Replica makes another process for the same config and store, on ports of its own. It is not started.
func (n *Node) Replica() *Node {
	replica := n.mesh.newNode(n.ID)
	replica.PublicURL, replica.Store = n.PublicURL, n.Store
	replica.Env = []string{
		"IMDP_LISTEN=" + ports.Address(replica.port),
		"IMDP_LOCAL_LISTEN=" + ports.Address(replica.port+1),
	}
	return replica
}

// Start starts the process and waits until it is ready.
func (n *Node) Start() {
	n.mesh.t.Helper()
	n.Launch()
	n.AwaitReady()
}

// Launch starts the process without waiting.
func (n *Node) Launch() {
	t := n.mesh.t
	t.Helper()
	log, err := os.OpenFile(n.logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(t, err)
	defer log.Close()
	command := "serve"
	if n.ID == protocol.GovernanceID {
		command = "governance"
	}
	cmd, exited := exec.Command(cmp.Or(n.binary, Binary(t)), command, "--config", n.Config), make(chan struct{})
	cmd.Env = append(append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), n.mesh.spec.Env...), n.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	n.cmd, n.exited = cmd, exited
}

// AwaitReady waits until /readyz says so.
func (n *Node) AwaitReady() {
	n.mesh.t.Helper()
	Eventually(n.mesh.t, n.ID+" is ready", func() bool {
		select {
		case <-n.exited:
			n.mesh.t.Fatalf("%s exited", n.ID)
		default:
		}
		return n.Ready()
	})
}

// Ready asks /readyz once.
func (n *Node) Ready() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	response, err := n.Do(ctx, http.MethodGet, "/readyz", nil, nil)
	return err == nil && response.Body.Close() == nil
}

// PID is that of the process last started.
func (n *Node) PID() int { return n.cmd.Process.Pid }

// Signal sends a signal to the process.
func (n *Node) Signal(signal syscall.Signal) { require.NoError(n.mesh.t, n.cmd.Process.Signal(signal)) }

// Kill is kill -9. It does nothing to a process that is not running.
func (n *Node) Kill() {
	if n.cmd != nil {
		_ = n.cmd.Process.Kill()
		<-n.exited
	}
}

// Wait waits for the process to exit, and returns its exit code.
func (n *Node) Wait() int {
	n.mesh.t.Helper()
	select {
	case <-n.exited:
	case <-time.After(Patience):
		n.mesh.t.Fatalf("%s did not exit", n.ID)
	}
	return n.cmd.ProcessState.ExitCode()
}

// Log is all that the node has logged, across restarts.
func (n *Node) Log() string {
	log, _ := os.ReadFile(n.logFile)
	return string(log)
}

// Ask delegates a capability with the given JSON as its `input`, and returns as soon as that is stored.
func (n *Node) Ask(capabilityID, input string) *agentapi.Delegation {
	n.mesh.t.Helper()
	d, err := n.Delegate(n.mesh.t.Context(), Request(capabilityID, input), localclient.Options{})
	require.NoError(n.mesh.t, err)
	return d
}

// Await returns a delegation once it has ended.
func (n *Node) Await(id protocol.ID) *agentapi.Delegation {
	n.mesh.t.Helper()
	d, err := n.Get(n.mesh.t.Context(), id, Patience)
	require.NoError(n.mesh.t, err)
	require.True(n.mesh.t, d.Status.Ended(), "%s is still %s", id, d.Status)
	return d
}

// Request asks for a capability with the given JSON as its `input`.
func Request(capabilityID, input string) *agentapi.Request {
	return &agentapi.Request{CapabilityID: capabilityID, Context: protocol.Raw(`{"input":` + input + `}`)}
}

// Eventually polls what another process gives no event for. Unlike testify's, it runs holds on the test's own goroutine.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for until := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(until), "waited in vain until %s", what)
	}
}
