package telemetry

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/project"
)

func scrape(t *testing.T, m *Metrics) string {
	t.Helper()
	w := httptest.NewRecorder()
	m.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, w.Code)
	return w.Body.String()
}

// tally counts and sums the series of a metric whose lines contain part.
func tally(t *testing.T, page, metric, part string) (series int, sum float64) {
	t.Helper()
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, metric+"{") && strings.Contains(line, part) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			require.NoError(t, err)
			series, sum = series+1, sum+value
		}
	}
	return series, sum
}

// busyMetrics has at least one series of every metric but the hub's.
func busyMetrics() *Metrics {
	m := NewMetrics()
	m.DelegationEnded("b", "convert", protocol.StatusSuccess, "", 2*time.Second)
	m.DelegationEnded("b", "convert", protocol.StatusRejected, protocol.CodeGovernanceDenied, time.Second)
	m.DelegationEnded("", "typo", protocol.StatusRejected, protocol.CodeCapabilityNotFound, 0)
	m.TaskEnded("a", "convert", protocol.StatusFailed, "THE_AGENTS_OWN", -time.Second)
	m.Tokens("a", "reported", 700)
	m.Tokens("a", "reported", -5)
	m.Decided(protocol.TypeRequest, "a", "")
	m.Decided(protocol.TypeRequest, "a", protocol.ReasonBudget)
	m.AuthFailed("peer", "signature")
	m.AuthFailed("\xff", strings.Repeat("x", 64))
	m.Shed("max_queue")
	m.Abandoned(protocol.TypeRecord, 3)
	m.Abandoned(protocol.TypeRecord, -1)
	m.Retried(protocol.TypeCancel)
	m.ReloadFailed("config", false)
	m.Stopped("a")
	m.ModelCallEnded("small", CallReported, "", time.Second)
	m.ModelTokens("small", protocol.ModelUsage{Input: 1})
	m.ApprovalEnded("a", "APPROVED", time.Minute)
	one := func(context.Context) (int, error) { return 1, nil }
	m.WatchSuspensions(one)
	m.WatchApprovals(one)
	m.WatchBudgets(func(context.Context) (map[string]float64, error) { return map[string]float64{"teams": 0.5}, nil })
	m.ReportWatch(func() (up bool, version int64, problems int) { return true, 1, 0 })
	m.WatchStore(func() bool { return true })
	m.WatchBacklog(func(context.Context) (Backlog, error) {
		return Backlog{
			Queued:  map[string]int{"convert": 4},
			Running: map[string]int{"convert": 2},
			Owed: map[protocol.MessageType]Owed{
				protocol.TypeRecord:  {Count: 5, Oldest: 1500 * time.Millisecond},
				protocol.TypeRequest: {Count: 1},
			},
		}, nil
	})
	return m
}

func TestMetricsPage(t *testing.T) {
	lines := strings.Split(scrape(t, busyMetrics()), "\n")
	assert.Subset(t, lines, []string{
		`imdp_delegations_total{capability="convert",code="",delegate="b",status="SUCCESS"} 1`,
		`imdp_delegations_total{capability="convert",code="GOVERNANCE_DENIED",delegate="b",status="REJECTED"} 1`,
		`imdp_delegations_total{capability="other",code="CAPABILITY_NOT_FOUND",delegate="",status="REJECTED"} 1`,
		`imdp_delegation_duration_seconds_sum{capability="convert",delegate="b"} 2`,
		`imdp_tasks_total{capability="convert",code="other",sender="a",status="FAILED"} 1`,
		`imdp_task_duration_seconds_sum{capability="convert",sender="a"} 0`,
		`imdp_budget_used_ratio{budget="teams"} 0.5`,
		`imdp_tokens_total{kind="reported",originator="a"} 700`,
		`imdp_decisions_total{decision="ALLOW",kind="REQUEST",originator="a"} 1`,
		`imdp_decisions_total{decision="DENY",kind="REQUEST",originator="a"} 1`,
		`imdp_denials_total{kind="REQUEST",originator="a",reason="BUDGET"} 1`,
		`imdp_auth_failures_total{cause="signature",listener="peer"} 1`,
		`imdp_auth_failures_total{cause="other",listener="other"} 1`,
		`imdp_shed_total{limit="max_queue"} 1`,
		`imdp_abandoned_total{kind="RECORD"} 3`,
		`imdp_abandoned_total{kind="DELEGATE_RESULT"} 0`,
		`imdp_retries_total{kind="CANCEL"} 1`,
		`imdp_store_healthy 1`,
		`imdp_backlog_readable 1`,
		`imdp_tasks_queued{capability="convert"} 4`,
		`imdp_tasks_running{capability="convert"} 2`,
		`imdp_owed_messages{kind="RECORD"} 5`,
		`imdp_owed_messages{kind="CANCEL"} 0`,
		`imdp_owed_messages{kind="REQUEST"} 1`,
		`imdp_owed_oldest_age_seconds{kind="RECORD"} 1.5`,
		`# TYPE go_goroutines gauge`,
	})
	assert.NotContains(t, scrape(t, NewMetrics()), "convert", "daemons share nothing")
}

