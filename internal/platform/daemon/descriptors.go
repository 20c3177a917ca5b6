package daemon

import (
	"sync"
	"syscall"

	"imdp/internal/platform/httpx"
)

// descriptors is shared by all daemons of the process, because the limit on open files is the process's.
var descriptors = sync.OnceValue(func() *httpx.Descriptors {
	// The Go runtime has already raised the soft limit as far as it can.
	openFiles := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &openFiles)
	return httpx.NewDescriptors(connectionLimit(int(min(openFiles.Cur, 1<<30))))
})

// connectionLimit leaves a quarter of the open files, and at least 64, for the store and for outgoing calls.
func connectionLimit(openFiles int) int {
	reserved := max(openFiles/4, 64)
	return max(openFiles-reserved, 16)
}
