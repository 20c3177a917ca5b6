package condition

import (
	"regexp"
	"sync"
	"time"

	// The image has no files of time zones.
	_ "time/tzdata"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// zoneOffset matches a zone that is given as an offset from UTC, which CEL reads by itself.
var zoneOffset = regexp.MustCompile(`^[+-]?([01]?\d|2[0-3]):[0-5]\d$`)

// zones holds a *time.Location for each zone that a condition names. CEL would read the zone's file on each evaluation.
var zones sync.Map

// loadZone reports whether a zone exists. "Local" is refused, because replicas could disagree on it.
func loadZone(name string) bool {
	zone, err := time.LoadLocation(name)
	if err != nil || zone == time.Local {
		return false
	}
	zones.Store(name, zone)
	return true
}

// wallClock returns the time at which a clock in UTC shows what a clock in a loaded zone shows at the given time.
func wallClock(timestamp, name ref.Val) ref.Val {
	at, ok := timestamp.(types.Timestamp)
	if !ok {
		return failure("a timestamp is needed, and the value is %s", kindOf(timestamp))
	}
	zone, _ := zones.Load(name.Value())
	_, offset := at.In(zone.(*time.Location)).Zone()
	return types.Timestamp{Time: at.Time.Add(time.Duration(offset) * time.Second).UTC()}
}
