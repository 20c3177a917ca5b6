package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/faultproxy"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

// submit posts a delegation and returns the answer as it came. It may be called from any goroutine.
func (r *rig) submit(n *meshtest.Node, input string) (answer testpeer.Answer) {
	request, _ := http.NewRequest(http.MethodPost, n.Client.URL+"/v1/delegations",
		strings.NewReader(`{"capability_id":"echo","delegate":"b","context":{"input":`+input+`}}`))
	request.Header.Set("Authorization", "Bearer "+n.Token)
	if response, err := r.Transport.RoundTrip(request); assert.NoError(r.t, err) {
		defer response.Body.Close()
		answer.Status, answer.Header = response.StatusCode, response.Header
		answer.Body, _ = io.ReadAll(response.Body)
	}
	return answer
}

func assertNamesLimit(t *testing.T, answer testpeer.Answer, status int, limit string) {
	t.Helper()
	assert.Equal(t, status, answer.Status, "%s", answer)
	assert.Contains(t, string(answer.Body), limit)
	if status == http.StatusTooManyRequests {
		assert.Regexp(t, `^[1-9]\d*$`, answer.Header.Get("Retry-After"))
	}
}

func textOfSize(n int) string { return `"` + strings.Repeat("x", n) + `"` }

func nestedBy(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }

func TestEachLimitIsRefusedByName(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p", "leaf")
	r := startRig(t, rigSpec{
		offers:  singleFile + meshtest.Capability("brief", "max_execution_seconds: 1"),
		aConfig: "limits: {max_pending: 3}",
		bConfig: "limits: {max_children: 2}",
		Spec:    meshtest.Spec{Apps: []meshtest.App{p.App()}},
	})
	offer := func(capabilityID, input string) testpeer.Answer {
		message := p.NewDelegate("b", capabilityID, `{"input":`+input+`}`)
		p.Allow(r.Governance, message)
		return p.Post(r.b, testpeer.Delegate, message)
	}

	t.Run("max_body", func(t *testing.T) {
		large := textOfSize(16 << 20)
		assertNamesLimit(t, r.submit(r.a, large), http.StatusRequestEntityTooLarge, "limits.max_body")
		for n, kind := range map[*meshtest.Node]string{r.b: testpeer.Delegate, r.Governance: testpeer.Record} {
			message := p.Message(n, kind, nil)
			message.Body = []byte(large)
			assertNamesLimit(t, p.Send(message), http.StatusRequestEntityTooLarge, "limits.max_body")
		}
	})
	t.Run("max_nesting", func(t *testing.T) {
		assertNamesLimit(t, r.submit(r.a, nestedBy(129)), http.StatusRequestEntityTooLarge, "limits.max_nesting")
		assertNamesLimit(t, offer("echo", nestedBy(129)), http.StatusUnprocessableEntity, "limits.max_nesting")
		assert.Equal(t, http.StatusAccepted, offer("echo", nestedBy(128)).Status)
	})
	t.Run("max_execution_seconds", func(t *testing.T) {
		id := r.ask("brief")
		arrives(t, "the call to be aborted", r.nextCall().aborted)
		assert.Contains(
			t,
			r.ends(id, protocol.StatusTimeout, protocol.CodeDeadlineExceeded, 1).Error.Message,
			"within 1 s",
		)
	})
	t.Run("max_children", func(t *testing.T) {
		call := r.hold("work")
		defer call.finish()
		for i := range 3 {
			if _, err := call.via(r.b).
				Delegate(t.Context(), meshtest.Request("leaf", `{}`), localclient.Options{}); i < 2 {
				require.NoError(t, err)
			} else {
				refusedWith(t, err, protocol.CodeChildLimit, "limits.max_children")
			}
		}
	})
	t.Run("max_concurrency and max_queue", func(t *testing.T) {
		detached := r.detach(r.hold("single"))
		queued := r.awaitTask(r.ask("single"), agentapi.TaskQueued)
		assertNamesLimit(t, offer("single", `{}`), http.StatusTooManyRequests, "max_queue")
		shed := r.ends(r.ask("single"), protocol.StatusRejected, protocol.CodeOverloaded, 0)
		assert.True(t, shed.Error.Retryable)
		r.succeedsOnce(r.ask("echo"))
		assert.Zero(t, r.started(queued), "a 202 task holds its place")
		r.post(detached, r.b)
		r.nextCall().finish()
		r.succeedsOnce(queued)
	})
	t.Run("max_pending", func(t *testing.T) {
		r.awaitRest()
		lift := r.block("b", protocol.PathDelegate)
		var waiting []protocol.ID
		meshtest.Eventually(t, "three are taken", func() bool {
			if d, err := r.try(r.a, "b", "echo", rigTimeout); err == nil {
				waiting = append(waiting, d.DelegationID)
			}
			return len(waiting) == 3
		})
		assertNamesLimit(t, r.submit(r.a, `{}`), http.StatusTooManyRequests, "limits.max_pending")
		lift()
		r.succeedsOnce(waiting...)
	})
}

