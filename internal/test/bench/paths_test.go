package bench

import (
	"bytes"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"

	"imdp/internal/test/kit/meshtest"
)

func paths(b *bench) {
	const clients = 16
	b.section("Other paths",
		"Each is an echo from end to end, unless its name says otherwise. CPU is that of the mesh and its agents.")
	a2a, mcp := serve(b, "a2aecho", freeAddress(b)), serve(b, "mcpecho", freeAddress(b))
	capabilities := onAgent("echo") + onAgent("forward") + onAgent("detach") + onAgent("progress")
	for id, run := range map[string]string{
		"command":   fmt.Sprintf(`{command: [%q]}`, filepath.Join(programs, "agent")),
		"mcp_http":  fmt.Sprintf(`{mcp: {url: %q, tool: echo}}`, mcp.url("/mcp")),
		"mcp_stdio": fmt.Sprintf(`{mcp: {command: [%q], tool: echo}}`, filepath.Join(programs, "mcpecho")),
		"a2a":       fmt.Sprintf(`{a2a: %q}`, a2a.url("")),
	} {
		capabilities += capability(id, textSchema, run)
	}
	last := meshtest.App{ID: "last", Capabilities: capability("last_hop", textSchema, `{http: "{{agent}}/echo"}`)}
	m := startMesh(b, capabilities, meshtest.Spec{Apps: []meshtest.App{last}})
	m.processes = append(m.processes, a2a.process, mcp.process)
	via := func(capabilityID string) func(int) job {
		return func(size int) job { return delegateEcho(capabilityID, size) }
	}
	b.table("path", "1 KiB: p50 ms", "p99 ms", fmt.Sprintf("jobs/s from %d clients", clients), "CPU µs/job",
		"1 MiB: p50 ms", "CPU ms/job")
	for _, path := range []struct {
		name    string
		records int64
		job     func(size int) job
	}{
		{"`run.http`", 1, via("echo")},
		{"two hops", 2, via("forward")},
		{"a 202, then the result", 1, via("detach")},
		{"SSE, with one progress report", 1, followEcho},
		{"a dry run", 0, dryRun},
		{"`/mcp`", 1, callTool},
		{"`run.command`", 1, via("command")},
		{"`run.mcp` over HTTP", 1, via("mcp_http")},
		{"`run.mcp` over stdio", 1, via("mcp_stdio")},
		{"`run.a2a`", 1, via("a2a")},
		{"`imdp delegate`", 1, func(size int) job { return delegateByCLI(m.binary, m.nodes[0].Config, size) }},
	} {
		small, large := m.doing(path.name, path.job(kib), path.records), m.doing(path.name, path.job(mib), path.records)
		measure(b, small, counted(1, 3))
		alone := measure(b, small, closedLoop(1, b.duration/4))
		busy := measure(b, small, closedLoop(clients, b.duration/2))
		big := measure(b, large, closedLoop(1, b.duration/4))
		b.row(path.name, alone.p50(), alone.p99(), busy.rate(), busy.cpuPerJob(), big.p50(), big.cpuPerJob()/1000)
	}
	b.compareBackends(m)
	b.timeCalls(m.lists()...)
}

// commandLine times commands from start to exit. Each build of imdp calls a mesh of its own.
func commandLine(b *bench) {
	b.section("The command line", "From the start of the program to its exit, in turns with the old build.")
	ours, old := startEchoMesh(b), startOldMesh(b, onAgent("echo"), meshtest.Spec{})
	b.table("p50 ms", ours.name, old.name)
	compare := func(name string, records int64, jobOf func(*mesh) job) float64 {
		results := b.interleave(1, ours.doing(name, jobOf(ours), records), old.doing(name, jobOf(old), records))
		b.row(name, results[0].p50(), results[1].p50())
		return results[0].p50() / results[1].p50()
	}
	ratio := compare("`imdp delegate`, a 1 KiB echo", 1, func(m *mesh) job {
		return delegateByCLI(m.binary, m.nodes[0].Config, kib)
	})
	b.atMost("time of `imdp delegate`, over that of "+old.name, ratio, 1, "×")
	compare("`imdp version`", 0, func(m *mesh) job { return command(m.binary, "imdp", "version") })
}

