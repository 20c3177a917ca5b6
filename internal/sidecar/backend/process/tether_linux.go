package process

import (
	"errors"

	"golang.org/x/sys/unix"
)

// tether has the kernel kill a process group if this process dies, even of SIGKILL.
//
// PR_SET_PDEATHSIG would reach the group's leader alone. Instead both ends of a pipe, which only this process holds, ask for
// signal-driven I/O with the group as owner and SIGKILL as the signal (fcntl(2)). Whichever end closes first sets off the other.
func tether(group int) (release func(), err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	release = func() { _, _ = unix.Close(ends[0]), unix.Close(ends[1]) }
	for _, end := range ends {
		for _, setting := range [][2]int{{unix.F_SETOWN, -group}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
			// ESRCH means that the group has gone already.
			if _, err := unix.FcntlInt(
				uintptr(end),
				setting[0],
				setting[1],
			); err != nil &&
				!errors.Is(err, unix.ESRCH) {
				release()
				return nil, err
			}
		}
	}
	return release, nil
}
