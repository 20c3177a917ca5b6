package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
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

func auditedEnd(t *testing.T, mesh *meshtest.Mesh, id protocol.ID) (record audit.Entry) {
	meshtest.Eventually(t, "the end is recorded", func() bool {
		path := "/v1/audit?event=RECORD&delegation_id=" + url.QueryEscape(string(id))
		page, err := localclient.Get[audit.Page[audit.Entry]](t.Context(), mesh.Governance.Client, path)
		require.NoError(t, err)
		for _, record = range page.Entries {
			if record.DelegationID == id {
				return true
			}
		}
		return false
	})
	return record
}

func TestWhatAnAgentAnswers(t *testing.T) {
	t.Parallel()
	const secret = "078051120"
	parents := make(chan *agentapi.Task, 1)
	mesh := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a", Config: "limits: {max_body: 64KiB}"},
		{ID: "b", Capabilities: meshtest.Capability("relay"), Agent: meshtest.Agent(
			func(_ context.Context, task *agentapi.Task) *agentapi.Answer {
				parents <- task
				return nil
			})},
		{
			ID:           "c",
			Capabilities: meshtest.Capability("work", "max_tokens: 5000"),
			Agent:        http.HandlerFunc(scriptedAgent),
		},
	}})
	a, c := mesh.Node("a"), mesh.Node("c")
	run := func(status int, body string) *agentapi.Delegation {
		return a.Await(a.Ask("work", agentScript(status, body)).DelegationID)
	}

	t.Run("its text goes one hop", func(t *testing.T) {
		root := a.Ask("relay", `{}`).DelegationID
		b := localclient.ForTask(<-parents, mesh.Transport)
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
			assert.NotContains(t, auditedEnd(t, mesh, child.DelegationID).ErrorCode, secret)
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
		assert.NotContains(t, a.Log()+mesh.Node("b").Log()+c.Log()+mesh.Governance.Log(), secret)
	})
	t.Run("its usage is charged", func(t *testing.T) {
		for tokens, charge := range map[string]int64{
			`{"prompt_tokens": 900, "completion_tokens": 100}`: 1000,
			`{"total_tokens": 12.0}`:                           12,
			`{}`:                                               5000,
			`"plenty"`:                                         5000,
		} {
			d := run(200, `{"data": 1, "tokens": `+tokens+`}`)
			assert.Equal(t, protocol.StatusSuccess, d.Status, tokens)
			assert.Equal(t, charge, auditedEnd(t, mesh, d.DelegationID).Tokens, tokens)
		}
		assert.EqualValues(t, 5000, auditedEnd(t, mesh, run(200, `{"status": "REJECTED"}`).DelegationID).Tokens)
	})
	t.Run("null is a result", func(t *testing.T) {
		d := run(200, `{"data": null}`)
		assert.Equal(t, protocol.StatusSuccess, d.Status)
		assert.Contains(t, string(protocol.Marshal(a.Await(d.DelegationID).Result)), `"data":null`)
	})
	t.Run("a result that the sender finds too large ends the delegation", func(t *testing.T) {
		id := a.Ask("relay", `{}`).DelegationID
		large := &agentapi.Answer{Data: protocol.Raw(`"` + strings.Repeat("x", 100<<10) + `"`)}
		large.Tokens = &protocol.Tokens{Total: 7}
		_, err := localclient.ForTask(<-parents, mesh.Transport).Result(t.Context(), large)
		require.NoError(t, err)
		d, err := a.Get(t.Context(), id, 10*time.Second)
		require.NoError(t, err)
		require.Equal(t, protocol.StatusFailed, d.Status)
		assert.Regexp(t, `\ba\b.*413`, d.Error.Message)
		assert.EqualValues(t, 7, d.Tokens.Total)
	})
	t.Run("the delegate's operator reads the cause, and cancels", func(t *testing.T) {
		d := run(500, "Traceback "+secret)
		detail, err := localclient.Get[agentapi.TaskDetail](t.Context(), c.Client, "/v1/tasks/"+string(d.DelegationID))
		require.NoError(t, err)
		assert.Contains(t, detail.Cause, "Traceback "+secret)
		assert.NotContains(t, string(protocol.Marshal(d))+c.Log(), secret)

		id := a.Ask("relay", `{}`).DelegationID
		path := "/v1/tasks/" + string(id) + "/cancel?sender=a"
		_, err = localclient.Post[agentapi.TaskDetail](
			t.Context(),
			localclient.ForTask(<-parents, mesh.Transport),
			path,
			nil,
		)
		assert.ErrorContains(t, err, "FORBIDDEN")
		_, err = localclient.Post[agentapi.TaskDetail](t.Context(), mesh.Node("b").Client, path, nil)
		require.NoError(t, err)
		assert.Equal(t, protocol.CodeCancelled, a.Await(id).Error.Code)
	})
}

func TestARestoredDelegateRunsNothingThatHasEnded(t *testing.T) {
	t.Parallel()
	var open atomic.Bool
	var runs atomic.Int32
	agent := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !open.Load() {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		runs.Add(1)
		_, _ = io.WriteString(w, `{"data": 1}`)
	})
	mesh := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"}, {ID: "b", Capabilities: meshtest.Capability("work"), Agent: agent},
	}})
	a, b := mesh.Node("a"), mesh.Node("b")
	countTasks := func(query string) int {
		page, err := localclient.Get[agentapi.TaskPage](t.Context(), b.Client, "/v1/tasks"+query)
		require.NoError(t, err)
		return len(page.Tasks)
	}
	stop := func() {
		b.Signal(syscall.SIGTERM)
		b.Wait()
	}
	ids := []protocol.ID{a.Ask("work", `1`).DelegationID, a.Ask("work", `2`).DelegationID}
	meshtest.Eventually(t, "both tasks are accepted", func() bool { return countTasks("") == 2 })
	stop()
	backup, err := os.ReadFile(b.Store)
	require.NoError(t, err)

	open.Store(true)
	b.Start()
	for _, id := range ids {
		auditedEnd(t, mesh, a.Await(id).DelegationID)
	}
	stop()
	require.NoError(t, os.WriteFile(b.Store, backup, 0o600))
	b.Start()
	meshtest.Eventually(t, "the restored tasks have ended", func() bool {
		return countTasks("?status=REJECTED")+countTasks("?status=SUCCESS") == 2
	})
	assert.EqualValues(t, 2, runs.Load())
}

func TestTheCallerLearnsThatTheAgentIsDown(t *testing.T) {
	t.Parallel()
	nobody := "http://" + ports.Address(ports.Reserve(t, 1))
	mesh := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"},
		{
			ID: "b",
			Capabilities: strings.Replace(
				meshtest.Capability("work", "max_execution_seconds: 2"),
				"{{agent}}",
				nobody,
				1,
			),
		},
	}})
	a := mesh.Node("a")
	d := a.Await(a.Ask("work", `1`).DelegationID)
	require.Equal(t, protocol.StatusTimeout, d.Status)
	assert.Contains(t, d.Error.Message, "the agent of b is down (connection refused)")
}
