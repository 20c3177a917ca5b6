package meshtest

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
)

// Scrape returns the node's /metrics.
func (n *Node) Scrape() string {
	n.mesh.t.Helper()
	response := n.mesh.Send(n.Client, "GET /metrics", "")
	require.Equal(n.mesh.t, http.StatusOK, response.Status)
	return string(response.Body)
}

// AwaitMetric waits until the node's /metrics contains the text.
func (n *Node) AwaitMetric(text string) {
	n.mesh.t.Helper()
	Eventually(n.mesh.t, n.ID+" reports "+text, func() bool { return strings.Contains(n.Scrape(), text) })
}

var backlogGauge = regexp.MustCompile(
	`(?m)^(imdp_(owed_messages|tasks_queued|tasks_running)\{.*\} [1-9].*|imdp_backlog_readable 0)$`)

// Backlog lists the gauges which show that a sidecar has a message to send or an open task.
func (n *Node) Backlog() []string {
	n.mesh.t.Helper()
	gauges := n.Scrape()
	require.Contains(n.mesh.t, gauges, "imdp_backlog_readable")
	return backlogGauge.FindAllString(gauges, -1)
}

// AwaitIdle waits until none of the sidecars has a Backlog.
func (m *Mesh) AwaitIdle(sidecars ...*Node) {
	m.t.Helper()
	Eventually(m.t, "no message is unsent and no task is open", func() bool {
		return !slices.ContainsFunc(sidecars, func(n *Node) bool { return len(n.Backlog()) > 0 })
	})
}

// Tasks lists all of a sidecar's inbound work, newest first.
func (n *Node) Tasks() []agentapi.TaskSummary {
	n.mesh.t.Helper()
	var all []agentapi.TaskSummary
	cursor := ""
	for {
		page := Read[agentapi.TaskPage](n.mesh, n.Client, "/v1/tasks?limit=1000&cursor="+cursor)
		all = append(all, page.Tasks...)
		cursor = page.NextCursor
		if cursor == "" {
			return all
		}
	}
}

// Task returns the sidecar's task for a delegation, or nil if the delegation has not reached it.
func (n *Node) Task(id protocol.ID) *agentapi.TaskSummary {
	n.mesh.t.Helper()
	for _, task := range n.Tasks() {
		if task.DelegationID == id {
			return &task
		}
	}
	return nil
}

// AwaitTask waits until the sidecar's task for a delegation is in the given state. It returns the same id.
func (n *Node) AwaitTask(id protocol.ID, state agentapi.TaskState) protocol.ID {
	n.mesh.t.Helper()
	Eventually(n.mesh.t, "the task "+string(id)+" is "+string(state), func() bool {
		task := n.Task(id)
		return task != nil && task.State == state
	})
	return id
}

// Peers returns what the sidecar knows of its peers and of governance.
func (n *Node) Peers() *agentapi.Peers {
	n.mesh.t.Helper()
	return Read[agentapi.Peers](n.mesh, n.Client, "/v1/peers")
}

// AwaitManifests waits until the sidecar has the manifest of every peer.
func (n *Node) AwaitManifests() {
	n.mesh.t.Helper()
	Eventually(n.mesh.t, n.ID+" has the manifests of its peers", func() bool {
		return len(Read[agentapi.Capabilities](n.mesh, n.Client, "/v1/capabilities?all=true").Unavailable) == 0
	})
}

// AuditEntries lists a delegation's entries of one event in the audit log. It leaves out those of sub-delegations.
func (m *Mesh) AuditEntries(id protocol.ID, event audit.Event) []audit.Entry {
	m.t.Helper()
	query := url.Values{"delegation_id": {string(id)}, "event": {string(event)}}
	page := Read[audit.Page[audit.Entry]](m, m.Governance.Client, "/v1/audit?"+query.Encode())
	return slices.DeleteFunc(page.Entries, func(e audit.Entry) bool { return e.DelegationID != id })
}

// AwaitRecord waits until the audit log has a delegation's RECORD, and requires that there is only one.
func (m *Mesh) AwaitRecord(id protocol.ID) audit.Entry {
	m.t.Helper()
	var records []audit.Entry
	Eventually(m.t, string(id)+" is recorded", func() bool {
		records = m.AuditEntries(id, audit.EventRecord)
		return len(records) > 0
	})
	require.Len(m.t, records, 1)
	return records[0]
}

// AwaitVerify waits until the audit log has a delegation's VERIFY. Under a grant, that comes after the agent is called.
func (m *Mesh) AwaitVerify(id protocol.ID) {
	m.t.Helper()
	Eventually(m.t, string(id)+" is verified", func() bool { return len(m.AuditEntries(id, audit.EventVerify)) > 0 })
}
