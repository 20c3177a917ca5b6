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
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/otlptest"
	"imdp/internal/test/kit/project"
	"imdp/internal/test/kit/testpeer"
)

const (
	callerTrace       = "0af7651916cd43dd8448eb211c80319c"
	callerSpan        = "b7ad6b7169203331"
	callerTraceparent = "00-" + callerTrace + "-" + callerSpan + "-01"
)

// tracedChain opens a -> b -> c under the caller's traceparent. The agent of b passes no header on.
func (s *stage) tracedChain() (parent, child *stageCall) {
	d, err := s.app("a").
		Delegate(s.t.Context(), s.job("b", "work"), localclient.Options{Traceparent: callerTraceparent})
	require.NoError(s.t, err)
	parent = s.call(d.DelegationID, 1)
	return parent, s.hand(parent.Client, s.job("c", "work"))
}

func TestTraceparentReachesAgentsWithNoExporter(t *testing.T) {
	t.Parallel()
	s := startStage(t, meshtest.Spec{Apps: []meshtest.App{stageApp("a"), stageApp("b", "work"), stageApp("c", "work")}})
	parent, child := s.tracedChain()
	assert.Equal(t, callerTraceparent, parent.header.Get("Traceparent"))
	assert.Equal(t, callerTraceparent, child.header.Get("Traceparent"))
}

func TestOneTraceSpansAChainAndARestart(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		collector := otlptest.Start(t)
		s := startStage(
			t,
			meshtest.Spec{
				NewStore: newStore,
				Env:      collector.Env(),
				Apps:     []meshtest.App{stageApp("a"), stageApp("b", "work"), stageApp("c", "work")},
			},
		)
		parent, child := s.tracedChain()
		parent.detach()
		s.awaitTask("b", parent.DelegationID, agentapi.TaskDetached)
		for _, app := range []string{"a", "b"} {
			s.Node(app).Kill()
			s.Node(app).Start()
		}
		s.finish(parent.Client, child, `{"data":{}}`)
		s.answers(http.StatusOK, parent.Client, http.MethodPost, "/v1/task/result", `{"data":{}}`)
		s.recorded(parent.DelegationID)
		s.recorded(child.DelegationID)

		// A message that a restart repeats has a span for each try, so the trace is compared as a set of links.
		want := []string{
			"caller > a delegation",
			"a delegation > governance request",
			"a delegation > governance record",
			"a delegation > b task",
			"b task > governance verify",
			"b task > b delegation",
			"b delegation > governance request",
			"b delegation > governance record",
			"b delegation > c task",
			"c task > governance verify",
		}
		var names map[string]string
		var links []string
		for n := len(want); len(links) < len(want) || slices.ContainsFunc(links, func(l string) bool { return l[0] == ' ' }); n++ {
			spans := collector.Wait(t, n)
			names, links = map[string]string{callerSpan: "caller"}, nil
			for _, span := range spans {
				require.Equal(t, callerTrace, span.TraceID, "%+v", span)
				require.Contains(t, span.Attributes["imdp.delegation_id"], string(parent.DelegationID))
				names[span.SpanID] = span.Service + " " + strings.TrimPrefix(span.Name, "governance ")
			}
			for _, span := range spans {
				links = append(links, names[span.ParentID]+" > "+names[span.SpanID])
			}
			links = slices.Compact(slices.Sorted(slices.Values(links)))
		}
		assert.ElementsMatch(t, want, links)
		for name, call := range map[string]*stageCall{"b task": parent, "c task": child} {
			parts := strings.Split(call.header.Get("Traceparent"), "-")
			require.Len(t, parts, 4)
			assert.Equal(
				t,
				[]string{callerTrace, name},
				[]string{parts[1], names[parts[2]]},
				"the parent of the agent's own spans",
			)
		}
	})
}

const scrapeToken = "metrics-token-for-tests-only-0123456789"

