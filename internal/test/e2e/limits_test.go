package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

// submit posts a delegation, and returns the answer whatever its status is. It may be called from any goroutine.
func (m *pairMesh) submit(n *meshtest.Node, input string) testpeer.Answer {
	body := `{"capability_id":"echo","delegate":"b","context":{"input":` + input + `}}`
	return testpeer.Answer{Response: m.Send(n.Client, "POST /v1/delegations", body)}
}

func assertNamesLimit(t *testing.T, answer testpeer.Answer, status int, limit string) {
	t.Helper()
	assert.Equal(t, status, answer.Status, "%s", answer)
	assert.Contains(t, string(answer.Body), limit)
	if status == http.StatusTooManyRequests {
		assert.Regexp(t, `^[1-9]\d*$`, answer.Header.Get("Retry-After"))
	}
}

func nestedBy(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }

func TestEachLimitIsRefusedByName(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p", "leaf")
	m := startPair(t, pairSpec{
		offers:  oneAtATime + meshtest.Capability("one_second", "max_execution_seconds: 1"),
		aConfig: "limits: {max_pending: 3}",
		bConfig: "limits: {max_children: 2}",
		Spec:    meshtest.Spec{Apps: []meshtest.App{p.App()}},
	})
	offer := func(capabilityID, input string) testpeer.Answer {
		message := p.NewDelegate("b", capabilityID, `{"input":`+input+`}`)
		p.Allow(m.Governance, message)
		return p.Post(m.b, testpeer.Delegate, message)
	}

	t.Run("max_body", func(t *testing.T) {
		large := textOfSize(16 << 20)
		assertNamesLimit(t, m.submit(m.a, large), http.StatusRequestEntityTooLarge, "limits.max_body")
		for n, kind := range map[*meshtest.Node]string{m.b: testpeer.Delegate, m.Governance: testpeer.Record} {
			message := p.Message(n, kind, nil)
			message.Body = []byte(large)
			assertNamesLimit(t, p.Send(message), http.StatusRequestEntityTooLarge, "limits.max_body")
		}
	})
	t.Run("max_nesting", func(t *testing.T) {
		assertNamesLimit(t, m.submit(m.a, nestedBy(129)), http.StatusRequestEntityTooLarge, "limits.max_nesting")
		assertNamesLimit(t, offer("echo", nestedBy(129)), http.StatusUnprocessableEntity, "limits.max_nesting")
		assert.Equal(t, http.StatusAccepted, offer("echo", nestedBy(128)).Status)
	})
	t.Run("max_execution_seconds", func(t *testing.T) {
		id := m.ask("one_second")
		m.AwaitAbort(m.NextCall())
		assert.Contains(t, m.awaitEnd(id, protocol.StatusTimeout, protocol.CodeDeadlineExceeded, 1).Error.Message,
			"within 1 s")
	})
	t.Run("max_children", func(t *testing.T) {
		call := m.hold("work")
		defer call.Succeed()
		for range 2 {
			m.Begin(call.Client, meshtest.Request("leaf", `{}`))
		}
		_, err := call.Delegate(t.Context(), meshtest.Request("leaf", `{}`), localclient.Options{})
		meshtest.RequireError(t, err, protocol.CodeChildLimit, "limits.max_children")
	})
	t.Run("max_concurrency and max_queue", func(t *testing.T) {
		detached := m.Detach(m.hold("single"))
		queued := m.b.AwaitTask(m.ask("single"), agentapi.TaskQueued)
		assertNamesLimit(t, offer("single", `{}`), http.StatusTooManyRequests, "max_queue")
		shed := m.awaitEnd(m.ask("single"), protocol.StatusRejected, protocol.CodeOverloaded, 0)
		assert.True(t, shed.Error.Retryable)
		assert.Contains(t, shed.Error.Message, "max_queue")
		assert.Zero(t, m.AwaitRecord(shed.DelegationID).Tokens)
		m.awaitSuccess(m.ask("echo"))
		assert.Zero(t, len(m.Calls(queued)), "a 202 task holds its place")
		m.PostSuccess(detached, m.b)
		m.NextCall().Succeed()
		m.awaitSuccess(queued)
	})
	t.Run("max_pending", func(t *testing.T) {
		m.AwaitIdle(m.a, m.b)
		unblock := m.Block("b", protocol.PathDelegate)
		var waiting []protocol.ID
		meshtest.Eventually(t, "three are taken", func() bool {
			if d, err := m.tryAsk(m.a, "b", "echo", pairTimeout); err == nil {
				waiting = append(waiting, d.DelegationID)
			}
			return len(waiting) == 3
		})
		assertNamesLimit(t, m.submit(m.a, `{}`), http.StatusTooManyRequests, "limits.max_pending")
		unblock()
		m.awaitSuccess(waiting...)
	})
}

func TestABurstPastMaxRequestsIsShedAndTheRestServed(t *testing.T) {
	t.Parallel()
	m := startPair(t, pairSpec{aConfig: "limits: {max_requests: 1}"})
	var shed atomic.Int64
	var taken sync.Map
	meshtest.Eventually(t, "a request is shed", func() bool {
		var burst sync.WaitGroup
		for range 16 {
			burst.Go(func() {
				if answer := m.submit(m.a, `{}`); answer.Status == http.StatusAccepted {
					taken.Store(protocol.ID(answer.JSON().ID()), nil)
				} else {
					shed.Add(1)
					assertNamesLimit(t, answer, http.StatusTooManyRequests, "limits.max_requests")
				}
			})
		}
		burst.Wait()
		return shed.Load() > 0
	})
	for id := range taken.Range {
		m.awaitSuccess(id.(protocol.ID))
	}
	assert.Contains(t, m.a.Scrape(), fmt.Sprintf(`imdp_shed_total{limit="limits.max_requests"} %d`, shed.Load()))
}
