package e2e

import (
	"context"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
)

// teller asks where a payment goes. It gives the answer as the result of each later turn.
func teller(_ context.Context, task *agentapi.Task) *agentapi.Answer {
	const schema = `{"type":"object","required":["account","note"],"properties":{
		"note":{"type":"string"},"account":{"type":"integer","minimum":10,"title":"Account\u001b[2J"}}}`
	switch {
	case task.Answer() != nil:
		return &agentapi.Answer{Data: task.Answer(), State: task.Answer()}
	case task.Continues != "":
		return &agentapi.Answer{Data: task.State}
	}
	return agentapi.Ask(protocol.Question{Message: "Where to?\x1b]0;title\a", Schema: protocol.Raw(schema)}, nil)
}

func TestConversationsOnTheCommandLine(t *testing.T) {
	t.Parallel()
	const policy = `
deny: [{id: not-13, when: 'facts.?answer.?account.orValue(0) == 13'}]` + meshtest.AllowAll
	m := &cliMesh{meshtest.Start(t, meshtest.Spec{Policy: strings.Replace(policy, `context_types: ["*"]`,
		`context_types: ["*", imdp.answer]`, 1), Apps: []meshtest.App{
		{ID: "a"},
		{ID: "b", Agent: meshtest.Agent(teller), Capabilities: meshtest.Capability("pay", "facts: {input: /input}")},
		meshtest.Offering("c", "hold"),
	}})}
	filetest.Write(t, m.Dir, "input.json", `{"input": 1}`)
	const (
		pay    = "delegate pay --context input.json"
		answer = `{"note":"rent","account":9007199254740993}`
	)
	idIn := func(text string) string { return regexp.MustCompile(`del-\S+`).FindString(text) }
	compact := func(text string) string { return strings.Join(strings.Fields(text), "") }

	t.Run("a person answers at a terminal", func(t *testing.T) {
		run := m.command(t, "", pay)
		keyboard, await := run.atKeyboard()
		for _, step := range [][2]string{
			{"> note (text): ", "rent"},
			{`> Account\x1b[2J (whole number): `, "ten"},
			{"type a whole number", "9"},
			{"refused ", "13"},
			{"The question is still open.", "rent\n9007199254740993"},
		} {
			await(step[0])
			_, err := io.WriteString(keyboard, step[1]+"\n")
			require.NoError(t, err)
		}
		screen := await("SUCCESS")
		out, _ := run.expect(0)
		assert.Equal(t, answer, compact(out))
		assert.Contains(t, screen, `Where to?\x1b]0;title\a`)
		assert.Contains(t, screen, "DENY_RULE")
		assert.Equal(t, 2, strings.Count(screen, "> note"), "a refusal by field asks only for that field")
	})

	t.Run("a person may leave the question for later", func(t *testing.T) {
		for key, code := range map[string]int{"Ctrl-D": 9, "Ctrl-C": 130} {
			run := m.command(t, "", pay)
			keyboard, await := run.atKeyboard()
			id := idIn(await("> note"))
			if key == "Ctrl-C" {
				require.NoError(t, run.Process.Signal(os.Interrupt))
			} else {
				_, _ = io.WriteString(keyboard, "\x04")
			}
			await("imdp answer " + id)
			run.expect(code)

			run = m.command(t, "", "answer "+id)
			keyboard, await = run.atKeyboard()
			await("Where to?")
			_, _ = io.WriteString(keyboard, "rent\n9007199254740993\n")
			out, _ := run.expect(0)
			assert.Equal(t, answer, compact(out))
		}
	})

	t.Run("a script answers, follows up, and reads the thread", func(t *testing.T) {
		out, remarks := m.command(t, "", pay+" --user u-1").expect(9)
		first := idIn(remarks)
		assert.Empty(t, out)
		assert.Contains(t, remarks, "{note: string, account: integer}")
		assert.Contains(t, remarks, "imdp answer "+first+" --user u-1\n")
		assert.NotContains(t, remarks, "FAILED")
		out, _ = m.command(t, "", "list --limit 1").expect(0)
		assert.Regexp(t, `INPUT_REQUIRED .* open: Where to\?\\x1b`, out)

		_, remarks = m.command(t, answer, "answer "+first).expect(1)
		assert.Contains(t, remarks, "same user")
		_, remarks = m.command(t, `{"account": 1}`, "answer --user u-1 "+first).expect(1)
		assert.Regexp(t, `(?s)account.*note|note.*account`, remarks)
		out, remarks = m.command(t, answer, "answer --user u-1 "+first).expect(0)
		assert.Equal(t, answer, compact(out))
		second := idIn(remarks)
		_, remarks = m.command(t, answer, "answer --user u-1 "+first).expect(1)
		assert.Contains(t, remarks, "answered by "+second)

		out, remarks = m.command(t, "", pay+" --user u-1 --continues "+second).expect(0)
		assert.Equal(t, answer, compact(out))
		third := idIn(remarks)
		for _, id := range []string{first, second, third} {
			m.AwaitRecord(protocol.ID(id))
		}
		for _, config := range []string{"a.yaml", "governance.yaml"} {
			out, _ = m.command(t, "", "explain "+second+" --config "+config).expect(0)
			assert.Regexp(
				t,
				`(?s)^A conversation of 3 turns.*1\. a -> b: pay  INPUT_REQUIRED.*2\* a -> b: pay  SUCCESS`+
					`.*3\. .*continues +`+second,
				out,
			)
			assert.NotContains(t, out, "to fix")
		}
	})

	t.Run("a question can be cancelled", func(t *testing.T) {
		out, _ := m.command(t, "", pay+" --json").expect(9)
		id := string(cliJSON[agentapi.Delegation](t, out).DelegationID)
		out, _ = m.command(t, "", "cancel "+id).expect(0)
		assert.Contains(t, out, "Cancelled the question")
		_, remarks := m.command(t, "", "answer --text late "+id).expect(1)
		assert.Contains(t, remarks, "was cancelled")
	})

	t.Run("output shows at a terminal, and nowhere else", func(t *testing.T) {
		write := func() *meshtest.Call {
			call := m.NextCall()
			require.NoError(t, call.Output(t.Context(), "first\nsec\x1b[2Jond"))
			return call
		}
		run := m.command(t, "", "delegate hold --context input.json")
		await := run.onTerminal()
		call := write()
		await("│ first\r\n│ sec\\x1b[2Jond")
		call.Reply(`{"data": 1}`)
		out, _ := run.expect(0)
		assert.Equal(t, "1\n", out)

		run = m.command(t, "", "delegate hold --context input.json")
		require.NoError(t, run.Start())
		write().Reply(`{"data": 1}`)
		out, remarks := run.expect(0)
		assert.Equal(t, "1\n", out)
		assert.NotContains(t, remarks, "first")
	})
}
