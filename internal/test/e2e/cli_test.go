package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/cli/explain"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/faultproxy"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
)

const cliPolicy = `
originators:
  - app_id: a
    may_delegate:
      - {id: first, to: b, capabilities: ["*"], context_types: ["*"]}
      - {id: second, to: c, via: [b], capabilities: [echo], context_types: ["*"]}
`

// cliMesh is a mesh in which a asks b, and b may ask c. The tasks of `hold` wait for the test.
type cliMesh struct{ *meshtest.Mesh }

func startCLIMesh(t *testing.T) *cliMesh {
	// The capability `answer` gives its input as its answer, and `never` gives none.
	agent := backendtest.Serve(t, meshtest.Agent(func(_ context.Context, task *agentapi.Task) *agentapi.Answer {
		var told struct {
			Input *agentapi.Answer `json:"input"`
		}
		if task.CapabilityID == "answer" {
			assert.Nil(t, protocol.Unmarshal(task.Context, &told))
		}
		return told.Input
	}))
	ofB := meshtest.Capability("echo", `description: "Say $(it) \e[31magain"`) + meshtest.Capability("hold") +
		strings.ReplaceAll(meshtest.Capability("answer")+meshtest.Capability("never"), "{{agent}}", agent)
	return &cliMesh{meshtest.Start(t, meshtest.Spec{Policy: cliPolicy, Apps: []meshtest.App{
		{ID: "a"}, {ID: "b", Capabilities: ofB}, meshtest.Offering("c", "echo", "secret"),
	}})}
}

// cliRun is one run of imdp. Its output goes to files, which can be read while it runs.
type cliRun struct {
	*exec.Cmd
	t        *testing.T
	out, err string
}

// command is imdp as the app a, unless the line has its own --config.
func (m *cliMesh) command(t *testing.T, stdin, line string) *cliRun {
	dir := t.TempDir()
	r := &cliRun{
		exec.CommandContext(t.Context(), meshtest.Binary(t), strings.Split(line, " ")...),
		t,
		filepath.Join(dir, "out"),
		filepath.Join(dir, "err"),
	}
	create := func(path string) *os.File {
		file, err := os.Create(path)
		require.NoError(t, err)
		t.Cleanup(func() { file.Close() })
		return file
	}
	r.Dir, r.Env = m.Dir, append(os.Environ(), "IMDP_CONFIG=a.yaml", "TERM=xterm")
	r.Stdin, r.Stdout, r.Stderr = strings.NewReader(stdin), create(r.out), create(r.err)
	return r
}

func (r *cliRun) as(client *localclient.Client) *cliRun {
	r.Env = append(r.Env, "IMDP_URL="+client.URL, "IMDP_TOKEN="+client.Token)
	return r
}

// expect waits for the exit code, having started the run if need be, and returns its output.
func (r *cliRun) expect(code int) (stdout, stderr string) {
	r.t.Helper()
	if r.Process == nil {
		require.NoError(r.t, r.Start())
	}
	_ = r.Wait()
	stdout, stderr = filetest.Read(r.t, r.out), filetest.Read(r.t, r.err)
	require.Equal(r.t, code, r.ProcessState.ExitCode(), "%s\n%s%s", r.Args[1:], stdout, stderr)
	return stdout, stderr
}

// onTerminal starts the run with a terminal for its standard error, and returns a function that waits for text there.
func (r *cliRun) onTerminal() (await func(text string) (screen string)) {
	_, await = r.startOnTerminal(false)
	return await
}

// atKeyboard is like onTerminal, but the terminal is also standard input.
func (r *cliRun) atKeyboard() (keyboard io.Writer, await func(text string) (screen string)) {
	return r.startOnTerminal(true)
}

func (r *cliRun) startOnTerminal(asInput bool) (io.Writer, func(string) string) {
	screen, terminal, err := pty.Open()
	require.NoError(r.t, err)
	if asInput {
		r.Stdin = terminal
	}
	record, copied := r.Stderr, make(chan struct{})
	r.Stderr = terminal
	require.NoError(r.t, r.Start())
	terminal.Close()
	go func() {
		_, _ = io.Copy(record, screen)
		close(copied)
	}()
	r.t.Cleanup(func() {
		<-copied
		screen.Close()
	})
	return screen, func(text string) string {
		meshtest.Eventually(r.t, "the terminal shows "+text, func() bool {
			return strings.Contains(filetest.Read(r.t, r.err), text)
		})
		return filetest.Read(r.t, r.err)
	}
}

