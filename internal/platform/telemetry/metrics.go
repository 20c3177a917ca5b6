package telemetry

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"imdp/internal/protocol"
)

// Metrics holds the metrics of one daemon. Its methods are safe for concurrent use and accept any label values:
// a value that would exceed a bound is counted under "other".
type Metrics struct {
	registry *prometheus.Registry

	delegations, tasks                     outcomes
	tokens, decisions, denials, stopped    *counters
	authFailures, shed, abandoned, retries *counters
	approvals                              *counters
	approvalWait                           *histograms
	models                                 modelMetrics
	output                                 outputMetrics
	reloadFailed                           *prometheus.GaugeVec
}

// outcomes counts and times the delegations that an app has sent, or those that it has received.
type outcomes struct {
	total    *counters
	duration *histograms
}

// owedKinds are the messages that a sidecar retries until they are delivered.
var owedKinds = []protocol.MessageType{
	protocol.TypeDelegate,
	protocol.TypeVerify,
	protocol.TypeDelegateResult,
	protocol.TypeRecord,
	protocol.TypeMeter,
	protocol.TypeCancel,
}

// NewMetrics makes a daemon's metrics, in a registry of their own.
func NewMetrics() *Metrics {
	r := prometheus.NewRegistry()
	process := collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})
	r.MustRegister(collectors.NewGoCollector(), process)

	status := closed("status", protocol.StatusSuccess, protocol.StatusPartial, protocol.StatusFailed,
		protocol.StatusTimeout, protocol.StatusRejected, protocol.StatusInputRequired)
	code := codeLabel()
	question := closed("kind", protocol.TypeRequest, protocol.TypeVerify)

	m := &Metrics{
		registry: r,
		models:   newModelMetrics(r),
		output:   newOutputMetrics(r),
		delegations: outcomes{
			total: newCounters(r, "imdp_delegations_total", "Delegations by this app that have ended.",
				open("delegate"), open("capability"), status, code),
			duration: newDurations(r, "imdp_delegation_duration_seconds",
				"Time from a delegation's creation to its end, refusals aside.", open("delegate"), open("capability")),
		},
		tasks: outcomes{
			total: newCounters(r, "imdp_tasks_total", "Tasks for this app that have ended.",
				open("sender"), open("capability"), status, code),
			duration: newDurations(r, "imdp_task_duration_seconds",
				"Time from a task's arrival to its end, refusals aside.", open("sender"), open("capability")),
		},
		tokens: newCounters(r, "imdp_tokens_total", "Tokens charged to an originator.",
			open("originator"), closed("kind", "reported", "assumed")),
		decisions: newCounters(r, "imdp_decisions_total", "Decisions by governance.",
			question, open("originator"), closed("decision", protocol.Allow, protocol.Deny)),
		denials: newCounters(r, "imdp_denials_total", "Denials by governance.",
			question, open("originator"), closed("reason", protocol.ReasonCodes...)),
		stopped: newCounters(r, "imdp_stopped_total", "Open delegations that governance has stopped.",
			open("originator")),
		approvals: newCounters(r, "imdp_approvals_total", "Approvals that have stopped waiting for a person.",
			open("originator"), closed("outcome", "APPROVED", "DENIED", "EXPIRED", "WITHDRAWN")),
		approvalWait: newHistograms(r, "imdp_approval_wait_seconds", "Time for which an approval waited for a person.",
			[]float64{10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600, 7 * 24 * 3600}, open("originator")),
		authFailures: newCounters(r, "imdp_auth_failures_total", "Calls that failed authentication.",
			open("listener"), open("cause")),
		shed:      newCounters(r, "imdp_shed_total", "Calls refused for overload.", open("limit")),
		abandoned: newCounters(r, "imdp_abandoned_total", "Owed messages given up undelivered.", open("kind")),
		retries:   newCounters(r, "imdp_retries_total", "Repeated attempts to deliver a message.", open("kind")),
		reloadFailed: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "imdp_reload_failed",
			Help: "1 if the latest reload of this part of the settings failed, so that older ones are in force.",
		}, []string{"part"}),
	}
	r.MustRegister(m.reloadFailed)
	// These series start at zero, because Prometheus sees no increase in the first sample of a series, and the
	// first abandoned message must raise an alert.
	for _, kind := range owedKinds {
		m.abandoned.with(labelValues{string(kind)})
	}
	return m
}