func TestLabelsAreBoundedAndTotalsKept(t *testing.T) {
	const workers, each = 4, 2500
	m := NewMetrics()
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for i := range each {
				m.DelegationEnded(
					fmt.Sprint("app", i%97),
					fmt.Sprint("cap", i%89+w),
					protocol.StatusTimeout,
					protocol.CodeDeadlineExceeded,
					time.Second,
				)
				m.Shed(fmt.Sprint(w, "-", i))
			}
		})
	}
	wg.Wait()
	queued := map[string]int{"\xff": 1}
	for i := range 999 {
		queued[strconv.Itoa(i)] = 1
	}
	m.WatchBacklog(func(context.Context) (Backlog, error) { return Backlog{Queued: queued}, nil })

	page := scrape(t, m)
	for _, want := range []struct {
		metric, part string
		series, sum  int
	}{
		{"imdp_delegations_total", `status="TIMEOUT"`, maxCounterSeries + 1, workers * each},
		{"imdp_delegation_duration_seconds_count", "", maxHistogramSeries + 1, workers * each},
		{"imdp_shed_total", "", maxLabelValues + 1, workers * each},
		{"imdp_tasks_queued", "", maxLabelValues + 1, len(queued)},
	} {
		series, sum := tally(t, page, want.metric, want.part)
		assert.Equal(t, want.series, series, want.metric)
		assert.EqualValues(t, want.sum, sum, want.metric)
	}
}

func TestStuckStoreSparesTheRestOfTheScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMetrics()
		m.DelegationEnded("b", "convert", protocol.StatusSuccess, "", time.Second)
		m.WatchStore(func() bool { return false })
		m.WatchBacklog(func(ctx context.Context) (Backlog, error) {
			<-ctx.Done()
			return Backlog{}, ctx.Err()
		})
		page := scrape(t, m)
		assert.Contains(t, page, "imdp_backlog_readable 0\n")
		assert.Contains(t, page, "imdp_store_healthy 0\n")
		assert.Contains(t, page, "imdp_delegations_total{")
		assert.NotContains(t, page, "imdp_owed_messages", "an unknown backlog is not an empty one")
	})
}

func TestDocsAndAlertsNameRealMetrics(t *testing.T) {
	names := func(text string) []string { return regexp.MustCompile(`\bimdp_[a-z_]+`).FindAllString(text, -1) }
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(text)
	}
	// No process has both a watch and the hub.
	governance := NewMetrics()
	governance.ReportHub(func() (open int, sent, version int64) { return 1, 1, 1 })
	types := regexp.MustCompile(`# TYPE .*`).FindAllString(scrape(t, busyMetrics())+scrape(t, governance), -1)
	served := slices.Compact(slices.Sorted(slices.Values(names(strings.Join(types, "\n")))))
	assert.ElementsMatch(t, served, names(read(project.Path("docs/reference/observability.md"))))
	assert.Subset(t, served, names(read(project.Path("configs/prometheus/alerts.yaml"))))
}

func BenchmarkDelegationEnded(b *testing.B) {
	for _, code := range []protocol.Code{protocol.CodeAgentError, "THE_AGENTS_OWN"} {
		b.Run(string(code), func(b *testing.B) {
			m := NewMetrics()
			b.ReportAllocs()
			for b.Loop() {
				m.DelegationEnded("analytics-service", "policy_conversion", protocol.StatusFailed, code, time.Second)
			}
		})
	}
}
