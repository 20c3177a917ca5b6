//go:build !linux

package process

import "os"

// ownBinary names the running binary. If it cannot be found, the name is empty and starting it fails.
func ownBinary() string {
	path, _ := os.Executable()
	return path
}

// adoptOrphans does nothing here, so only the program's process group can be killed.
func adoptOrphans() {}

// killGroupOnDeath does nothing here, where the kernel cannot end a process group together with this process.
func killGroupOnDeath(int) (disarm func(), err error) { return func() {}, nil }