// eventfulStage has had something happen for each documented metric.
func eventfulStage(t *testing.T) *stage {
	p := testpeer.New(t, "p", "work")
	s := startStage(t, meshtest.Spec{
		Env: []string{"IMDP_LOG_LEVEL=debug", "IMDP_LOCAL_METRICS_TOKEN=" + scrapeToken},
		Apps: []meshtest.App{stageApp("a"), p.App(), {ID: "b", Capabilities: meshtest.Capability("echo") +
			meshtest.Capability("echo_tier", "consent_tier: 10") +
			meshtest.Capability("work", "max_concurrency: 1", "max_queue: 1", "idempotent: true")}},
	})
	a := s.app("a")
	s.recorded(s.succeeds(a, s.job("b", "echo")).DelegationID)
	s.refused(a, s.job("b", "echo_tier"), protocol.CodeGovernanceDenied)

	p.Always(testpeer.Result, testpeer.Reply{Status: http.StatusNotFound})
	s.served(p, p.NewDelegate("b", "echo", `{"input":{}}`))
	forged := p.Message(s.Node("b"), testpeer.Delegate, p.NewDelegate("b", "echo", `{"input":{}}`))
	forged.Key = meshtest.Key("p", "a")
	require.Equal(t, http.StatusUnauthorized, p.Send(forged).Status)

	p.Always(testpeer.Delegate, testpeer.Reply{Status: http.StatusServiceUnavailable})
	s.handToPeer("a", p)

	broken := s.hand(a, s.job("b", "work"))
	broken.breakOff()
	s.call(broken.DelegationID, 2)
	s.awaitTask("b", s.begin(a, s.job("b", "work")).DelegationID, agentapi.TaskQueued)
	s.recorded(s.refused(a, s.job("b", "work"), protocol.CodeOverloaded).DelegationID)
	meshtest.Eventually(t, "a retry and a loss are counted", func() bool {
		return strings.Contains(s.scrape(s.Node("a")), `imdp_retries_total{kind="DELEGATE"}`) &&
			strings.Contains(s.scrape(s.Node("b")), `imdp_abandoned_total{kind="DELEGATE_RESULT"} 1`)
	})
	return s
}

func (s *stage) scrape(node *meshtest.Node) string {
	s.t.Helper()
	return s.answers(
		http.StatusOK,
		&localclient.Client{URL: node.Client.URL, Token: scrapeToken},
		http.MethodGet,
		"/metrics",
		"",
	)
}

func TestRunningDaemonsReportWhatHappened(t *testing.T) {
	t.Parallel()
	s := eventfulStage(t)
	a, b := s.Node("a"), s.Node("b")
	nodes := []*meshtest.Node{a, b, s.Governance}

	s.run("every documented metric is served, and no other", func(t *testing.T, s *stage) {
		doc, err := os.ReadFile(project.Path("docs/reference/observability.md"))
		require.NoError(t, err)
		names := func(pattern, text string) (found []string) {
			for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
				found = append(found, match[1])
			}
			return slices.Compact(slices.Sorted(slices.Values(found)))
		}
		assert.Equal(
			t,
			names("(?m)^\\| `(imdp_\\w+)`", string(doc)),
			names(`# TYPE (imdp_\w+)`, s.scrape(a)+s.scrape(b)+s.scrape(s.Governance)),
		)
	})
	s.run("the figures are right", func(t *testing.T, s *stage) {
		for node, lines := range map[*meshtest.Node][]string{
			a: {
				`imdp_delegations_total{capability="echo",code="",delegate="b",status="SUCCESS"} 1`,
				`imdp_delegations_total{capability="work",code="OVERLOADED",delegate="b",status="REJECTED"} 1`,
				`imdp_delegation_duration_seconds_count{capability="echo",delegate="b"} 1`,
			},
			b: {
				`imdp_tasks_queued{capability="work"} 1`, `imdp_tasks_running{capability="work"} 1`, `imdp_shed_total{limit="max_queue"} 1`,
				`imdp_auth_failures_total{cause="wrong_signature",listener="peer"} 1`, `imdp_store_healthy 1`,
			},
			s.Governance: {`imdp_denials_total{kind="REQUEST",originator="a",reason="CONSENT_TIER"} 1`, `imdp_tokens_total{kind="reported",originator="a"} 7`},
		} {
			page := s.scrape(node)
			for _, line := range lines {
				assert.Contains(t, page, line+"\n")
			}
		}
	})
	s.run("metrics need a token, which reads nothing else", func(_ *testing.T, s *stage) {
		for _, node := range nodes {
			s.answers(
				http.StatusUnauthorized,
				&localclient.Client{URL: node.Client.URL},
				http.MethodGet,
				"/metrics",
				"",
			)
			s.answers(
				http.StatusNotFound,
				&localclient.Client{URL: node.URL, Token: scrapeToken},
				http.MethodGet,
				"/metrics",
				"",
			)
		}
		s.answers(
			http.StatusUnauthorized,
			&localclient.Client{URL: a.Client.URL, Token: scrapeToken},
			http.MethodGet,
			"/v1/delegations",
			"",
		)
		s.answers(
			http.StatusUnauthorized,
			&localclient.Client{URL: s.Governance.Client.URL, Token: scrapeToken},
			http.MethodGet,
			"/v1/audit",
			"",
		)
	})
	s.run("every log line about a delegation names it", func(t *testing.T, _ *stage) {
		for _, node := range nodes {
			_, log, _ := strings.Cut(node.Log(), `"ready"}`+"\n")
			require.NotEmpty(t, log)
			for line := range strings.Lines(log) {
				// A line about a lane speaks of all that is owed to one party.
				if entry := testpeer.Parse([]byte(line)); entry.Text("lane") == "" {
					assert.Contains(t, entry.ID(), "del-", line)
				}
			}
		}
	})
}
