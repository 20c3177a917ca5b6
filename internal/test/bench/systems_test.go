package bench

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/client/localclient"
	"imdp/internal/governance/ledger"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

// policy has a budget and a rate, so that governance does that accounting. Both are too high to deny anything.
const policy = `
originators:
  - app_id: caller
    consent_tier: 2
    models: [small]
    budget: {tokens: 1000000000000, per: 24h, default_max_tokens: 1000}
    rate: {delegations: 100000000, per: 1m}
    may_delegate:
      - {id: work, to: worker, capabilities: ["*"], context_types: [input]}
      - {id: onward, to: last, via: [worker], capabilities: [last_hop], context_types: [input]}
`

// capability is one item of a manifest. Each of the extra lines is one more key.
func capability(id, schema, run string, extra ...string) string {
	return fmt.Sprintf(`  - capability_id: %s
    input_context_types: [{context_type: input, schema_version: "1.0", schema: %s}]
    output_context_type: {context_type: output, schema_version: "1.0"}
    run: %s
    %s
`, id, schema, run, strings.Join(extra, "\n    "))
}

const textSchema = `{type: object, required: [text], properties: {text: {type: string}}}`

// onAgent is a capability that takes a text, and runs on the path of ./cmd/agent that has its name.
func onAgent(id string, extra ...string) string {
	return capability(id, textSchema, `{http: "{{agent}}/`+id+`"}`, extra...)
}

// delegation leaves the choice of delegate to the sidecar, as a request does by default.
func delegation(capabilityID, context string) string {
	return `{"capability_id":"` + capabilityID + `","context":` + context + `}`
}

const delegateAndWait, succeeded = "/v1/delegations?wait=150", `"status":"SUCCESS"`

func echoed(size int) expectation { return expect(succeeded, `"data":`+echoContext(size)) }

func delegateEcho(capabilityID string, size int) job {
	return post(delegateAndWait, delegation(capabilityID, echoContext(size)), echoed(size))
}

// mesh is imdp with default settings: caller delegates to worker. As a system, its job is a 1 KiB echo.
type mesh struct {
	system
	t     testing.TB
	files *meshtest.Mesh
	// nodes are caller, worker, any further sidecars, and governance.
	nodes []*meshtest.Node
	agent server
	// binary is the program that the nodes run.
	binary string
}

// startMesh starts a mesh in which worker offers the capabilities. It adds any apps and policy that spec has.
func startMesh(t testing.TB, capabilities string, spec meshtest.Spec) *mesh {
	m := &mesh{t: t, agent: serve(t, "agent", freeAddress(t))}
	if m.binary = spec.Binary; m.binary == "" {
		m.binary = meshtest.Binary(t)
	}
	spec.Policy = policy + spec.Policy
	spec.Apps = append([]meshtest.App{{ID: "caller"}, {ID: "worker", Capabilities: capabilities}}, spec.Apps...)
	for i, app := range spec.Apps {
		spec.Apps[i].Capabilities = strings.ReplaceAll(app.Capabilities, "{{agent}}", m.agent.url(""))
	}
	m.files = meshtest.Start(t, spec)
	for _, app := range spec.Apps {
		if app.URL == "" {
			m.nodes = append(m.nodes, m.files.Node(app.ID))
		}
	}
	m.nodes = append(m.nodes, m.files.Governance)
	m.system = localAPI(m.nodes[0]).doing("imdp", delegateEcho("echo", kib), 1)
	m.recorded = func() int64 {
		usage, err := localclient.Get[ledger.Usage](t.Context(), m.files.Governance.Client, "/v1/usage")
		require.NoError(t, err)
		return usage.Total.Success
	}
	m.findProcesses()
	return m
}

func startEchoMesh(t testing.TB) *mesh { return startMesh(t, onAgent("echo"), meshtest.Spec{}) }

