package process

import (
	"errors"

	"golang.org/x/sys/unix"
)

// ownBinary names the running binary, even after an upgrade has replaced its file.
func ownBinary() string { return "/proc/self/exe" }

// adoptOrphans makes this process the parent of every descendant whose own parent exits.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// killGroupOnDeath has the kernel kill a process group if this process dies, even of SIGKILL.
//
// PR_SET_PDEATHSIG would reach only the group's leader. Instead, both ends of a pipe that only this process holds ask
// for signal-driven I/O, with the group as owner and SIGKILL as the signal (see fcntl(2)). When one end closes, the
// other sends the signal.
func killGroupOnDeath(group int) (disarm func(), err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	disarm = func() {
		_ = unix.Close(ends[0])
		_ = unix.Close(ends[1])
	}
	settings := []struct{ command, value int }{
		{unix.F_SETOWN, -group},
		{unix.F_SETSIG, int(unix.SIGKILL)},
		{unix.F_SETFL, unix.O_ASYNC},
	}
	for _, end := range ends {
		for _, setting := range settings {
			_, err := unix.FcntlInt(uintptr(end), setting.command, setting.value)
			// ESRCH means that the group is gone already.
			if err != nil && !errors.Is(err, unix.ESRCH) {
				disarm()
				return nil, err
			}
		}
	}
	return disarm, nil
}
