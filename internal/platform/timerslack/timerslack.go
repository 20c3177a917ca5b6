// Package timerslack lets Linux wake a daemon's sleeping threads up to a millisecond late. While any system call blocks,
// such as the flush of a commit, the Go runtime's monitor thread sleeps for 20 µs at a time, and those wake-ups take
// about a fifth of a lightly loaded daemon's CPU time. Waits for the network, the disk and locks are not delayed.
//
// It changes a setting of the whole process, so only a main command may use it. On other systems it does nothing.
package timerslack

import "time"

// Relax applies the longer slack to all threads, including later ones.
func Relax() { set(time.Millisecond) }

// Reset applies the kernel's usual slack again. A process inherits its parent's, so call it before starting a program
// that is not imdp.
func Reset() { set(50 * time.Microsecond) }
