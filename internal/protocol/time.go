package protocol

import "time"

// FromMillis converts Unix milliseconds to a time in UTC. Zero stands for no time, and gives the zero Time.
func FromMillis(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms).UTC()
}
