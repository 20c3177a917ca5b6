//go:build record && integration

package e2e

import (
	"bytes"
	"compress/gzip"
	"database/sql"
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/faultproxy"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
)

// TestRecordReleasedStores writes testdata/released. See the README there.
func TestRecordReleasedStores(t *testing.T) {
	require.NotEmpty(t, os.Getenv("MESHTEST_BINARY"), "name the released binary")
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := newReleasedMesh(t, newStore)
		m.Start()
		recorded := &releasedRecording{
			IDs: map[string]protocol.ID{}, URLs: map[string]string{}, Answers: map[string]map[string]any{},
		}
		m.makeEndedWork(recorded)
		m.makeOpenWork(recorded)
		m.recordAnswers(recorded)

		for party := range m.Proxies {
			m.Node(party).Kill()
		}
		require.NoError(t, os.MkdirAll(m.dataFile(""), 0o700))
		for party := range m.Proxies {
			recorded.URLs[party] = m.Node(party).PublicURL
			m.saveStore(m.Node(party))
		}
		answers, err := json.MarshalIndent(recorded, "", " ")
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(m.dataFile("answers.json"), append(answers, '\n'), 0o600))
	})
}

func (m *releasedMesh) makeEndedWork(recorded *releasedRecording) {
	a := m.Node("a")
	for _, name := range []string{"succeeded", "failed", "parent", "erased"} {
		recorded.IDs[name] = a.Await(m.ask("work", name)).DelegationID
	}
	recorded.IDs["denied"] = a.Await(m.ask("forbidden", "denied")).DelegationID
	recorded.IDs["cancelled"] = m.awaitTaskState(m.ask("work", "cancelled"), agentapi.TaskDetached)
	_, err := a.Cancel(m.t.Context(), recorded.IDs["cancelled"])
	require.NoError(m.t, err)
	m.AwaitIdle(m.Node("a"), m.Node("b"), m.Node("c"))

	user := map[string]string{"user_id": "user-of-erased"}
	_, err = localclient.Post[struct{}](m.t.Context(), m.Governance.Client, "/v1/audit/erase-user", user)
	require.NoError(m.t, err)
}

func (m *releasedMesh) makeOpenWork(recorded *releasedRecording) {
	a, ids := m.Node("a"), recorded.IDs
	ids["detached"] = m.awaitTaskState(m.ask("work", "detached"), agentapi.TaskDetached)
	call, _ := m.calls.Load(ids["detached"])
	task := call.(*agentapi.Task)
	recorded.TaskToken = task.Sidecar.Token
	progress := agentapi.Progress{Message: "halfway"}
	require.NoError(m.t, localclient.ForTask(task, m.Transport).Progress(m.t.Context(), progress))
	m.awaitDelegation(ids["detached"], func(d *agentapi.Delegation) bool { return d.Progress != nil })

	ids["running"] = m.awaitTaskState(m.ask("single", "running"), agentapi.TaskStarted)
	ids["queued"] = m.awaitTaskState(m.ask("single", "queued"), agentapi.TaskQueued)

	m.Block(protocol.GovernanceID, protocol.PathRecord)
	ids["record owed"] = a.Await(m.ask("work", "record owed")).DelegationID
	meshtest.Eventually(m.t, "b owes no result", func() bool {
		return !slices.ContainsFunc(m.Node("b").Tasks(), func(s agentapi.TaskSummary) bool { return s.ResultOwed })
	})

	m.Block("a", "")
	ids["result owed"] = m.awaitTaskState(m.ask("work", "result owed"), agentapi.TaskEnded)

	m.Block("b", protocol.PathDelegate)
	ids["waiting for peer"] = m.ask("work", "waiting for peer")
	m.awaitDelegation(ids["waiting for peer"], func(d *agentapi.Delegation) bool {
		return d.WaitingFor == agentapi.WaitingForPeer && m.Proxies["b"].Faults()[faultproxy.Refuse] > 1
	})

	m.Block(protocol.GovernanceID, "")
	ids["waiting for governance"] = m.ask("work", "waiting for governance")
}

func (m *releasedMesh) awaitTaskState(id protocol.ID, state agentapi.TaskState) protocol.ID {
	m.awaitDelegation(id, func(d *agentapi.Delegation) bool {
		return d.Status == protocol.StatusRunning && m.Node("b").Tasks()[0].State == state
	})
	return id
}

func (m *releasedMesh) awaitDelegation(id protocol.ID, holds func(*agentapi.Delegation) bool) {
	meshtest.Eventually(m.t, string(id)+" has moved on", func() bool {
		d, err := m.Node("a").Get(m.t.Context(), id, 0)
		require.NoError(m.t, err)
		return holds(d)
	})
}

func (m *releasedMesh) recordAnswers(recorded *releasedRecording) {
	record := func(party, path string) {
		if recorded.Answers[party] == nil {
			recorded.Answers[party] = map[string]any{}
		}
		recorded.Answers[party][path] = m.get(party, path)
	}
	for _, app := range []string{"a", "b", "c"} {
		record(app, "/v1/tasks")
		record(app, "/v1/delegations")
		page, err := localclient.Get[agentapi.DelegationPage](m.t.Context(), m.Node(app).Client, "/v1/delegations")
		require.NoError(m.t, err)
		for _, d := range page.Delegations {
			record(app, "/v1/delegations/"+string(d.DelegationID))
		}
	}
	record(protocol.GovernanceID, "/v1/audit?limit=1000")
	record(protocol.GovernanceID, "/v1/audit?user_id=user-of-parent")
	record(protocol.GovernanceID, "/v1/audit?user_id=user-of-erased")
	for _, by := range []string{"originator", "delegate", "capability", "user"} {
		record(protocol.GovernanceID, "/v1/usage?since=2020-01-01&until=2200-01-01&by="+by)
	}
}

func (m *releasedMesh) saveStore(n *meshtest.Node) {
	t := m.t
	var content []byte
	if m.postgres {
		dump, err := exec.Command("pg_dump", "--inserts", "--no-owner", n.Store).Output()
		require.NoError(t, err)
		// Lines that begin with a backslash are for psql, which the test does not use.
		content = regexp.MustCompile(`(?m)^\\.*$`).ReplaceAll(dump, nil)
	} else {
		db, err := sql.Open("sqlite", n.Store)
		require.NoError(t, err)
		_, err = db.Exec(`PRAGMA wal_checkpoint(TRUNCATE)`)
		require.NoError(t, err)
		require.NoError(t, db.Close())
		content = []byte(filetest.Read(t, n.Store))
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(content)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	require.NoError(t, os.WriteFile(m.storeFile(n.ID), packed.Bytes(), 0o600))
}
