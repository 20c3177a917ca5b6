package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/localclient"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/otlptest"
)

const (
	callerTrace       = "0af7651916cd43dd8448eb211c80319c"
	callerSpan        = "b7ad6b7169203331"
	callerTraceparent = "00-" + callerTrace + "-" + callerSpan + "-01"
)

// beginTracedChain delegates from a to b to c under the caller's traceparent. The agent of b forwards no header.
func beginTracedChain(t *testing.T, m *meshtest.Mesh) (parent, child *meshtest.Call) {
	d, err := m.Client("a").
		Delegate(t.Context(), meshtest.RequestTo("b", "work"), localclient.Options{Traceparent: callerTraceparent})
	require.NoError(t, err)
	parent = m.AwaitCall(d.DelegationID, 1)
	return parent, m.Hold(parent.Client, meshtest.RequestTo("c", "work"))
}

func TestOneTraceSpansAChainAndARestart(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		collector := otlptest.Start(t)
		m := meshtest.Start(t, meshtest.Spec{
			NewStore: newStore,
			Env:      collector.Env(),
			Apps:     []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work"), meshtest.Offering("c", "work")},
		})
		parent, child := beginTracedChain(t, m)
		m.Detach(parent)
		for _, app := range []string{"a", "b"} {
			m.Node(app).Restart()
		}
		m.Finish(parent.Client, child, `{"data":{}}`)
		m.AssertStatus(http.StatusOK, parent.Client, "POST /v1/task/result", `{"data":{}}`)
		m.AwaitRecord(parent.DelegationID)
		m.AwaitRecord(child.DelegationID)

		// A message that is sent again after a restart has a span for each attempt, so the trace is compared as a
		// set of links.
		want := []string{
			"caller > a delegation",
			"a delegation > governance request",
			"a delegation > governance record",
			"a delegation > b task",
			"b task > governance verify",
			"b task > b delegation",
			"b delegation > governance request",
			"b delegation > governance record",
			"b delegation > c task",
			"c task > governance verify",
		}
		var names map[string]string
		var links []string
		parentIsMissing := func(link string) bool { return strings.HasPrefix(link, " >") }
		for n := len(want); len(links) < len(want) || slices.ContainsFunc(links, parentIsMissing); n++ {
			spans := collector.Wait(t, n)
			names, links = map[string]string{callerSpan: "caller"}, nil
			for _, span := range spans {
				require.Equal(t, callerTrace, span.TraceID, "%+v", span)
				require.Contains(t, span.Attributes["imdp.delegation_id"], string(parent.DelegationID))
				names[span.SpanID] = span.Service + " " + strings.TrimPrefix(span.Name, "governance ")
			}
			for _, span := range spans {
				links = append(links, names[span.ParentID]+" > "+names[span.SpanID])
			}
			links = slices.Compact(slices.Sorted(slices.Values(links)))
		}
		assert.ElementsMatch(t, want, links)
		for name, call := range map[string]*meshtest.Call{"b task": parent, "c task": child} {
			parts := strings.Split(call.Request.Header.Get("Traceparent"), "-")
			require.Len(t, parts, 4)
			assert.Equal(t, []string{callerTrace, name}, []string{parts[1], names[parts[2]]},
				"the parent of the agent's own spans")
		}
	})
}
