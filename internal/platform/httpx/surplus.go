package httpx

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// After every burstDials new connections, a transport waits for surplusTime and then closes those that are unused.
const (
	burstDials  = 16
	surplusTime = 15 * time.Second
)

// closeSurplusAfterBursts frees the connections that a burst of calls has opened. Each holds about 40 KiB at both of
// its ends, and net/http would keep a hundred of them for as long as it keeps the one that a quiet caller needs.
func closeSurplusAfterBursts(transport *http.Transport) {
	dial := transport.DialContext
	var dials atomic.Int64
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if dials.Add(1) == burstDials {
			time.AfterFunc(surplusTime, func() {
				dials.Store(0)
				transport.CloseIdleConnections()
			})
		}
		return dial(ctx, network, address)
	}
}
