package e2e

import (
	"compress/gzip"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

func TestReleasedMigrationsAreUnchanged(t *testing.T) {
	for pattern, checksum := range map[string]string{
		"sidecar/store/*/001_*":     "f32803f444ef80cdf141ea60b51b85a04c0f662ca278cc3fc0af028f1f60b481",
		"governance/ledger/*/001_*": "9a70b1de5079bfea734bc6f0d4926b116f0dd3c45779fdf1a54535aa908d975b",
	} {
		paths, err := filepath.Glob(project.Path("internal/" + pattern))
		require.NoError(t, err)
		require.Len(t, paths, 1)
		script := filetest.Read(t, paths[0])
		assert.Equal(t, checksum, protocol.Raw(script).SHA256(), "%s is released: add a new migration", paths[0])
	}
}

// The stores are described in testdata/released/README.md.
func TestReleasedStoresOpenWhole(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := newReleasedMesh(t, newStore)
		var recorded releasedRecording
		require.NoError(t, json.Unmarshal([]byte(filetest.Read(t, m.dataFile("answers.json"))), &recorded))
		for id := range m.Proxies {
			m.loadStore(m.Node(id), recorded)
			m.Block(id, "")
		}
		m.Start()

		m.checkAnswers(recorded)
		for _, proxy := range m.Proxies {
			proxy.SetPlan(nil)
		}
		m.checkOpenWorkEnds(recorded)
		m.checkGovernance(recorded)
	})
}

// releasedRecording is what was saved beside the stores.
type releasedRecording struct {
	// IDs are the delegations of app a, by the names in the README.
	IDs map[string]protocol.ID
	// TaskToken belongs to the detached task.
	TaskToken string
	// URLs are the parties' public URLs.
	URLs map[string]string
	// Answers holds the answers of the local APIs, by party and path.
	Answers map[string]map[string]any
}

// releasedMesh is the mesh that wrote the stores: a delegates to b, and b to c.
type releasedMesh struct {
	*meshtest.Mesh
	t        *testing.T
	postgres bool
	// calls holds the task of each call to b's agent, by delegation id.
	calls sync.Map
}

const releasedPolicy = `
originators:
  - app_id: a
    models: [small]
    budget: {tokens: 1000000, per: 24h, default_max_tokens: 1000}
    rate: {delegations: 1000, per: 1h}
    may_delegate:
      - {id: direct, to: b, capabilities: [work, single], context_types: [input]}
      - {id: onward, to: c, via: [b], capabilities: [leaf], context_types: [input]}
`

func newReleasedMesh(t *testing.T, newStore func() string) *releasedMesh {
	m := &releasedMesh{t: t}
	// With this retention nothing is deleted, however old the test data becomes.
	const config, day = "retention: 36500d\nlease: 2s\n", "max_execution_seconds: 86400"
	offers := meshtest.Capability("work", day) + meshtest.Capability("single", day, "max_concurrency: 1") +
		meshtest.Capability("forbidden")
	m.Mesh = meshtest.New(t, meshtest.Spec{
		Apps: []meshtest.App{
			{ID: "a", Config: config},
			{ID: "b", Config: config, Capabilities: offers, Agent: meshtest.Agent(m.work)},
			{ID: "c", Config: config, Capabilities: meshtest.Capability("leaf"), Agent: meshtest.Agent(meshtest.Echo)},
		},
		Policy:       releasedPolicy,
		Governance:   config,
		NewStore:     newStore,
		FaultProxies: true,
	})
	m.postgres = strings.HasPrefix(m.Governance.Store, "postgres://")
	return m
}

// work is b's agent. Its input says what it does.
func (m *releasedMesh) work(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
	_, repeated := m.calls.LoadOrStore(task.DelegationID, task)
	assert.False(m.t, repeated, "%s ran twice", task.DelegationID)
	switch string(task.Context) {
	case `{"input":"detached"}`, `{"input":"cancelled"}`:
		return nil
	case `{"input":"running"}`:
		<-ctx.Done()
	case `{"input":"failed"}`:
		return &agentapi.Answer{Error: &protocol.Error{Code: "NO_PAPER", Message: "the tray is empty"}}
	case `{"input":"parent"}`:
		options := localclient.Options{Wait: meshtest.Patience}
		_, err := localclient.ForTask(task, m.Transport).Delegate(ctx, meshtest.Request("leaf", `"child"`), options)
		assert.NoError(m.t, err)
	}
	return meshtest.Echo(ctx, task)
}