// codeLabel accepts only the product's own error codes, because agents can make up any number of others.
func codeLabel() label {
	return closed("code", "",
		protocol.CodeInvalidMessage, protocol.CodeUnsupportedVersion, protocol.CodeAuthenticationFailed,
		protocol.CodeDelegationConflict, protocol.CodeCircularDelegation, protocol.CodeMaxDepthExceeded,
		protocol.CodeCallbackNotAllowed, protocol.CodeCapabilityNotFound, protocol.CodeCapabilityUnavailable,
		protocol.CodeContextNotAllowed, protocol.CodeContextInvalid, protocol.CodeOverloaded,
		protocol.CodeGovernanceDenied, protocol.CodeGovernanceUnavailable,
		protocol.CodeAgentError, protocol.CodeResultInvalid, protocol.CodeExecutionInterrupted,
		protocol.CodeCancelled, protocol.CodeDeadlineExceeded,
		protocol.CodeInputRequired, protocol.CodeCannotContinue, protocol.CodeQuestionAnswered,
		protocol.CodeQuestionExpired,
		protocol.CodeNotFound, protocol.CodeForbidden, protocol.CodeTaskEnded,
		protocol.CodeLimitExceeded, protocol.CodeChildLimit, protocol.CodeUnavailable)
}

// Handler serves the metrics to Prometheus.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError,
		// A gzip writer takes about 1 MiB of memory, which is too much to spend on a page of about 10 KiB.
		DisableCompression: true,
	})
}

// DelegationEnded counts a delegation that this app made.
func (m *Metrics) DelegationEnded(
	delegate, capability string, status protocol.Status, code protocol.Code, took time.Duration,
) {
	m.delegations.ended(delegate, capability, status, code, took)
}

// TaskEnded counts a delegation that this app received.
func (m *Metrics) TaskEnded(sender, capability string, status protocol.Status, code protocol.Code, took time.Duration) {
	m.tasks.ended(sender, capability, status, code, took)
}

func (o outcomes) ended(peer, capability string, status protocol.Status, code protocol.Code, took time.Duration) {
	if code == protocol.CodeCapabilityNotFound {
		capability = otherValue // Names that do not exist must not use up the label's values.
	}
	if protocol.IsQuestion(status, code) {
		// A question has a status of its own, so that no query for failures counts it.
		status = protocol.StatusInputRequired
	}
	o.total.with(labelValues{peer, capability, string(status), string(code)}).Inc()
	// Refusals take no time, so a burst of them would look as if the work had become faster.
	if status != protocol.StatusRejected {
		o.duration.with(labelValues{peer, capability}).Observe(max(took, 0).Seconds())
	}
}

// Tokens counts n tokens charged to originator. Kind is "reported" or "assumed". A negative n is ignored, because
// a counter cannot decrease.
func (m *Metrics) Tokens(originator, kind string, n int64) {
	if n > 0 {
		m.tokens.with(labelValues{originator, kind}).Add(float64(n))
	}
}

// Decided counts governance's answer to a REQUEST or VERIFY. An empty reason is an ALLOW.
func (m *Metrics) Decided(kind protocol.MessageType, originator string, reason protocol.ReasonCode) {
	verdict := protocol.Allow
	if reason != "" {
		verdict = protocol.Deny
		m.denials.with(labelValues{string(kind), originator, string(reason)}).Inc()
	}
	m.decisions.with(labelValues{string(kind), originator, string(verdict)}).Inc()
}

// Stopped counts an open delegation that governance has stopped.
func (m *Metrics) Stopped(originator string) { m.stopped.with(labelValues{originator}).Inc() }

// ApprovalEnded counts an approval that has stopped waiting for a person.
func (m *Metrics) ApprovalEnded(originator, outcome string, waited time.Duration) {
	m.approvals.with(labelValues{originator, outcome}).Inc()
	m.approvalWait.with(labelValues{originator}).Observe(waited.Seconds())
}

// AuthFailed counts a call that failed authentication. cause is a fixed word, never the caller's text.
func (m *Metrics) AuthFailed(listener, cause string) {
	m.authFailures.with(labelValues{listener, cause}).Inc()
}

// Shed counts a call refused for overload, by the name of the limit.
func (m *Metrics) Shed(limit string) { m.shed.with(labelValues{limit}).Inc() }

// ReloadFailed records whether the latest reload of a part of the settings failed. Part must be a constant.
func (m *Metrics) ReloadFailed(part string, failed bool) {
	m.reloadFailed.WithLabelValues(part).Set(oneIf(failed))
}

// Abandoned counts n owed messages that were given up.
func (m *Metrics) Abandoned(kind protocol.MessageType, n int) {
	m.abandoned.with(labelValues{string(kind)}).Add(float64(max(n, 0)))
}

// Retried counts another attempt to deliver a message.
func (m *Metrics) Retried(kind protocol.MessageType) {
	m.retries.with(labelValues{string(kind)}).Inc()
}
