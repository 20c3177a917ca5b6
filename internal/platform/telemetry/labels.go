package telemetry

import (
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"imdp/internal/protocol"
)

// Peers and agents choose some label values, so every metric is bounded here.
const (
	maxLabelValues     = 128
	maxLabelBytes      = 63
	maxCounterSeries   = 1000
	maxHistogramSeries = 200 // Each series takes one line for every bucket.
	otherValue         = "other"
)

// A label is closed or open. A closed label accepts only the values that it was made with. An open label accepts the
// first maxLabelValues different values that it sees, so each metric needs its own.
type label struct {
	name   string
	values map[string]bool
	open   bool
}

func open(name string) label { return label{name: name, values: map[string]bool{}, open: true} }

func closed[T ~string](name string, known ...T) label {
	l := label{name: name, values: map[string]bool{}}
	for _, v := range known {
		l.values[string(v)] = true
	}
	return l
}

// bound returns v if the label has it or has room for it, and otherwise "other".
func (l label) bound(v string) string {
	if l.values[v] || l.open && len(l.values) < maxLabelValues && len(v) <= maxLabelBytes && protocol.ValidLabel(v) {
		return v
	}
	return otherValue
}

// labelValues names one series, in the order of its metric's labels.
type labelValues [4]string

// A family is one metric, whose series are of type S.
type family[S any] struct {
	create    func(values ...string) S
	maxSeries int

	mu     sync.Mutex
	labels []label
	series map[labelValues]S
}

func newFamily[S any](create func(...string) S, maxSeries int, labels []label) *family[S] {
	return &family[S]{create: create, maxSeries: maxSeries, labels: labels, series: map[labelValues]S{}}
}

// with returns the series in which an event with the given label values is counted.
func (f *family[S]) with(values labelValues) S {
	f.mu.Lock()
	defer f.mu.Unlock()
	values = f.bound(values)
	if series, exists := f.series[values]; exists {
		return series
	}
	for i, l := range f.labels {
		values[i] = strings.Clone(values[i]) // Do not keep alive the message that it may be a slice of.
		if l.open {
			l.values[values[i]] = true
		}
	}
	f.series[values] = f.create(slices.Clone(values[:len(f.labels)])...)
	return f.series[values]
}

// bound maps values to a series that exists or may be created. When the family is full, only the open labels become
// "other", so that totals by status and code stay correct.
func (f *family[S]) bound(values labelValues) labelValues {
	for i, l := range f.labels {
		values[i] = l.bound(values[i])
	}
	if _, exists := f.series[values]; !exists && len(f.series) >= f.maxSeries {
		for i, l := range f.labels {
			if l.open {
				values[i] = otherValue
			}
		}
	}
	return values
}

type (
	counters   = family[prometheus.Counter]
	histograms = family[prometheus.Observer]
)

func newCounters(r prometheus.Registerer, name, help string, labels ...label) *counters {
	vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labelNames(labels))
	r.MustRegister(vec)
	return newFamily(vec.WithLabelValues, maxCounterSeries, labels)
}

// newDurations makes a histogram with buckets from 5 ms to an hour.
func newDurations(r prometheus.Registerer, name, help string, labels ...label) *histograms {
	buckets := []float64{.005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600}
	return newHistograms(r, name, help, buckets, labels...)
}

func newHistograms(r prometheus.Registerer, name, help string, buckets []float64, labels ...label) *histograms {
	opts := prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}
	vec := prometheus.NewHistogramVec(opts, labelNames(labels))
	r.MustRegister(vec)
	return newFamily(vec.WithLabelValues, maxHistogramSeries, labels)
}

func labelNames(labels []label) []string {
	names := make([]string, len(labels))
	for i, l := range labels {
		names[i] = l.name
	}
	return names
}
