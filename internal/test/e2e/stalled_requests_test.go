package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

// dialAndSend opens a connection to a listener, sends text, and leaves the connection open.
func dialAndSend(t *testing.T, url, text string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(meshtest.Patience)))
	_, err = io.WriteString(conn, text)
	require.NoError(t, err)
	return conn
}

// forgedHeaders returns the headers of a request from the app a, without the empty line that ends them.
// The receiver needs the body to find out that the signature is wrong.
func forgedHeaders(path string, length int) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\nX-AIGP-App-Id: a\r\n"+
		"X-AIGP-Timestamp: %s\r\nX-AIGP-Signature: hmac-sha256=%064d\r\n",
		path, length, signing.Timestamp(time.Now()), 0)
}

func TestStalledHeadersAndBodiesAreCutOff(t *testing.T) {
	t.Parallel()
	m := startPair(t, pairSpec{Spec: meshtest.Spec{Env: []string{"IMDP_LIMITS_READ_TIMEOUT=1s"}}})
	call := m.hold("work")
	var headers, bodies []net.Conn
	for _, url := range []string{m.b.URL, m.b.Client.URL, m.Governance.URL, m.Governance.Client.URL} {
		headers = append(headers, dialAndSend(t, url, ""), dialAndSend(t, url, "GET /healthz HTTP/1.1\r\nHost: loc"))
	}
	for _, length := range []int{100, 1 << 20} {
		token := "Authorization: Bearer " + m.a.Token + "\r\n"
		bodies = append(bodies,
			dialAndSend(t, m.b.URL, forgedHeaders(protocol.PathDelegate, length)+"\r\n{"),
			dialAndSend(t, m.Governance.URL, forgedHeaders(protocol.PathRequest, length)+"\r\n{"),
			dialAndSend(t, m.a.Client.URL, forgedHeaders("/v1/delegations", length)+token+"\r\n{"))
	}
	for i, stalled := range append(bodies, headers...) {
		answer, err := io.ReadAll(stalled)
		require.NoError(t, err, "connection %d was left open", i)
		if i < len(bodies) {
			assert.Contains(t, string(answer), "limits.read_timeout")
		}
	}
	// The limit is on reading a request, not on waiting for its answer.
	d, err := m.a.Get(t.Context(), call.DelegationID, 1500*time.Millisecond)
	require.NoError(t, err)
	assert.Equal(t, protocol.StatusRunning, d.Status)
	call.Succeed()
	m.awaitSuccess(call.DelegationID)
}

func TestBytesInFlightAreBoundedBeforeAuthentication(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p")
	m := startPair(t, pairSpec{
		bConfig: "limits: {max_body: 1MiB, bytes_in_flight: 1MiB, read_timeout: 6s}",
		Spec:    meshtest.Spec{Apps: []meshtest.App{p.App()}},
	})
	large := p.NewDelegate("b", "echo", `{"input":`+textOfSize(600<<10)+`}`)
	p.Allow(m.Governance, large)
	message := p.Message(m.b, testpeer.Delegate, large)

	// Each of these stops just before its end, and two are more than the budget.
	almostWhole := forgedHeaders(protocol.PathDelegate, 1<<20) + "\r\n" + strings.Repeat("x", 1<<20-1)
	dialAndSend(t, m.b.URL, almostWhole)
	dialAndSend(t, m.b.URL, almostWhole)
	meshtest.Eventually(t, "a stalled body is dropped to make room", func() bool {
		require.Equal(t, http.StatusAccepted, p.Send(message).Status)
		return strings.Contains(m.b.Scrape(), `imdp_shed_total{limit="limits.bytes_in_flight"}`)
	})
	m.awaitSuccess(m.ask("echo"))
}
