//go:build !linux

package process

// tether does nothing where the kernel cannot end a process group along with this process.
func tether(int) (release func(), err error) { return func() {}, nil }
