package meshtest

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/ports"
)

// crashMark wants "panic" as a whole word, because a random delegation id can hold those letters.
var crashMark = regexp.MustCompile(`DATA RACE|\bpanic\b`)

// Node is one process, which may be stopped and started again on the same ports.
type Node struct {
	ID string
	// URL is the address of its signed listener. PublicURL is the address that other parties call, such as a proxy's.
	URL, PublicURL string
	// Config is the path of its config file, and Store is the value of `store` in that file.
	Config, Store string
	// Env is added to its environment at its next start.
	Env []string
	// Binary, if set, runs in place of the mesh's program from its next start.
	Binary string
	// Client calls its local listener with its local.token.
	*localclient.Client

	mesh    *Mesh
	port    int
	logFile string
	cmd     *exec.Cmd
	exited  chan struct{}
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
		crashed := crashMark.MatchString(log)
		assert.False(m.t, crashed, "%s had a data race or a panic", id)
		if m.t.Failed() {
			m.t.Logf("the end of the log of %s:\n%s", id, log[max(len(log)-6000, 0):])
		}
	})
	return n
}

// Replica makes another process for the same config and store, on ports of its own. It is not started.
func (n *Node) Replica() *Node {
	replica := n.mesh.newNode(n.ID)
	replica.PublicURL = n.PublicURL
	replica.Store = n.Store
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
	binary := cmp.Or(n.Binary, n.mesh.spec.Binary)
	if binary == "" {
		binary = Binary(t)
	}
	cmd := exec.Command(binary, command, "--config", n.Config)
	cmd.Env = slices.Concat(os.Environ(), n.mesh.spec.Env, n.Env)
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	n.cmd = cmd
	n.exited = exited
}

// AwaitReady waits until /readyz answers 200.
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

// AwaitUnready waits until /readyz answers 503 on both listeners, and asserts that /healthz still answers 200.
func (n *Node) AwaitUnready() {
	m := n.mesh
	m.t.Helper()
	for _, listener := range []string{n.URL, n.Client.URL} {
		probe := m.ClientAt(listener, "")
		Eventually(m.t, n.ID+" is unready", func() bool {
			return m.Send(probe, "GET /readyz", "").Status == http.StatusServiceUnavailable
		})
		m.AssertStatus(http.StatusOK, probe, "GET /healthz", "")
	}
}

// Ready asks /readyz once.
func (n *Node) Ready() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	response, err := n.Do(ctx, http.MethodGet, "/readyz", nil, nil)
	return err == nil && response.Body.Close() == nil
}

// PID returns the id of the process that was started last.
func (n *Node) PID() int { return n.cmd.Process.Pid }

// Signal sends a signal to the process.
func (n *Node) Signal(signal syscall.Signal) { require.NoError(n.mesh.t, n.cmd.Process.Signal(signal)) }

// Kill sends SIGKILL and waits for the exit. It does nothing if the process is not running.
func (n *Node) Kill() {
	if n.cmd != nil {
		_ = n.cmd.Process.Kill()
		<-n.exited
	}
}

// Restart kills the process, starts it again, and waits until it is ready.
func (n *Node) Restart() {
	n.mesh.t.Helper()
	n.Kill()
	n.Start()
}

// Stop sends SIGTERM, and requires that the process exits with code 0.
func (n *Node) Stop() {
	n.mesh.t.Helper()
	n.Signal(syscall.SIGTERM)
	require.Zero(n.mesh.t, n.Wait(), "the exit code of %s", n.ID)
}

// Reload sends SIGHUP, and waits until the process has read its files as they are now.
func (n *Node) Reload() {
	n.mesh.t.Helper()
	reloads := func() int { return strings.Count(n.Log(), `"reloaded"`) }
	// The first reload to finish may have begun before this call, so wait for two.
	for range 2 {
		before := reloads()
		n.Signal(syscall.SIGHUP)
		Eventually(n.mesh.t, n.ID+" reloads", func() bool { return reloads() > before })
	}
}

// Wait waits for the process to exit, and returns its exit code.
func (n *Node) Wait() int {
	n.mesh.t.Helper()
	Receive(n.mesh.t, n.ID+" to exit", n.exited)
	return n.cmd.ProcessState.ExitCode()
}

// Log returns everything that the node has logged, across restarts.
func (n *Node) Log() string {
	log, _ := os.ReadFile(n.logFile)
	return string(log)
}

// AwaitLog waits until the node's log contains the text.
func (n *Node) AwaitLog(text string) {
	n.mesh.t.Helper()
	Eventually(n.mesh.t, n.ID+" logs "+text, func() bool { return strings.Contains(n.Log(), text) })
}
