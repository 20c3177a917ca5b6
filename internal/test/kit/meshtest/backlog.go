package meshtest

import (
	"io"
	"net/http"
	"regexp"

	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
)

// Scrape is the node's /metrics.
func (n *Node) Scrape() string {
	t := n.mesh.t
	t.Helper()
	response, err := n.Do(t.Context(), http.MethodGet, "/metrics", nil, nil)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(text)
}

var waiting = regexp.MustCompile(
	`(?m)^(imdp_(owed_messages|tasks_queued|tasks_running)\{.*\} [1-9].*|imdp_backlog_readable 0)$`,
)

// Backlog lists the gauges by which a sidecar still owes a message or has a task open.
func (n *Node) Backlog() []string {
	n.mesh.t.Helper()
	gauges := n.Scrape()
	require.Contains(n.mesh.t, gauges, "imdp_backlog_readable")
	return waiting.FindAllString(gauges, -1)
}

// Tasks lists all of a sidecar's inbound work, newest first.
func (n *Node) Tasks() (all []agentapi.TaskSummary) {
	n.mesh.t.Helper()
	for cursor := ""; ; {
		page, err := localclient.Get[agentapi.TaskPage](
			n.mesh.t.Context(),
			n.Client,
			"/v1/tasks?limit=1000&cursor="+cursor,
		)
		require.NoError(n.mesh.t, err)
		if all, cursor = append(all, page.Tasks...), page.NextCursor; cursor == "" {
			return all
		}
	}
}
