package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
	"imdp/internal/test/kit/meshtest"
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

// forgedHeaders start a DELEGATE from the app a. Only the body can show that the signature is wrong.
func forgedHeaders(length int) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\nX-AIGP-App-Id: a\r\n"+
		"X-AIGP-Timestamp: %s\r\nX-AIGP-Signature: hmac-sha256=%064d\r\n\r\n",
		protocol.PathDelegate, length, signing.Timestamp(time.Now()), 0)
}

func TestCallersWithoutAKeyCannotStopHonestWork(t *testing.T) {
	t.Parallel()
	finish := make(chan struct{})
	work := func(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
		if task.CapabilityID == "slow" {
			select {
			case <-finish:
			case <-ctx.Done():
			}
		}
		return meshtest.Echo(ctx, task)
	}
	m := meshtest.New(t, meshtest.Spec{
		// The read timeout must not close any connection during the test.
		Env: []string{"IMDP_LIMITS_READ_TIMEOUT=1h"},
		Apps: []meshtest.App{
			{ID: "a"},
			{
				ID:           "b",
				Capabilities: meshtest.Capability("echo") + meshtest.Capability("slow"),
				Agent:        meshtest.Agent(work),
			},
		},
	})
	a := m.Node("a")
	b := m.Node("b")
	a.Env = []string{"IMDP_LIMITS_MAX_CONNECTIONS=16"}
	m.Governance.Env = a.Env
	m.Start()
	echo := func(t *testing.T, size int) {
		d := a.Ask("echo", `"`+strings.Repeat("x", size)+`"`)
		assert.Equal(t, protocol.StatusSuccess, a.Await(d.DelegationID).Status)
	}

	t.Run("bodies that are announced and not sent", func(t *testing.T) {
		for range 16 {
			dialAndSend(t, b.URL, forgedHeaders(16<<20))
		}
		for range 600 {
			dialAndSend(t, b.URL, forgedHeaders(64<<10)+"{")
		}
		echo(t, 10)
		echo(t, 200<<10)
	})

	t.Run("idle connections", func(t *testing.T) {
		following := make(chan struct{}, 10)
		ended := make(chan error, 1)
		slow := a.Ask("slow", "1")
		go func() {
			_, err := a.Follow(t.Context(), slow.DelegationID, func(localclient.Event) { following <- struct{}{} })
			ended <- err
		}()
		<-following
		for _, url := range []string{a.URL, a.Client.URL, m.Governance.URL, m.Governance.Client.URL} {
			oldest := dialAndSend(t, url, "")
			for range 40 {
				dialAndSend(t, url, "")
			}
			_, err := io.ReadAll(oldest)
			require.NoError(t, err, "%s kept its oldest idle connection", url)
		}
		echo(t, 10)
		close(finish)
		assert.NoError(t, <-ended, "an authenticated stream is never closed to make room")
		assert.Contains(t, a.Scrape(), `imdp_shed_total{limit="limits.max_connections"}`)
		assert.Contains(t, m.Governance.Log(), "limits.max_connections")
	})

	t.Run("bad signatures and tokens", func(t *testing.T) {
		const tries = 300
		stranger := &localclient.Client{URL: b.Client.URL, Token: "wrong", Transport: m.Transport}
		for range tries {
			conn := dialAndSend(t, b.URL, forgedHeaders(0))
			_, err := conn.Read(make([]byte, 1))
			require.NoError(t, err)
			_, err = stranger.Do(t.Context(), http.MethodGet, "/v1/peers", nil, nil)
			require.Error(t, err)
		}
		echo(t, 10)
		assert.Regexp(t, fmt.Sprintf(`cause="wrong_signature".* %d\n`, tries), b.Scrape())

		// A daemon that stops logs its last counts.
		b.Signal(syscall.SIGTERM)
		b.Wait()
		for _, cause := range []string{"wrong_signature", "wrong_token"} {
			assert.Less(t, strings.Count(b.Log(), cause), tries/2)
			assert.Contains(t, b.Log(), `"cause":"`+cause+`","count":`)
		}
	})
}