// startOldMesh is startMesh with the build that imdp is compared with: the release, unless -against names another.
func startOldMesh(t testing.TB, capabilities string, spec meshtest.Spec) *mesh {
	name := "the other build of imdp"
	if spec.Binary = *against; spec.Binary == "" {
		name, spec.Binary = "imdp's first release", meshtest.Released(t)
	}
	m := startMesh(t, capabilities, spec)
	m.name = name
	return m
}

func (m *mesh) findProcesses() {
	m.processes = nil
	for _, n := range m.nodes {
		m.processes = append(m.processes, process{n.ID, n.PID()})
	}
	m.processes = append(m.processes, m.agent.process)
}

// kill stops a mesh that has been measured, so that it frees its memory before the scenario ends.
func (m *mesh) kill() {
	for _, n := range m.nodes {
		n.Kill()
	}
}

// sidecars returns the processes of caller and worker.
func (m *mesh) sidecars() []process { return m.processes[:2] }

// localAPI returns a system that calls the node's local listener. Use doing to give it a job.
func localAPI(n *meshtest.Node) system {
	return system{address: strings.TrimPrefix(n.Client.URL, "http://"), token: n.Token}
}

// startFloor makes a delegation's six trips among its four processes: to the sender, which calls governance
// and then the delegate, which calls governance, the agent and the sender. Each carries the 1 KiB both ways.
func startFloor(t testing.TB) system {
	first := freeAddress(t)
	governance, agent := serve(t, "relay", freeAddress(t)), serve(t, "relay", freeAddress(t))
	delegate := serve(t, "relay", freeAddress(t), governance.url("/echo"), agent.url("/echo"), "http://"+first+"/echo")
	sender := serve(t, "relay", first, governance.url("/echo"), delegate.url("/relay"))
	return system{
		name:      "floor: six bare round trips",
		address:   first,
		job:       post("/relay", echoContext(kib), expect("", echoContext(kib))),
		processes: []process{sender.process, delegate.process, governance.process, agent.process},
	}
}

// startA2A starts an a2a-go echo agent. Its job asks for no history, so the text can only come back as the result.
func startA2A(t testing.TB, form, success string) system {
	s := serve(t, "a2aecho", freeAddress(t))
	request := `{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"configuration":{"historyLength":0},` +
		`"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":` + text(kib) + `}]}}}`
	return system{
		name:      "a2a-go, as a " + form,
		address:   s.address,
		job:       post("/"+form, request, expect(success, text(kib))),
		processes: []process{s.process},
	}
}

// startDBOS starts one DBOS service for each store. Each calls the next, and the last calls the agent.
func startDBOS(t testing.TB, name string, flags []string, stores ...string) system {
	s := serve(t, "agent", freeAddress(t))
	next, processes := s.url("/echo"), []process{s.process}
	for _, store := range stores {
		s = serve(t, "dbosecho", freeAddress(t), append([]string{"-store", store, "-next", next}, flags...)...)
		next, processes = s.url("/run"), append([]process{s.process}, processes...)
	}
	return system{
		name: name, address: s.address, processes: processes,
		job: post("/run", `{"context":`+echoContext(kib)+`}`, expect(`"tokens"`, `"data":`+echoContext(kib))),
	}
}

func startDBOSOnSQLite(t testing.TB, pool int) system {
	return startDBOS(t, fmt.Sprintf("DBOS, SQLite, pool of %d", pool), []string{"-pool", strconv.Itoa(pool)},
		filepath.Join(t.TempDir(), "dbos.db"))
}

// startDBOSOnPostgres starts its own PostgreSQL server, so that all of the server's CPU time counts for this system.
func startDBOSOnPostgres(t testing.TB, services, pool int) system {
	pg := dbtest.StartPostgres(t)
	var stores []string
	for range services {
		stores = append(stores, fmt.Sprintf("%s&pool_max_conns=%d", pg.NewDatabase(t), pool))
	}
	s := startDBOS(t, fmt.Sprintf("DBOS, PostgreSQL, pool of %d", pool), nil, stores...)
	s.processes = append(s.processes, postmaster(t, pg))
	return s
}
