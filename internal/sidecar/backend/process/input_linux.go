package process

import "golang.org/x/sys/unix"

// HasUnreadInput reports whether the program has yet to read something that was written to Stdin.
func (p *Program) HasUnreadInput() bool {
	pipe, err := p.Stdin.SyscallConn()
	if err != nil {
		return false
	}
	unread := 0
	// Nothing is left to read in a pipe that has been closed.
	_ = pipe.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	return unread > 0
}
