// Package ports gives tests loopback ports for processes that bind them later.
package ports

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// Reserve holds n consecutive loopback ports until the test ends, and returns the first. The ports are below the
// range that outgoing connections use, and a lock file keeps other tests away from them. So a process that is killed
// can bind them again.
func Reserve(t testing.TB, n int) int {
	t.Helper()
	for range 200 {
		first := 12_000 + rand.IntN(20_000-n)
		free := 0
		for free < n && take(t, first+free) {
			free++
		}
		if free == n {
			return first
		}
	}
	t.Fatal("no free loopback ports")
	return 0
}

func take(t testing.TB, port int) bool {
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("imdp-ports-%d", os.Getuid()))
	require.NoError(t, os.MkdirAll(dir, 0o700))
	lock := flock.New(filepath.Join(dir, fmt.Sprint(port)))
	if locked, _ := lock.TryLock(); !locked {
		return false
	}
	t.Cleanup(func() { lock.Close() })
	listener, err := net.Listen("tcp", Address(port))
	return err == nil && listener.Close() == nil
}

// Address returns a loopback port as host:port.
func Address(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// AwaitListener waits until a reserved port takes connections.
func AwaitListener(t testing.TB, port int) {
	t.Helper()
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", Address(port))
		return err == nil && conn.Close() == nil
	}, time.Minute, 10*time.Millisecond, "nothing listens on port %d", port)
}