func TestABurstPastMaxRequestsIsShedAndTheRestServed(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigSpec{aConfig: "limits: {max_requests: 1}"})
	var shed atomic.Int64
	var taken sync.Map
	meshtest.Eventually(t, "a request is shed", func() bool {
		var burst sync.WaitGroup
		for range 16 {
			burst.Go(func() {
				if answer := r.submit(r.a, `{}`); answer.Status == http.StatusAccepted {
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
		r.succeedsOnce(id.(protocol.ID))
	}
	assert.Contains(t, r.a.Scrape(), fmt.Sprintf(`imdp_shed_total{limit="limits.max_requests"} %d`, shed.Load()))
}

// sendPart sends the start of a request and then nothing more.
func sendPart(t *testing.T, url, text string) *bufio.Reader {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(meshtest.Patience)))
	_, err = io.WriteString(conn, text)
	require.NoError(t, err)
	return bufio.NewReader(conn)
}

// unprovenHead has headers that look right, from app a, with a signature that only the body can disprove.
func unprovenHead(path string, length int) string {
	return fmt.Sprintf(
		"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\nX-AIGP-App-Id: a\r\nX-AIGP-Timestamp: %s\r\nX-AIGP-Signature: hmac-sha256=%064d\r\n",
		path,
		length,
		time.Now().UTC().Format(time.RFC3339),
		0,
	)
}

func TestStalledHeadersAndBodiesAreCutOff(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigSpec{Spec: meshtest.Spec{Env: []string{"IMDP_LIMITS_READ_TIMEOUT=1s"}}})
	call := r.hold("work")
	var headers, bodies []*bufio.Reader
	for _, url := range []string{r.b.URL, r.b.Client.URL, r.Governance.URL, r.Governance.Client.URL} {
		headers = append(headers, sendPart(t, url, ""), sendPart(t, url, "GET /healthz HTTP/1.1\r\nHost: loc"))
	}
	for _, length := range []int{100, 1 << 20} {
		bodies = append(
			bodies,
			sendPart(t, r.b.URL, unprovenHead(protocol.PathDelegate, length)+"\r\n{"),
			sendPart(t, r.Governance.URL, unprovenHead(protocol.PathRequest, length)+"\r\n{"),
			sendPart(
				t,
				r.a.Client.URL,
				unprovenHead("/v1/delegations", length)+"Authorization: Bearer "+r.a.Token+"\r\n\r\n{",
			),
		)
	}
	for i, stalled := range append(bodies, headers...) {
		answer, err := io.ReadAll(stalled)
		require.NoError(t, err, "connection %d was left open", i)
		if i < len(bodies) {
			assert.Contains(t, string(answer), "limits.read_timeout")
		}
	}
	// The limit is on reading a request, not on waiting for its answer.
	d, err := r.a.Get(t.Context(), call.DelegationID, 1500*time.Millisecond)
	require.NoError(t, err)
	assert.Equal(t, protocol.StatusRunning, d.Status)
	call.finish()
	r.succeedsOnce(call.DelegationID)
}

func TestBytesInFlightAreBoundedBeforeAuthentication(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p")
	r := startRig(
		t,
		rigSpec{
			bConfig: "limits: {max_body: 1MiB, bytes_in_flight: 1MiB, read_timeout: 6s}",
			Spec:    meshtest.Spec{Apps: []meshtest.App{p.App()}},
		},
	)
	large := p.NewDelegate("b", "echo", `{"input":`+textOfSize(600<<10)+`}`)
	p.Allow(r.Governance, large)
	message := p.Message(r.b, testpeer.Delegate, large)

	// Each of these stops just before its end, and two are more than the budget.
	almostWhole := unprovenHead(protocol.PathDelegate, 1<<20) + "\r\n" + strings.Repeat("x", 1<<20-1)
	sendPart(t, r.b.URL, almostWhole)
	sendPart(t, r.b.URL, almostWhole)
	meshtest.Eventually(t, "a stalled body is dropped to make room", func() bool {
		require.Equal(t, http.StatusAccepted, p.Send(message).Status)
		return strings.Contains(r.b.Scrape(), `imdp_shed_total{limit="limits.bytes_in_flight"}`)
	})
	r.succeedsOnce(r.ask("echo"))
}

func TestADeadOrHangingPeerDelaysNoOther(t *testing.T) {
	t.Parallel()
	var others []meshtest.App
	for _, id := range []string{"hangs", "dead"} {
		others = append(
			others,
			meshtest.App{ID: id, Capabilities: meshtest.Capability("other"), Agent: meshtest.Agent(meshtest.Echo)},
		)
	}
	r := startRig(t, rigSpec{Spec: meshtest.Spec{Apps: others}})
	for _, n := range []*meshtest.Node{r.a, r.Node("hangs")} {
		meshtest.Eventually(t, n.ID+" knows its peers", func() bool {
			known, err := localclient.Get[agentapi.Capabilities](t.Context(), n.Client, "/v1/capabilities")
			return err == nil && len(known.Unavailable) == 0
		})
	}
	r.Node("dead").Kill()
	r.proxies["hangs"].SetPlan(faultproxy.Always("", faultproxy.Fault{Kind: faultproxy.Hang}))

	// Each of these lanes gets more than it can have under way: a's DELEGATEs to both, and b's results to one.
	const each, callers = 272, 8
	var calling sync.WaitGroup
	for range callers {
		calling.Go(func() {
			for range each / callers {
				_, toHanging := r.try(r.a, "hangs", "other", 120)
				_, toDead := r.try(r.a, "dead", "other", 120)
				_, fromHanging := r.try(r.Node("hangs"), "b", "echo", 120)
				assert.Equal(t, []error{nil, nil, nil}, []error{toHanging, toDead, fromHanging})
			}
		})
	}
	calling.Wait()
	r.awaitRequests("hangs", protocol.PathDelegate, 256)
	r.awaitRequests("hangs", protocol.PathResult, 256)

	// A try hangs for 10 s, so a delegation that waited behind one would time out.
	for range 10 {
		d, err := r.try(r.a, "", "echo", 5)
		require.NoError(t, err)
		r.succeedsOnce(d.DelegationID)
	}
}
