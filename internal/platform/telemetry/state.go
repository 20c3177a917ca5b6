package telemetry

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"imdp/internal/protocol"
)

// storeTimeout is well below Prometheus' default timeout of 10 s, so that a scrape still returns the other metrics
// when the store hangs.
const storeTimeout = 2 * time.Second

// Backlog is the unfinished work in a sidecar's store.
type Backlog struct {
	// Queued and Running count tasks by capability.
	Queued, Running map[string]int
	Owed            map[protocol.MessageType]Owed
	// AwaitingApproval counts the delegations that wait for approval.
	AwaitingApproval int
}

// Owed sums up the undelivered messages of one kind.
type Owed struct {
	Count  int
	Oldest time.Duration
}

// The gauges that are read from the store during a scrape. They are therefore correct after a restart, and cost
// nothing between scrapes.
var (
	storeHealthy    = newGauge("imdp_store_healthy", "1 if the store takes writes.")
	backlogReadable = newGauge("imdp_backlog_readable", "1 if this scrape could read the backlog from the store.")
	suspensions     = newGauge("imdp_suspensions", "Suspensions in force.")
	approvals       = newGauge("imdp_approvals_waiting", "Approvals that wait for a person.")
	tasksQueued     = newGauge("imdp_tasks_queued", "Accepted tasks that wait for the agent.", "capability")
	tasksRunning    = newGauge("imdp_tasks_running", "Tasks that the agent is working on.", "capability")
	unapproved      = newGauge("imdp_delegations_awaiting_approval", "This app's delegations that wait for approval.")
	owedMessages    = newGauge("imdp_owed_messages", "Messages not yet delivered.", "kind")
	owedOldest      = newGauge("imdp_owed_oldest_age_seconds", "Age of the oldest message not yet delivered.", "kind")
)

// WatchStore makes each scrape call healthy, for imdp_store_healthy.
func (m *Metrics) WatchStore(healthy func() bool) {
	m.registry.MustRegister(collector(func(ch chan<- prometheus.Metric) { ch <- storeHealthy.at(oneIf(healthy())) }))
}

// WatchSuspensions makes each scrape call count, for imdp_suspensions. If that fails, the scrape leaves it out.
func (m *Metrics) WatchSuspensions(count func(context.Context) (int, error)) {
	m.watchCount(suspensions, count)
}

// WatchApprovals does the same for imdp_approvals_waiting.
func (m *Metrics) WatchApprovals(count func(context.Context) (int, error)) {
	m.watchCount(approvals, count)
}

// readStore makes each scrape call collect, with a context that ends after storeTimeout.
func (m *Metrics) readStore(collect func(context.Context, chan<- prometheus.Metric)) {
	m.registry.MustRegister(collector(func(ch chan<- prometheus.Metric) {
		ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
		defer cancel()
		collect(ctx, ch)
	}))
}

func (m *Metrics) watchCount(g gauge, count func(context.Context) (int, error)) {
	m.readStore(func(ctx context.Context, ch chan<- prometheus.Metric) {
		if n, err := count(ctx); err == nil {
			ch <- g.at(float64(n))
		}
	})
}

// WatchBacklog makes each scrape call read. If that fails, imdp_backlog_readable is 0 and the scrape continues.
func (m *Metrics) WatchBacklog(read func(context.Context) (Backlog, error)) {
	m.readStore(func(ctx context.Context, ch chan<- prometheus.Metric) {
		backlog, err := read(ctx)
		ch <- backlogReadable.at(oneIf(err == nil))
		if err != nil {
			return
		}
		collectTasks(ch, tasksQueued, backlog.Queued)
		collectTasks(ch, tasksRunning, backlog.Running)
		ch <- unapproved.at(float64(backlog.AwaitingApproval))
		// Every kind that is retried has a series, even while none is owed.
		owed := map[protocol.MessageType]Owed{}
		for _, kind := range owedKinds {
			owed[kind] = Owed{}
		}
		maps.Copy(owed, backlog.Owed)
		for kind, o := range owed {
			o.collect(ch, kind)
		}
	})
}

// WatchNotifications makes each scrape call read, for the owed messages of the kind NOTIFICATION. If that fails, the
// scrape leaves them out.
func (m *Metrics) WatchNotifications(read func(context.Context) (Owed, error)) {
	m.Abandoned(protocol.TypeNotification, 0)
	m.readStore(func(ctx context.Context, ch chan<- prometheus.Metric) {
		if owed, err := read(ctx); err == nil {
			owed.collect(ch, protocol.TypeNotification)
		}
	})
}

func (o Owed) collect(ch chan<- prometheus.Metric, kind protocol.MessageType) {
	ch <- owedMessages.at(float64(o.Count), string(kind))
	ch <- owedOldest.at(o.Oldest.Seconds(), string(kind))
}

// collectTasks applies the bounds of an open label to the capabilities, and counts the excess ones under "other".
func collectTasks(ch chan<- prometheus.Metric, g gauge, tasks map[string]int) {
	capabilities := open("capability")
	counts := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(tasks)) {
		shown := capabilities.bound(name)
		capabilities.values[shown] = true
		counts[shown] += tasks[name]
	}
	for name, count := range counts {
		ch <- g.at(float64(count), name)
	}
}

// collector is a prometheus.Collector. Unlike prometheus.CollectorFunc, it is not called when it is registered.
type collector func(chan<- prometheus.Metric)

func (collector) Describe(chan<- *prometheus.Desc)      {}
func (c collector) Collect(ch chan<- prometheus.Metric) { c(ch) }

type gauge struct{ desc *prometheus.Desc }

func newGauge(name, help string, labels ...string) gauge {
	return gauge{prometheus.NewDesc(name, help, labels, nil)}
}

func (g gauge) at(value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, value, labels...)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
