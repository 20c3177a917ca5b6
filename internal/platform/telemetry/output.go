package telemetry

import "github.com/prometheus/client_golang/prometheus"

// outputMetrics count what goes missing of the text that agents write on the way to their answers.
type outputMetrics struct {
	breaks, dropped *counters
}

// newOutputMetrics starts each series at zero, so that the first loss shows as an increase.
func newOutputMetrics(r prometheus.Registerer) outputMetrics {
	reasons := []string{"lost", "limit", "new_attempt"}
	sides := []string{"task", "delegation"}
	m := outputMetrics{
		breaks: newCounters(r, "imdp_output_breaks_total", "Breaks in the output that readers have been told of.",
			closed("reason", reasons...)),
		dropped: newCounters(r, "imdp_output_dropped_bytes_total", "Output that was dropped early for lack of room.",
			closed("side", sides...)),
	}
	for _, reason := range reasons {
		m.breaks.with(labelValues{reason})
	}
	for _, side := range sides {
		m.dropped.with(labelValues{side})
	}
	return m
}

// OutputBreak counts a break that one reader of a delegation's output is told of.
func (m *Metrics) OutputBreak(reason string) { m.output.breaks.with(labelValues{reason}).Inc() }

// OutputDropped counts the text of a task or of a delegation that was dropped for lack of room.
func (m *Metrics) OutputDropped(side string, bytes int64) {
	m.output.dropped.with(labelValues{side}).Add(float64(bytes))
}
