package timerslack

import (
	"syscall"
	"time"
)

// set ignores a failure, which costs only CPU time. A binary that is built with cgo always fails.
func set(slack time.Duration) {
	_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(slack.Nanoseconds()), 0)
}
