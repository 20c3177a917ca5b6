package supervisor

import "golang.org/x/sys/unix"

// Binary names the running binary, even after an upgrade has replaced its file.
func Binary() string { return "/proc/self/exe" }

// adoptOrphans makes this process the parent of every descendant whose own parent exits.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// newKillSwitch returns a function that names the process group for the kernel to kill if this process dies, even of
// SIGKILL. The kernel refers to the group itself and not to its number, so a later group with that number is safe.
//
// PR_SET_PDEATHSIG would reach only the group's leader. Instead, both ends of a pipe that only this process holds ask
// for signal-driven I/O, with the group as owner and SIGKILL as the signal (see fcntl(2)). When one end closes, the
// other sends the signal.
func newKillSwitch() (func(group int), error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	set := func(setting, value int) {
		for _, end := range ends {
			// On a pipe of our own this fails only if the group is gone already.
			_, _ = unix.FcntlInt(uintptr(end), setting, value)
		}
	}
	set(unix.F_SETSIG, int(unix.SIGKILL))
	set(unix.F_SETFL, unix.O_ASYNC)
	return func(group int) { set(unix.F_SETOWN, -group) }, nil
}
