package meshtest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience is the limit of every wait. It is long, because a test that passes never reaches it.
const Patience = 60 * time.Second

// Eventually polls until the condition holds. Use it for changes in another process, which send no signal.
// Unlike testify's Eventually, it runs the condition on the test's goroutine, so the condition may use require.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	began := time.Now()
	for !condition() {
		waited := time.Since(began)
		require.Less(t, waited, Patience, "timed out waiting until %s", what)
		// The pause grows, so that a long wait does not take CPU time from other tests.
		time.Sleep(min(5*time.Millisecond+waited/10, 100*time.Millisecond))
	}
}

// Receive waits for a value from a channel, or for the channel to be closed.
func Receive[T any](t testing.TB, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Patience):
		t.Fatalf("timed out waiting for %s", what)
	}
	return value
}
