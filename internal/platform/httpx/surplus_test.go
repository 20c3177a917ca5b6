package httpx

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyTheConnectionsOfABurstAreClosedEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int64
		serve := func(conn net.Conn) {
			defer open.Add(-1)
			for requests := bufio.NewReader(conn); ; {
				if _, err := http.ReadRequest(requests); err != nil {
					return
				}
				time.Sleep(time.Second)
				_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
			}
		}
		transport := &http.Transport{MaxIdleConnsPerHost: 256}
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
			client, server := net.Pipe()
			open.Add(1)
			go serve(server)
			return client, nil
		}
		closeSurplusAfterBursts(transport)
		openAfter := func(calls int) int {
			var callers sync.WaitGroup
			for range calls {
				callers.Go(func() {
					request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://peer.test", nil)
					if response, err := transport.RoundTrip(request); assert.NoError(t, err) {
						response.Body.Close()
					}
				})
			}
			callers.Wait()
			time.Sleep(surplusTime)
			synctest.Wait()
			return int(open.Load())
		}
		assert.Equal(t, 2, openAfter(2))
		assert.Zero(t, openAfter(2*burstDials))
		assert.Equal(t, 2, openAfter(2))
		assert.Zero(t, openAfter(2*burstDials))
	})
}
