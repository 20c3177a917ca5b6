package demo

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/cli/demo/agents"
	"imdp/internal/cli/launch"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/daemon"
	"imdp/internal/platform/httpx"
)

const logFile = "mesh.log"

// mesh runs the mesh of compose.yaml, and the two apps of refunds.go, in one process and one temporary folder. A tap
// stands in front of each signed listener.
type mesh struct {
	dir       string
	tap       tap
	provider  provider
	transport *httpx.Outbound
	// local has a client for the local listener of each daemon, for the identity agent, and for the operator.
	local map[string]*localclient.Client
	// replacedAgents maps an agent's name to the agents.Work that a trial runs in its place.
	replacedAgents sync.Map

	// listeners is keyed by address. All are bound before any is used, so no other program can take a port.
	listeners map[string]net.Listener
	servers   []*httpx.Server
	daemons   launch.Set
	log       *os.File
}

// startMesh starts the mesh that the files describe. Outside tests, they are compose.Files.
func startMesh(ctx context.Context, files fs.FS, version string) (_ *mesh, err error) {
	m := &mesh{
		transport: httpx.NewOutbound(nil, time.Minute, version),
		local:     map[string]*localclient.Client{},
		listeners: map[string]net.Listener{},
	}
	m.dir, err = os.MkdirTemp("", "imdp-demo-")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, m.close())
		}
	}()
	m.log, err = os.OpenFile(m.path(logFile), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	for _, holders := range []keyHolders{exampleKeys, refundKeys} {
		if err := holders.write(m.path("keys"), 0o600); err != nil {
			return nil, err
		}
	}
	// The files name the addresses and paths of containers, which are replaced with local ones.
	replacements := []string{"/data/", ""}
	own := map[string][]string{}
	var configs []string
	for _, party := range []string{governance, identity, analytics, runbook, triage, refunds} {
		configs = append(configs, m.config(party))
		signedPort, localPort := ":8701", ":8711"
		if party == governance {
			signedPort, localPort = ":8700", ":8710"
		}
		signed, signedErr := m.bind()
		local, localErr := m.bind()
		front, frontErr := m.serve(m.tap.proxy(party, signed, m.transport))
		token, tokenErr := m.token(party)
		if err := errors.Join(signedErr, localErr, frontErr, tokenErr); err != nil {
			return nil, err
		}
		m.local[party] = &localclient.Client{URL: "http://" + local, Token: token, Transport: m.transport}
		replacements = append(replacements, "//"+party+signedPort, "//"+front, "//"+party+localPort, "//"+local)
		own[party] = []string{
			"0.0.0.0" + signedPort, signed,
			"0.0.0.0" + localPort, local,
			"/keys/", "keys/" + party + "/",
		}
	}
	operatorToken, err := m.token(financeLead)
	if err != nil {
		return nil, err
	}
	m.local[financeLead] = &localclient.Client{
		URL:       m.local[governance].URL,
		Token:     operatorToken,
		Transport: m.transport,
	}
	agentReplacements, err := m.startAgents()
	if err != nil {
		return nil, err
	}
	added, _ := fs.Sub(refundFiles, "refunds") // It fails only for a malformed name.
	for _, source := range []fs.FS{files, added} {
		if err := m.writeFiles(source, append(replacements, agentReplacements...), own); err != nil {
			return nil, err
		}
	}
	env := daemon.Env{Version: version, LogTo: m.log, Listen: m.listener}
	m.daemons, err = launch.StartSet(ctx, configs[0], configs[1:], env)
	return m, err
}

// startAgents returns the old and the new address of each agent that serves and of the model provider, in pairs.
func (m *mesh) startAgents() (replacements []string, err error) {
	serving := map[string]agents.Work{
		AnalyticsAgent: agents.Analytics(m.transport), RunbookAgent: agents.Runbooks,
		refundsAgent: agents.Refunds(m.transport),
	}
	for name, work := range serving {
		token, tokenErr := m.token(name)
		address, err := m.serve(agents.Serve(token, func(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
			m.tap.saw(observation{to: name, task: task})
			if replacement, ok := m.replacedAgents.Load(name); ok {
				return replacement.(agents.Work)(ctx, task)
			}
			return work(ctx, task)
		}))
		if err := errors.Join(tokenErr, err); err != nil {
			return nil, err
		}
		replacements = append(replacements, "//"+name+":9000", "//"+address)
	}
	providerAddress, err := m.serve(&m.provider)
	if err != nil {
		return nil, err
	}
	replacements = append(replacements, "//provider:4000", "//"+providerAddress)
	address, err := m.serve(agents.Identity{Sidecar: m.local[identity]}.Handler())
	if err != nil {
		return nil, err
	}
	front, err := m.serve(m.tap.proxy(IdentityAgent, address, m.transport))
	m.local[IdentityAgent] = &localclient.Client{
		URL:       "http://" + front,
		Token:     m.local[identity].Token,
		Transport: m.transport,
	}
	return replacements, err
}

// writeFiles copies the files, and replaces text in them. Each list holds pairs of old and new text: replacements
// applies to all files, and own[party] only to the files of that party. It appends to a file that exists.
func (m *mesh) writeFiles(files fs.FS, replacements []string, own map[string][]string) error {
	names, err := fs.Glob(files, "*.yaml")
	if err != nil {
		return err
	}
	for _, name := range names {
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		party, _, _ := strings.Cut(name, ".")
		moved := strings.NewReplacer(append(own[party], replacements...)...).Replace(string(text))
		before, err := os.ReadFile(m.path(name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := os.WriteFile(m.path(name), append(before, moved...), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (m *mesh) path(parts ...string) string { return filepath.Join(m.dir, filepath.Join(parts...)) }

func (m *mesh) config(party string) string { return m.path(party + ".yaml") }

func (m *mesh) tokenFile(party string) string { return m.path("keys", party, tokenOf(party)) }

func (m *mesh) token(party string) (string, error) {
	token, err := os.ReadFile(m.tokenFile(party))
	return strings.TrimSpace(string(token)), err
}

// bind binds a free loopback port.
func (m *mesh) bind() (address string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	m.listeners[listener.Addr().String()] = listener
	return listener.Addr().String(), nil
}

func (m *mesh) listener(address string) (net.Listener, error) {
	if listener, ok := m.listeners[address]; ok {
		return listener, nil
	}
	return nil, errors.New("is not an address of the demo")
}

func (m *mesh) serve(handler http.Handler) (address string, err error) {
	address, err = m.bind()
	if err == nil {
		options := httpx.ServerOptions{ReadTimeout: time.Minute, Log: zerolog.New(m.log)}
		m.servers = append(m.servers, httpx.StartServer(m.listeners[address], handler, options))
	}
	return address, err
}

// close stops everything and removes the folder. Nothing is drained, since nothing is kept.
func (m *mesh) close() error {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	m.daemons.Stop(now)
	for _, server := range m.servers {
		server.Close(now)
	}
	for _, listener := range m.listeners {
		listener.Close()
	}
	m.transport.CloseIdleConnections()
	m.log.Close()
	return os.RemoveAll(m.dir)
}
