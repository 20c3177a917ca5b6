package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestCallersWithoutAKeyCannotStopHonestWork(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, meshtest.Spec{
		// The read timeout must not close any connection during the test.
		Env:  []string{"IMDP_LIMITS_READ_TIMEOUT=1h"},
		Apps: []meshtest.App{{ID: "a"}, meshtest.Offering("b", "echo", "slow")},
	})
	a := m.Node("a")
	b := m.Node("b")
	a.Env = []string{"IMDP_LIMITS_MAX_CONNECTIONS=16"}
	m.Governance.Env = a.Env
	m.Start()
	forgedDelegate := func(length int) string { return forgedHeaders(protocol.PathDelegate, length) + "\r\n" }
	echo := func(t *testing.T, size int) {
		meshtest.RequireData(t, a.AskAndAwait("echo", textOfSize(size)))
	}

	t.Run("bodies that are announced and not sent", func(t *testing.T) {
		for range 16 {
			dialAndSend(t, b.URL, forgedDelegate(16<<20))
		}
		for range 600 {
			dialAndSend(t, b.URL, forgedDelegate(64<<10)+"{")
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
		meshtest.Receive(t, "the stream to begin", following)
		for _, url := range []string{a.URL, a.Client.URL, m.Governance.URL, m.Governance.Client.URL} {
			oldest := dialAndSend(t, url, "")
			for range 40 {
				dialAndSend(t, url, "")
			}
			_, err := io.ReadAll(oldest)
			require.NoError(t, err, "%s kept its oldest idle connection", url)
		}
		echo(t, 10)
		m.NextCall().Succeed()
		assert.NoError(t, meshtest.Receive(t, "the stream to end", ended), "an authenticated stream was closed")
		a.AwaitMetric(`imdp_shed_total{limit="limits.max_connections"}`)
		m.Governance.AwaitLog("limits.max_connections")
	})

	t.Run("bad signatures and tokens", func(t *testing.T) {
		const tries = 300
		stranger := b.WithToken("wrong")
		for range tries {
			conn := dialAndSend(t, b.URL, forgedDelegate(0))
			_, err := conn.Read(make([]byte, 1))
			require.NoError(t, err)
			_, err = stranger.Do(t.Context(), http.MethodGet, "/v1/peers", nil, nil)
			require.Error(t, err)
		}
		echo(t, 10)
		assert.Regexp(t, fmt.Sprintf(`cause="wrong_signature".* %d\n`, tries), b.Scrape())

		// A daemon that stops logs its last counts.
		b.Stop()
		for _, cause := range []string{"wrong_signature", "wrong_token"} {
			assert.Less(t, strings.Count(b.Log(), cause), tries/2)
			assert.Contains(t, b.Log(), `"cause":"`+cause+`","count":`)
		}
	})
}