func cliJSON[T any](t *testing.T, stdout string) (v T) {
	require.Equal(t, 1, strings.Count(stdout, "\n"))
	require.Nil(t, protocol.Unmarshal([]byte(stdout), &v))
	return v
}

func TestClientCommands(t *testing.T) {
	t.Parallel()
	m := startCLIMesh(t)
	a := m.Node("a")
	const input = `{"input": 1}`
	finish := func(t *testing.T, task *localclient.Client) {
		_, err := task.Result(t.Context(), &agentapi.Answer{Data: protocol.Raw(`"done"`)})
		require.NoError(t, err)
	}

	t.Run("values are unchanged", func(t *testing.T) {
		const values = `{"input":[9007199254740993,1.10,"\ud83d"]}`
		out, _ := m.command(t, values, "delegate echo --context - --json").expect(0)
		assert.Contains(t, out, `"data":`+values)
		out, remarks := m.command(t, "", "get "+string(cliJSON[agentapi.Delegation](t, out).DelegationID)).expect(0)
		assert.Equal(t, values, strings.Join(strings.Fields(out), ""))
		assert.Regexp(t, "^a -> b: echo  SUCCESS, .*, 7 tokens\n", remarks)
	})

	t.Run("exit codes tell the statuses apart", func(t *testing.T) {
		for status, code := range map[string]int{"PARTIAL": 3, "FAILED": 4, "REJECTED": 5} {
			answer := fmt.Sprintf(
				`{"input": {"status": %q, "data": 1, "error": {"code": "MINE", "message": "\u001b]0;title\u0007"}}}`,
				status)
			_, remarks := m.command(t, answer, "delegate answer --context -").expect(code)
			assert.Contains(t, remarks, `MINE: \x1b]0;title\a`)
		}
		m.command(t, input, "delegate never --context - --timeout 1").expect(6)
		m.command(t, input, "delegate secret --context - --dry-run").expect(5)
		m.command(t, input, "delegate secret --context - --dry-run --to c --json").expect(5)
	})

	t.Run("mistakes are named", func(t *testing.T) {
		for line, want := range map[string]string{
			"delegate":                             "give one capability",
			"delegate echo --to=":                  "--to is empty",
			"delegate echo --timeout 0":            "--timeout must be",
			"delegate echo --context -":            "standard input: is empty",
			"delegate echo --context gone":         "gone: cannot be read",
			"get ../peers":                         "not a delegation id",
			"get del-1":                            "no delegation with this id",
			"list --limit 0":                       "--limit must be",
			"list -c governance.yaml":              "give this command a sidecar's config",
			"usage":                                "is not the governance server",
			"explain x -c governance.yaml":         "the audit log has no delegation",
			"capabilities ecko":                    `did you mean "echo"`,
			"usage --since now -c governance.yaml": "--since must be",
		} {
			out, remarks := m.command(t, "", line).expect(1)
			assert.Empty(t, out)
			assert.Contains(t, remarks, want)
		}
		_, remarks := m.command(t, "", "peers").as(&localclient.Client{URL: a.Client.URL, Token: "wrong"}).expect(1)
		assert.Contains(t, remarks, "does not accept IMDP_TOKEN")
	})

	t.Run("a key makes one delegation", func(t *testing.T) {
		const line = "delegate echo --context - --no-wait --idempotency-key once"
		first, _ := m.command(t, input, line).expect(0)
		second, _ := m.command(t, "input: 1", line).expect(0)
		assert.Equal(t, first, second)
	})

	t.Run("an answer that is lost makes no second delegation", func(t *testing.T) {
		front := faultproxy.New(t, "", a.Client.URL)
		lost := faultproxy.Fault{Kind: faultproxy.ReplaceAnswer, Status: http.StatusBadGateway}
		front.SetPlan(faultproxy.Script("/v1/delegations", lost))
		_, remarks := m.command(t, input, "delegate echo --context - --user twice").
			as(&localclient.Client{URL: front.URL, Token: a.Token}).
			expect(0)
		assert.Contains(t, remarks, "Trying again")
		out, _ := m.command(t, "", "usage -c governance.yaml --by user --user twice --since 2h").expect(0)
		assert.Regexp(t, `\ntwice +1 `, out)
	})

	t.Run("Ctrl-C leaves the work running and says how to cancel it", func(t *testing.T) {
		run := m.command(t, input, "delegate hold --context - --json --config a.yaml")
		await := run.onTerminal()
		progress := agentapi.Progress{Message: "page \u202e3", Fraction: new(0.5)}
		require.NoError(t, m.Detach(m.NextCall()).Progress(t.Context(), progress))
		await(`50% page \u202e3`)
		require.NoError(t, run.Process.Signal(os.Interrupt))
		out, _ := run.expect(130)
		id := string(cliJSON[agentapi.Delegation](t, out).DelegationID)
		assert.Contains(t, await("imdp cancel "+id+" --config a.yaml"), "The delegation goes on")

		m.command(t, "", "get "+id).expect(7)
		out, _ = m.command(t, "", "__complete cancel del").expect(0)
		assert.Contains(t, out, id+"\tRUNNING hold\n")
		out, _ = m.command(t, "", "cancel "+id).expect(0)
		assert.Equal(t, "Cancelled "+id+"\n", out)
		m.command(t, "", "get --wait "+id).expect(4)
	})

	t.Run("a task's token makes children, and explain shows them", func(t *testing.T) {
		id := a.Ask("hold", "1").DelegationID
		task := m.Detach(m.NextCall()).Client
		m.command(t, input, "delegate echo --to c --context -").as(task).expect(0)
		m.command(t, input, "delegate secret --context -").as(task).expect(5)
		finish(t, task)
		a.Await(id)
		for _, config := range []string{"a.yaml", "governance.yaml"} {
			out, _ := m.command(t, "", "explain "+string(id)+" -c "+config).expect(0)
			assert.Regexp(
				t,
				`(?s)^a -> b: hold .*\n├─ b -> c: echo .*\n└─ b -> c: secret  REJECTED`+
					`.*refused by  governance\n.*NO_RULE: no rule of a .*via: \[b\], capabilities: \[secret\]`,
				out,
			)
		}
		out, _ := m.command(t, "", "explain --json "+string(id)).expect(0)
		chains := cliJSON[struct {
			Chains []explain.Hop `json:"chains"`
		}](t, out).Chains
		assert.Equal(t, "governance", chains[0].Children[1].RefusedBy)
	})

	t.Run("lists filter and page", func(t *testing.T) {
		a.AskAndAwait("answer", `{"status": "FAILED"}`)
		newest := a.AskAndAwait("answer", `{"status": "FAILED"}`)
		out, _ := m.command(t, "", "list --json --status failed --capability answer --peer b --limit 1").expect(0)
		page := cliJSON[agentapi.DelegationPage](t, out)
		assert.Equal(t, newest.DelegationID, page.Delegations[0].DelegationID)
		out, _ = m.command(t, "", "list --capability answer --limit 1 --cursor "+page.NextCursor).expect(0)
		assert.Regexp(t, `\ndel-\S+ +\d+s +b +answer +FAILED .* AGENT_ERROR\n$`, out)
		assert.NotContains(t, out, newest.DelegationID)
		out, _ = m.command(t, "", "list --inbound --peer a -c b.yaml").expect(0)
		assert.Regexp(t, string(newest.DelegationID)+` +\d+s +a +answer +FAILED`, out)
	})

	t.Run("completion asks the sidecar", func(t *testing.T) {
		for line, want := range map[string]string{
			"delegate e":              "echo\tSay it x1b31magain\n:",
			"delegate hold --to ":     "b\n:",
			"list -c b.yaml --peer ":  "a\nc\n:",
			"delegate -c gone.yaml e": ":",
		} {
			out, _ := m.command(t, "", "__complete "+line).expect(0)
			assert.True(t, strings.HasPrefix(out, want), "%s: %q", line, out)
		}
	})

	t.Run("a wait outlasts a restart", func(t *testing.T) {
		run := m.command(t, input, "delegate hold --context -")
		await := run.onTerminal()
		task := m.Detach(m.NextCall()).Client
		await("RUNNING")
		a.Kill()
		await("reconnecting")
		_, remarks := m.command(t, input, "delegate echo --context -").expect(8)
		assert.Contains(t, remarks, "nothing is listening")
		a.Start()
		finish(t, task)
		out, _ := run.expect(0)
		assert.Equal(t, "\"done\"\n", out)
	})
}
