package e2e

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/modeltest"
	"imdp/internal/test/kit/project"
	"imdp/internal/test/kit/testpeer"
)

const scrapeToken = "metrics-token-for-tests-only-0123456789"

// startMeshWithEveryMetric starts a mesh, and causes an event for each documented metric.
func startMeshWithEveryMetric(t *testing.T) *meshtest.Mesh {
	p := testpeer.New(t, "p", "work")
	gateways := modeltest.Start(t, nil).Gateways("{small: provider-model-a}", "env:PROVIDER_KEY")
	m := meshtest.Start(t, meshtest.Spec{
		Env: []string{
			"IMDP_LOG_LEVEL=debug",
			"IMDP_LOCAL_METRICS_TOKEN=" + scrapeToken,
			"PROVIDER_KEY=" + modeltest.Key,
		},
		Approver: true,
		Policy: meshtest.AllowAll + "      - {to: b, capabilities: [echo_paid], context_types: [input], approval: {by: [finance]}}\n" +
			"budgets: [{id: all, each: originator, tokens: 1000000000, per: 1h, default_max_tokens: 100000}]\n",
		Apps: []meshtest.App{{ID: "a"}, p.App(), {ID: "b", Config: gateways, Capabilities: meshtest.Capability("echo") +
			meshtest.Capability("echo_paid") +
			meshtest.Capability("echo_tier", "consent_tier: 10") +
			meshtest.Capability("work", "max_concurrency: 1", "max_queue: 1", "idempotent: true")}},
	})
	a := m.Client("a")
	m.AwaitRecord(m.RequireSucceeds(a, meshtest.RequestTo("b", "echo")).DelegationID)
	// This is checked now, because the model call below counts as reported too if its RECORD overtakes its METER.
	m.Governance.AwaitMetric(`imdp_tokens_total{kind="reported",originator="a"} 7` + "\n")
	m.RequireRejected(a, meshtest.RequestTo("b", "echo_tier"), protocol.CodeGovernanceDenied)
	unwanted := m.BeginAndAwaitApproval(a, meshtest.RequestTo("b", "echo_paid")).DelegationID
	m.AssertStatus(http.StatusOK, a, "POST /v1/delegations/"+string(unwanted)+"/cancel", "")
	m.AwaitRecord(unwanted)

	p.Always(testpeer.Result, testpeer.Reply{Status: http.StatusNotFound})
	requireServed(t, m, p, p.NewDelegate("b", "echo", `{"input":{}}`))
	forged := p.Message(m.Node("b"), testpeer.Delegate, p.NewDelegate("b", "echo", `{"input":{}}`))
	forged.Key = meshtest.Key("p", "a")
	require.Equal(t, http.StatusUnauthorized, p.Send(forged).Status)

	p.Always(testpeer.Delegate, testpeer.Reply{Status: http.StatusServiceUnavailable})
	delegateToPeer(m, "a", p)

	stopped := m.Hold(a, meshtest.RequestTo("b", "work"))
	m.AssertStatus(http.StatusOK, stopped.Client, "POST /openai/v1/embeddings", `{"model":"small","input":"a"}`)
	cancelAtGovernance(m, stopped.DelegationID)
	m.AwaitAbort(stopped)

	broken := m.Hold(a, meshtest.RequestTo("b", "work"))
	broken.Disconnect()
	m.AwaitCall(broken.DelegationID, 2)
	m.Node("b").AwaitTask(m.Begin(a, meshtest.RequestTo("b", "work")).DelegationID, agentapi.TaskQueued)
	m.AwaitRecord(m.RequireRejected(a, meshtest.RequestTo("b", "work"), protocol.CodeOverloaded).DelegationID)
	m.Node("a").AwaitMetric(`imdp_retries_total{kind="DELEGATE"}`)
	m.Node("b").AwaitMetric(`imdp_abandoned_total{kind="DELEGATE_RESULT"} 1`)
	return m
}

func TestRunningDaemonsReportWhatHappened(t *testing.T) {
	t.Parallel()
	m := startMeshWithEveryMetric(t)
	a, b := m.Node("a"), m.Node("b")
	nodes := []*meshtest.Node{a, b, m.Governance}

	// An event is counted after its commit, so these wait. A metric may not be served before its first event.
	m.Run(t, "the figures are right", func(t *testing.T, m *meshtest.Mesh) {
		for node, lines := range map[*meshtest.Node][]string{
			a: {
				`imdp_delegations_total{capability="echo",code="",delegate="b",status="SUCCESS"} 1`,
				`imdp_delegations_total{capability="work",code="OVERLOADED",delegate="b",status="REJECTED"} 1`,
				`imdp_delegation_duration_seconds_count{capability="echo",delegate="b"} 1`,
			},
			b: {
				`imdp_model_calls_total{code="",cost="reported",model="small"} 1`,
				`imdp_tasks_queued{capability="work"} 1`,
				`imdp_tasks_running{capability="work"} 1`,
				`imdp_shed_total{limit="max_queue"} 1`,
				`imdp_auth_failures_total{cause="wrong_signature",listener="peer"} 1`, `imdp_store_healthy 1`,
			},
			m.Governance: {
				`imdp_denials_total{kind="REQUEST",originator="a",reason="CONSENT_TIER"} 1`,
				`imdp_stopped_total{originator="a"} 1`, `imdp_suspensions 0`,
				`imdp_approvals_total{originator="a",outcome="WITHDRAWN"} 1`,
			},
		} {
			for _, line := range lines {
				node.AwaitMetric(line + "\n")
			}
		}
	})
	m.Run(t, "every documented metric is served, and no other", func(t *testing.T, m *meshtest.Mesh) {
		doc, err := os.ReadFile(project.Path("docs/reference/observability.md"))
		require.NoError(t, err)
		names := func(pattern, text string) (found []string) {
			for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
				found = append(found, match[1])
			}
			return slices.Compact(slices.Sorted(slices.Values(found)))
		}
		assert.Equal(t, names("(?m)^\\| `(imdp_\\w+)`", string(doc)),
			names(`# TYPE (imdp_\w+)`, a.Scrape()+b.Scrape()+m.Governance.Scrape()))
	})
	m.Run(t, "every log line about a delegation names it", func(t *testing.T, _ *meshtest.Mesh) {
		for _, node := range nodes {
			_, log, _ := strings.Cut(node.Log(), `"ready"}`+"\n")
			require.NotEmpty(t, log)
			for line := range strings.Lines(log) {
				// A line with a lane is about all the messages to one party, and not about one delegation.
				if entry := testpeer.Parse([]byte(line)); entry.Text("lane") == "" {
					assert.Contains(t, entry.ID(), "del-", line)
				}
			}
		}
	})
	m.Run(t, "metrics need a token, which reads nothing else", func(t *testing.T, m *meshtest.Mesh) {
		for _, node := range nodes {
			m.AssertStatus(http.StatusOK, node.WithToken(scrapeToken), "GET /metrics", "")
			m.AssertStatus(http.StatusUnauthorized, node.WithToken(""), "GET /metrics", "")
			m.AssertStatus(http.StatusNotFound, m.ClientAt(node.URL, scrapeToken), "GET /metrics", "")
		}
		m.AssertStatus(http.StatusUnauthorized, a.WithToken(scrapeToken), "GET /v1/delegations", "")
		m.AssertStatus(http.StatusUnauthorized, m.Governance.WithToken(scrapeToken), "GET /v1/audit", "")
	})
}
