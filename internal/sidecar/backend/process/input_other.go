//go:build !linux

package process

// HasUnreadInput reports false, because only Linux tells the writer of a pipe how much is in it.
func (*Program) HasUnreadInput() bool { return false }
