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
	limit := int(min(openFiles.Cur, 1<<30))
	// A quarter of the open files, and at least 64, are left for the store and for outgoing calls.
	reserved := max(limit/4, 64)
	return httpx.NewDescriptors(max(limit-reserved, 16))
})
