package telemetry

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"imdp/internal/protocol"
)

// backlogTimeout is well below Prometheus' default timeout of 10 s, so that a scrape still returns the other metrics
// when the store hangs.
const backlogTimeout = 2 * time.Second

// Backlog is the unfinished work in a sidecar's store.
type Backlog struct {
	// Queued and Running count tasks by capability.
	Queued, Running map[string]int
	Owed            map[protocol.MessageType]Owed
}

// Owed sums up the undelivered messages of one kind.
type Owed struct {
	Count  int
	Oldest time.Duration
}

// WatchBacklog makes each scrape call read. If that fails, imdp_backlog_readable is 0 and the scrape continues.
func (m *Metrics) WatchBacklog(read func(context.Context) (Backlog, error)) {
	m.state.readBacklog.Store(&read)
}

// WatchStore makes each scrape call healthy, for imdp_store_healthy.
func (m *Metrics) WatchStore(healthy func() bool) { m.state.storeHealthy.Store(&healthy) }

// stateCollector reads gauges from the store during a scrape. They are therefore correct after a restart, and cost
// nothing between scrapes.
type stateCollector struct {
	readBacklog  atomic.Pointer[func(context.Context) (Backlog, error)]
	storeHealthy atomic.Pointer[func() bool]

	healthy, readable, queued, running, owed, oldest *prometheus.Desc
}

func newStateCollector() *stateCollector {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, labels, nil)
	}
	return &stateCollector{
		healthy:  desc("imdp_store_healthy", "1 if the store takes writes."),
		readable: desc("imdp_backlog_readable", "1 if this scrape could read the backlog from the store."),
		queued:   desc("imdp_tasks_queued", "Accepted tasks that wait for the agent.", "capability"),
		running:  desc("imdp_tasks_running", "Tasks that the agent is working on.", "capability"),
		owed:     desc("imdp_owed_messages", "Messages not yet delivered.", "kind"),
		oldest:   desc("imdp_owed_oldest_age_seconds", "Age of the oldest message not yet delivered.", "kind"),
	}
}

// Describe implements prometheus.Collector.
func (c *stateCollector) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{c.healthy, c.readable, c.queued, c.running, c.owed, c.oldest} {
		ch <- d
	}
}

// Collect implements prometheus.Collector.
func (c *stateCollector) Collect(ch chan<- prometheus.Metric) {
	if healthy := c.storeHealthy.Load(); healthy != nil {
		ch <- gauge(c.healthy, oneIf((*healthy)()))
	}
	read := c.readBacklog.Load()
	if read == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), backlogTimeout)
	defer cancel()
	backlog, err := (*read)(ctx)
	ch <- gauge(c.readable, oneIf(err == nil))
	if err != nil {
		return
	}
	collectTasks(ch, c.queued, backlog.Queued)
	collectTasks(ch, c.running, backlog.Running)

	owed := fold(backlog.Owed, func(a, b Owed) Owed { return Owed{a.Count + b.Count, max(a.Oldest, b.Oldest)} })
	for _, kind := range owedKinds {
		if _, listed := owed[string(kind)]; !listed {
			owed[string(kind)] = Owed{}
		}
	}
	for kind, o := range owed {
		ch <- gauge(c.owed, float64(o.Count), kind)
		ch <- gauge(c.oldest, o.Oldest.Seconds(), kind)
	}
}

func collectTasks(ch chan<- prometheus.Metric, d *prometheus.Desc, tasks map[string]int) {
	for capability, n := range fold(tasks, func(a, b int) int { return a + b }) {
		ch <- gauge(d, float64(n), capability)
	}
}

// fold applies the bounds of an open label to the keys of m. It merges the values of the excess keys under "other".
func fold[K ~string, V any](m map[K]V, merge func(a, b V) V) map[string]V {
	set := label{}.newSet()
	folded := map[string]V{}
	for _, key := range slices.Sorted(maps.Keys(m)) {
		value := set.bound(string(key))
		set.values[value] = true
		folded[value] = merge(folded[value], m[key])
	}
	return folded
}

func gauge(d *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
