package e2e

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// scriptedAgent answers as the task's input says. It writes the answer as text, so a test can send any bytes.
func scriptedAgent(w http.ResponseWriter, r *http.Request) {
	var task agentapi.Task
	var given struct {
		Input struct {
			Status   int    `json:"status"`
			Body     string `json:"body"`
			Progress string `json:"progress"`
		} `json:"input"`
	}
	body, _ := io.ReadAll(r.Body)
	if protocol.Unmarshal(body, &task) != nil || protocol.Unmarshal(task.Context, &given) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	if given.Input.Progress != "" {
		progress := agentapi.Progress{Message: given.Input.Progress}
		_ = localclient.ForTask(&task, http.DefaultTransport).Progress(r.Context(), progress)
	}
	w.WriteHeader(given.Input.Status)
	_, _ = io.WriteString(w, given.Input.Body)
}

func agentScript(status int, body string) string {
	return fmt.Sprintf(`{"status": %d, "body": %q}`, status, body)
}

func TestWhatAnAgentAnswers(t *testing.T) {
	t.Parallel()
	const secret = "078051120"
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a", Config: "limits: {max_body: 64KiB}"},
		meshtest.Offering("b", "relay"),
		{
			ID:           "c",
			Capabilities: meshtest.Capability("work", "max_tokens: 5000"),
			Agent:        http.HandlerFunc(scriptedAgent),
		},
	}})
	a, c := m.Node("a"), m.Node("c")
	run := func(status int, body string) *agentapi.Delegation {
		return a.AskAndAwait("work", agentScript(status, body))
	}

	t.Run("its text goes one hop", func(t *testing.T) {
		root := a.Ask("relay", `{}`).DelegationID
		b := m.Detach(m.NextCall()).Client
		for _, failure := range []string{
			`{"code": "KeyError: ` + secret + `"}`,
			`{"code": "SSN_` + secret + `"}`,
			`{"code": "OVERLOADED", "message": "` + secret + `"}`,
			`{"code": "GOVERNANCE_DENIED", "reason_code": "R` + secret + `"}`,
		} {
			request := meshtest.Request("work", agentScript(200, `{"status": "REJECTED", "error": `+failure+`}`))
			child, err := b.Delegate(t.Context(), request, localclient.Options{Wait: meshtest.Patience})
			require.NoError(t, err)
			assert.Contains(t, string(protocol.Marshal(child.Error)), secret, "the sender reads it")
			assert.NotContains(t, m.AwaitRecord(child.DelegationID).ErrorCode, secret)
		}
		request := meshtest.Request("work", `{"status": 202, "progress": "`+secret+`"}`)
		child, err := b.Delegate(t.Context(), request, localclient.Options{})
		require.NoError(t, err)
		meshtest.Eventually(t, "the sender has the progress", func() bool {
			child, err = b.Get(t.Context(), child.DelegationID, 0)
			return err == nil && child.Progress != nil
		})
		_, err = b.Result(t.Context(), &agentapi.Answer{Data: protocol.Raw("1")})
		require.NoError(t, err)

		seen := a.Await(root)
		assert.Len(t, seen.SubDelegations, 5)
		assert.NotContains(t, string(protocol.Marshal(seen)), secret)
		assert.NotContains(t, a.Log()+m.Node("b").Log()+c.Log()+m.Governance.Log(), secret)
	})
	m.Run(t, "its usage is charged", func(t *testing.T, m *meshtest.Mesh) {
		charged := func(d *agentapi.Delegation) int64 {
			record := m.AwaitRecord(d.DelegationID)
			if record.Settlement != audit.Released {
				return record.Tokens
			}
			// The RECORD has overtaken the VERIFY of work under a grant, so that VERIFY charges the reservation.
			m.AwaitVerify(d.DelegationID)
			return m.AuditEntries(d.DelegationID, audit.EventVerify)[0].Tokens
		}
		for tokens, charge := range map[string]int64{
			`{"prompt_tokens": 900, "completion_tokens": 100}`: 1000,
			`{"total_tokens": 12.0}`:                           12,
			`{}`:                                               5000,
			`"plenty"`:                                         5000,
		} {
			d := run(200, `{"data": 1, "tokens": `+tokens+`}`)
			assert.Equal(t, protocol.StatusSuccess, d.Status, tokens)
			assert.Equal(t, charge, charged(d), tokens)
		}
		assert.EqualValues(t, 5000, charged(run(200, `{"status": "REJECTED"}`)))
	})
	t.Run("null is a result", func(t *testing.T) {
		d := run(200, `{"data": null}`)
		assert.Equal(t, protocol.StatusSuccess, d.Status)
		assert.Contains(t, string(protocol.Marshal(a.Await(d.DelegationID).Result)), `"data":null`)
	})
	t.Run("a result that the sender finds too large ends the delegation", func(t *testing.T) {
		id := a.Ask("relay", `{}`).DelegationID
		large := &agentapi.Answer{Data: protocol.Raw(textOfSize(100 << 10))}
		large.Tokens = &protocol.Tokens{Total: 7}
		_, err := m.Detach(m.NextCall()).Result(t.Context(), large)
		require.NoError(t, err)
		d := a.Await(id)
		require.Equal(t, protocol.StatusFailed, d.Status)
		assert.Regexp(t, `\ba\b.*413`, d.Error.Message)
		assert.EqualValues(t, 7, d.Tokens.Total)
	})
	t.Run("the delegate's operator reads the cause, and cancels", func(t *testing.T) {
		d := run(500, "Traceback "+secret)
		detail := meshtest.Read[agentapi.TaskDetail](m, c.Client, "/v1/tasks/"+string(d.DelegationID))
		assert.Contains(t, detail.Cause, "Traceback "+secret)
		assert.NotContains(t, string(protocol.Marshal(d))+c.Log(), secret)

		id := a.Ask("relay", `{}`).DelegationID
		path := "/v1/tasks/" + string(id) + "/cancel?sender=a"
		_, err := localclient.Post[agentapi.TaskDetail](t.Context(), m.Detach(m.NextCall()).Client, path, nil)
		assert.ErrorContains(t, err, "FORBIDDEN")
		_, err = localclient.Post[agentapi.TaskDetail](t.Context(), m.Node("b").Client, path, nil)
		require.NoError(t, err)
		assert.Equal(t, protocol.CodeCancelled, a.Await(id).Error.Code)
	})
}