// compareBackends times a 1 MiB echo through each back end that speaks a protocol of its own, in turns with run.http.
func (b *bench) compareBackends(m *mesh) {
	systems := []system{
		m.doing("`run.http`", delegateEcho("echo", mib), 1),
		m.doing("`run.mcp` over HTTP", delegateEcho("mcp_http", mib), 1),
		m.doing("`run.mcp` over stdio", delegateEcho("mcp_stdio", mib), 1),
		m.doing("`run.a2a`", delegateEcho("a2a", mib), 1),
	}
	results := b.interleave(1, systems...)
	b.table("a 1 MiB echo, in turns", "p50 ms", "× `run.http`", "CPU ms of the worker's sidecar and its children")
	for i, s := range systems {
		ratio := results[i].p50() / results[0].p50()
		workerCPU := results[i].median(func(s sample) float64 { return s.perJob(s.cpu[1]) / 1000 })
		b.row(s.name, results[i].p50(), ratio, workerCPU)
		if i > 0 {
			b.atMost("a 1 MiB echo through "+s.name+", over `run.http`", ratio, 1.5, "×")
		}
	}
}

// timeCalls tabulates calls that change nothing, made one at a time.
func (b *bench) timeCalls(calls ...system) {
	b.table("call", "p50 ms", "p99 ms")
	for _, call := range calls {
		s := measure(b, call, closedLoop(1, b.duration/10))
		b.row(call.name, s.p50(), s.p99())
	}
}

// lists returns calls to the routes that list things. Some filters match nothing, so they must read the most rows.
func (m *mesh) lists() (calls []system) {
	caller, worker, governance := m.nodes[0], m.nodes[1], m.files.Governance
	for _, list := range []struct {
		node       *meshtest.Node
		path, want string
	}{
		{caller, "/v1/delegations", succeeded},
		{caller, "/v1/delegations?limit=1000", succeeded},
		{caller, "/v1/delegations?status=RUNNING", `"delegations":[]`},
		{caller, "/v1/delegations?status=FAILED", `"delegations":[]`},
		{caller, "/v1/delegations?delegate=nobody", `"delegations":[]`},
		{caller, "/v1/capabilities", `"unavailable":[]`},
		{caller, "/v1/peers", `"app_id":"worker"`},
		{worker, "/v1/tasks", succeeded},
		{worker, "/v1/tasks?status=FAILED", `"tasks":[]`},
		{governance, "/v1/audit?limit=1000", `"event":"RECORD"`},
		{governance, "/v1/audit?delegation_id=none", `"entries":[]`},
		{governance, "/v1/usage", `"key":"caller"`},
	} {
		calls = append(calls, localAPI(list.node).doing("`GET "+list.path+"`", get(list.path, list.want), 0))
	}
	return calls
}

// submit makes a delegation without waiting for it, and returns its path.
func submit(c *client, request [][]byte) (string, error) {
	answer, err := c.call(http.MethodPost, "/v1/delegations", request...)
	_, rest, found := bytes.Cut(answer, []byte(`"delegation_id":"`))
	if err == nil && !found {
		err = fmt.Errorf("no delegation was made: %.600s", answer)
	}
	id, _, _ := bytes.Cut(rest, []byte(`"`))
	return "/v1/delegations/" + string(id), err
}

// submitOnly is the job of making a 1 KiB delegation without waiting for it.
func submitOnly(capabilityID string) job {
	request := newTemplate(delegation(capabilityID, echoContext(kib)))
	return func(c *client, stamp []byte) error {
		_, err := submit(c, request.with(stamp))
		return err
	}
}

func followEcho(size int) job {
	request, right := newTemplate(delegation("progress", echoContext(size))), echoed(size)
	return func(c *client, stamp []byte) error {
		path, err := submit(c, request.with(stamp))
		if err != nil {
			return err
		}
		stream, err := c.call(http.MethodGet, path+"/events")
		if err != nil {
			return err
		}
		_, end, _ := bytes.Cut(stream, []byte("event: end\n"))
		return right.check(c, end, stamp)
	}
}

func dryRun(size int) job {
	request := []byte(delegation("echo", echoContext(size)))
	return func(c *client, _ []byte) error {
		answer, err := c.call(http.MethodPost, "/v1/delegations?dry_run=true", request)
		return holds(answer, `"allowed":true`, err)
	}
}

func callTool(size int) job {
	return post(
		"/mcp",
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":`+echoContext(size)+`}}`,
		echoed(size),
	)
}

func delegateByCLI(binary, config string, size int) job {
	context, right := newTemplate(echoContext(size)), expect("", text(size))
	return func(c *client, stamp []byte) error {
		cmd := exec.Command(binary, "delegate", "echo", "--config", config, "--context", "-")
		cmd.Stdin = bytes.NewReader(slices.Concat(context.with(stamp)...))
		out, err := cmd.CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w: %.600s", err, out)
		}
		return right.check(c, out, stamp)
	}
}

// command is the job of running a program, which must succeed and print want.
func command(program, want string, args ...string) job {
	return func(*client, []byte) error {
		out, err := exec.Command(program, args...).CombinedOutput()
		if err != nil {
			err = fmt.Errorf("%w: %.600s", err, out)
		}
		return holds(out, want, err)
	}
}
