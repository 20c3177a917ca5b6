//go:build !linux

package supervisor

import "os"

// Binary names the running binary. If it cannot be found, the name is empty and starting it fails.
func Binary() string {
	path, _ := os.Executable()
	return path
}

// adoptOrphans does nothing here, so only the program's process group can be killed.
func adoptOrphans() {}

// newKillSwitch returns a function that does nothing, since here the kernel cannot end a process group together with
// this process.
func newKillSwitch() (func(group int), error) { return func(int) {}, nil }
