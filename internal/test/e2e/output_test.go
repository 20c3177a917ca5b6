package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// outputReader follows a delegation to its end, through restarts of its sidecar.
type outputReader struct {
	t     *testing.T
	ended chan *agentapi.Delegation

	mu sync.Mutex
	// text is the output so far, with each break's reason in angle brackets.
	text strings.Builder
}

func readOutput(t *testing.T, from *localclient.Client, id protocol.ID) *outputReader {
	d, err := from.Get(t.Context(), id, 0)
	require.NoError(t, err)
	// Await does not follow a delegation that is known to have ended.
	d.Status = protocol.StatusRunning
	r := &outputReader{t: t, ended: make(chan *agentapi.Delegation, 1)}
	go func() {
		ended, _ := from.Await(t.Context(), d, r.record)
		r.ended <- ended
	}()
	return r
}

func (r *outputReader) record(event localclient.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if event.Output != nil && event.Output.Break != nil {
		r.text.WriteString("<" + string(event.Output.Break.Reason) + ">")
	} else if event.Output != nil {
		r.text.WriteString(event.Output.Text)
	}
}

func (r *outputReader) await(text string) {
	r.t.Helper()
	meshtest.Eventually(r.t, "the output is "+text, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.text.String() == text
	})
}

// awaitEnd waits for the delegation's success, and returns all the output that came before it.
func (r *outputReader) awaitEnd() string {
	r.t.Helper()
	d := meshtest.Receive(r.t, "the end of the stream", r.ended)
	require.NotNil(r.t, d)
	meshtest.RequireData(r.t, d)
	return r.text.String()
}

func writeOutput(t *testing.T, to *localclient.Client, pieces ...string) {
	t.Helper()
	for _, text := range pieces {
		require.NoError(t, to.Output(t.Context(), text))
	}
}

const streamingCommand = `
  - capability_id: command
    input_context_types: [{context_type: input}]
    output_context_type: {context_type: output}
    run:
      command: [sh, -c, 'for n in 1 2; do echo "{\"imdp_output\": \"$n\"}"; done; echo "{\"data\": 3}"']
`

func TestOutputReachesTheCallerAsItIsWritten(t *testing.T) {
	t.Parallel()
	capabilities := meshtest.Capability("work", "idempotent: true") + streamingCommand
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: capabilities}}})
	a, b := m.Node("a"), m.Node("b")

	m.Run(t, "from the start or from an id", func(t *testing.T, m *meshtest.Mesh) {
		call := m.Hold(a.Client, meshtest.RequestTo("b", "work"))
		assert.Contains(t, m.AssertStatus(http.StatusBadRequest, call.Client, "POST /v1/task/output", `{}`), "/text")
		m.AssertStatus(http.StatusForbidden, b.Client, "POST /v1/task/output", `{"text":"a"}`)
		writeOutput(t, call.Client, "one", "\n\nevent: end\n")
		m.Finish(a.Client, call, `{"data":1}`)
		m.AssertStatus(http.StatusGone, call.Client, "POST /v1/task/output", `{"text":"late"}`)

		const first = "event: output\nid: 1.0.3\n" + `data: {"text":"one"}` + "\n\n"
		const second = "event: output\nid: 1.0.16\n" + `data: {"text":"\n\nevent: end\n"}` + "\n\n"
		route := "GET /v1/delegations/" + string(call.DelegationID) + "/events"
		assert.Contains(t, m.Send(a.Client, route, "").String(), "200 "+first+second+"event: status")
		assert.Contains(t, m.Send(a.Client, route, "", "Last-Event-ID", "1.0.3").String(), "200 "+second)
		assert.Equal(t, http.StatusBadRequest, m.Send(a.Client, route, "", "Last-Event-ID", "3").Status)
	})
	m.Run(t, "from a quick command", func(t *testing.T, m *meshtest.Mesh) {
		// After the first, a result is quick enough to be the answer to its DELEGATE.
		for range 3 {
			d := m.Begin(a.Client, meshtest.RequestTo("b", "command"))
			assert.Equal(t, "12", readOutput(t, a.Client, d.DelegationID).awaitEnd())
		}
	})
	m.Run(t, "through crashes", func(t *testing.T, m *meshtest.Mesh) {
		first := m.Hold(a.Client, meshtest.RequestTo("b", "work"))
		reader := readOutput(t, a.Client, first.DelegationID)
		writeOutput(t, first.Client, "a")
		reader.await("a")
		a.Kill()
		writeOutput(t, first.Client, "b")
		a.Start()
		reader.await("ab")

		b.Restart()
		second := m.Detach(m.AwaitCall(first.DelegationID, 2))
		writeOutput(t, second.Client, "c")
		reader.await("ab<new_attempt>c")
		b.Restart()
		writeOutput(t, second.Client, "d")
		m.PostSuccess(second, b)
		assert.Equal(t, "ab<new_attempt>c<lost>d", reader.awaitEnd())
		assert.Equal(t, reader.text.String(), readOutput(t, a.Client, first.DelegationID).awaitEnd())
	})
}