// ask delegates from a. The name is the input, the idempotency key and part of the user's id.
func (m *releasedMesh) ask(capability, name string) protocol.ID {
	request := meshtest.Request(capability, `"`+name+`"`)
	request.UserID = "user-of-" + name
	d, err := m.Node("a").Delegate(m.t.Context(), request, localclient.Options{IdempotencyKey: name})
	require.NoError(m.t, err)
	return d.DelegationID
}

func (m *releasedMesh) get(party, path string) (answer any) {
	response, err := m.Node(party).Do(m.t.Context(), http.MethodGet, path, nil, nil)
	require.NoError(m.t, err, "%s %s", party, path)
	defer response.Body.Close()
	require.NoError(m.t, json.NewDecoder(response.Body).Decode(&answer))
	return answer
}

func (m *releasedMesh) dataFile(name string) string {
	if m.postgres {
		return filepath.Join("testdata/released/postgres", name)
	}
	return filepath.Join("testdata/released/sqlite", name)
}

func (m *releasedMesh) storeFile(party string) string {
	if m.postgres {
		return m.dataFile(party + ".sql.gz")
	}
	return m.dataFile(party + ".db.gz")
}

// loadStore copies a released store into place, still in the released format. It changes only what cannot stay as it
// was recorded: open work begins now and is due in an hour, and callbacks go to this test's ports.
func (m *releasedMesh) loadStore(n *meshtest.Node, recorded releasedRecording) {
	t := m.t
	packed, err := gzip.NewReader(strings.NewReader(filetest.Read(t, m.storeFile(n.ID))))
	require.NoError(t, err)
	content, err := io.ReadAll(packed)
	require.NoError(t, err)
	driver, replaced := "sqlite", `CAST(replace(CAST(terms AS TEXT), $1, $2) AS BLOB)`
	if m.postgres {
		driver, replaced = "pgx", `convert_to(replace(convert_from(terms, 'UTF8'), $1, $2), 'UTF8')`
		dbtest.Exec(t, n.Store, string(content))
	} else {
		require.NoError(t, os.WriteFile(n.Store, content, 0o600))
	}

	db, err := sql.Open(driver, n.Store)
	require.NoError(t, err)
	defer db.Close()
	update := func(statement string, args ...any) {
		_, err := db.ExecContext(t.Context(), statement, args...)
		require.NoError(t, err)
	}
	now := time.Now().UnixMilli()
	deadline := now + time.Hour.Milliseconds()
	if n == m.Governance {
		update(`UPDATE delegations SET expires_at = $1 WHERE expires_at > 0`, deadline)
		return
	}
	update(`UPDATE delegations SET created_at = $1, deadline = $2 WHERE ended_at IS NULL`, now, deadline)
	update(`UPDATE tasks SET deadline = $1, wake_at = $1 WHERE ended_at IS NULL`, deadline)
	// A task that has started keeps its time of creation, from which its token is derived.
	update(`UPDATE tasks SET created_at = $1 WHERE state = 'queued'`, now)
	for _, table := range []string{"delegations", "tasks"} {
		// This matters only if the machine's date is earlier than the recording's.
		update(`UPDATE ` + table + ` SET send_at = 1 WHERE send_at IS NOT NULL`)
		for party, url := range recorded.URLs {
			update(`UPDATE `+table+` SET terms = `+replaced, url+"/", m.Node(party).PublicURL+"/")
		}
	}
}

