package telemetry

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"imdp/internal/protocol"
)

// CallCost says how a model call was charged.
type CallCost string

// The ways in which a model call is charged.
const (
	// CallReported costs what the provider counted.
	CallReported CallCost = "reported"
	// CallAssumed costs its reservation.
	CallAssumed CallCost = "assumed"
	// CallFree was sent, or tried, and the provider did no work.
	CallFree CallCost = "free"
	// CallRefused was not sent.
	CallRefused CallCost = "refused"
)

// modelMetrics count the agent's metered model calls.
type modelMetrics struct {
	calls, tokens *counters
	duration      *histograms
}

func newModelMetrics(r prometheus.Registerer) modelMetrics {
	return modelMetrics{
		calls: newCounters(r, "imdp_model_calls_total", "Metered model calls that have ended.",
			open("model"), closed("cost", CallReported, CallAssumed, CallFree, CallRefused), open("code")),
		tokens: newCounters(r, "imdp_model_tokens_total", "Tokens that providers have reported.",
			open("model"), closed("kind", "input", "cached_input", "cache_write", "output")),
		duration: newDurations(r, "imdp_model_call_duration_seconds",
			"Time from a model call's arrival to the end of its answer, refusals aside.", open("model")),
	}
}

// ModelCallEnded counts a metered call. The code is one of the product's own, or empty.
func (m *Metrics) ModelCallEnded(model string, cost CallCost, code protocol.Code, took time.Duration) {
	m.models.calls.with(labelValues{model, string(cost), string(code)}).Inc()
	if cost != CallRefused {
		m.models.duration.with(labelValues{model}).Observe(took.Seconds())
	}
}

// ModelTokens counts what a provider has reported for one call.
func (m *Metrics) ModelTokens(model string, usage protocol.ModelUsage) {
	add := func(kind string, n int64) {
		if n > 0 {
			m.models.tokens.with(labelValues{model, kind}).Add(float64(n))
		}
	}
	add("input", usage.Input)
	add("cached_input", usage.CachedInput)
	add("cache_write", usage.CacheWrite)
	add("output", usage.Output)
}
