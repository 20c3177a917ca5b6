package telemetry

import "github.com/prometheus/client_golang/prometheus"

var (
	watchUp = newGauge(
		"imdp_watch_up",
		"1 if this sidecar's watch can bring the directory and orders to stop.",
	)
	watchesOpen       = newGauge("imdp_watches_open", "Watches that this replica of governance holds.")
	directoryVersion  = newGauge("imdp_directory_version", "Version of the directory in force, or 0 if there is none.")
	directoryProblems = newGauge("imdp_directory_problems", "Entries of the directory that this sidecar cannot use.")
	directoriesSent   = prometheus.NewDesc(
		"imdp_directories_sent_total",
		"Watches answered with the directory.",
		nil,
		nil,
	)
)

// ReportWatch makes each scrape of a sidecar call read.
func (m *Metrics) ReportWatch(read func() (up bool, version int64, problems int)) {
	m.registry.MustRegister(collector(func(ch chan<- prometheus.Metric) {
		up, version, problems := read()
		ch <- watchUp.at(oneIf(up))
		ch <- directoryVersion.at(float64(version))
		ch <- directoryProblems.at(float64(problems))
	}))
}

// ReportHub makes each scrape of governance call read.
func (m *Metrics) ReportHub(read func() (open int, sent, version int64)) {
	m.registry.MustRegister(collector(func(ch chan<- prometheus.Metric) {
		open, sent, version := read()
		ch <- watchesOpen.at(float64(open))
		ch <- prometheus.MustNewConstMetric(directoriesSent, prometheus.CounterValue, float64(sent))
		ch <- directoryVersion.at(float64(version))
	}))
}