// checkAnswers compares every record with what the release answered, while the parties cannot reach each other.
func (m *releasedMesh) checkAnswers(recorded releasedRecording) {
	for party, answers := range recorded.Answers {
		for path, want := range answers {
			assertKeepsFields(m.t, withoutPublication(want), withoutPublication(m.get(party, path)), party+" "+path)
		}
	}
	assert.Equal(m.t, recorded.IDs["succeeded"], m.ask("work", "succeeded"), "the idempotency key is known")
	assert.Equal(m.t, recorded.IDs["detached"], m.ask("work", "detached"), "the idempotency key is known")
}

// withoutPublication removes from a page of the audit log what changes when governance publishes its first directory.
func withoutPublication(answer any) any {
	page, _ := answer.(map[string]any)
	if entries, ok := page["entries"].([]any); ok {
		delete(page, "head")
		page["entries"] = slices.DeleteFunc(entries, func(entry any) bool {
			return entry.(map[string]any)["event"] == string(audit.EventDirectory)
		})
	}
	return answer
}

// assertKeepsFields asserts that the JSON value got has all that want has. Its objects may have more fields.
func assertKeepsFields(t *testing.T, want, got any, where string) {
	t.Helper()
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for name, value := range want {
			if !changesAtRestart(want, name) {
				assertKeepsFields(t, value, fields[name], where+"."+name)
			}
		}
	case []any:
		items, _ := got.([]any)
		require.Len(t, items, len(want), where)
		for i, item := range want {
			assertKeepsFields(t, item, items[i], fmt.Sprintf("%s[%d]", where, i))
		}
	default:
		assert.Equal(t, want, got, where)
	}
}

// changesAtRestart reports whether a field of a recorded delegation or task may differ once the store is open again.
func changesAtRestart(record map[string]any, field string) bool {
	if record["state"] == "started" && (field == "state" || field == "status" || field == "result_owed") {
		return true // The call to the agent is interrupted.
	}
	open := record["status"] == "PENDING" || record["status"] == "RUNNING"
	return open && (field == "created_at" || field == "deadline" || field == "duration_ms")
}

func (m *releasedMesh) checkOpenWorkEnds(recorded releasedRecording) {
	t, a := m.t, m.Node("a")
	agent := m.Node("b").WithToken(recorded.TaskToken)
	_, err := agent.Result(t.Context(), &agentapi.Answer{Data: protocol.Raw(`{"input":"detached"}`)})
	require.NoError(t, err)

	for name, runsNow := range map[string]bool{
		"detached": false, "result owed": false, "record owed": false,
		"queued": true, "waiting for peer": true, "waiting for governance": true,
	} {
		d := a.Await(recorded.IDs[name])
		require.Equal(t, protocol.StatusSuccess, d.Status, "%s: %v", name, d.Error)
		assert.JSONEq(t, `{"input":"`+name+`"}`, string(d.Result.Data))
		_, ran := m.calls.LoadAndDelete(d.DelegationID)
		assert.Equal(t, runsNow, ran, name)
	}
	interrupted := a.Await(recorded.IDs["running"])
	require.NotNil(t, interrupted.Error)
	assert.Equal(t, protocol.CodeExecutionInterrupted, interrupted.Error.Code)
	m.AwaitIdle(m.Node("a"), m.Node("b"), m.Node("c"))
	for id := range m.calls.Range {
		t.Errorf("%s ran again", id)
	}
}

func (m *releasedMesh) checkGovernance(recorded releasedRecording) {
	t := m.t
	log, err := localclient.Get[audit.Page[audit.Entry]](t.Context(), m.Governance.Client, "/v1/audit?limit=1000")
	require.NoError(t, err)
	records := map[protocol.ID]int{}
	for _, entry := range log.Entries {
		if entry.Event == audit.EventRecord {
			records[entry.DelegationID]++
		}
	}
	for name, id := range recorded.IDs {
		if name != "denied" {
			assert.Equal(t, 1, records[id], "records of %s", name)
		}
	}
	assert.NotContains(t, fmt.Sprint(m.get(protocol.GovernanceID, "/v1/audit?limit=1000")), "user-of-erased")

	meshtest.MustRunCommand(t, "audit", "verify", "--config", m.Governance.Config)
}
