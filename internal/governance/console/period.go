package console

import (
	"cmp"
	"time"

	"imdp/internal/governance/api"
	"imdp/internal/governance/ledger"
)

const day = 24 * time.Hour

// periodNames are the values of ?period. The first is the default.
var periodNames = []string{"24h", "7d", "30d"}

// periodSize holds a period's length, the time that one bar of its chart covers, and the time between labels.
type periodSize struct{ length, step, labelEvery time.Duration }

var periodSizes = map[string]periodSize{
	"24h": {day, time.Hour, 6 * time.Hour}, "7d": {7 * day, 6 * time.Hour, 2 * day}, "30d": {30 * day, day, 7 * day},
}

// period is the whole hours that a page sums up.
type period struct {
	Since, Until time.Time
	// Earlier is the address of the period before.
	Earlier string
	periodSize
}

// Names lists the periods on offer.
func (period) Names() []string { return periodNames }

func (p period) filter() ledger.Filter { return ledger.Filter{Since: p.Since, Until: p.Until} }

// period reads the period from the query. It ends with the current hour, or with the hour before ?until.
func (v *visit) period() (period, error) {
	name, fault := api.QueryChoice(v.Query, "period", periodNames...)
	if fault != nil {
		return period{}, fault
	}
	size := periodSizes[cmp.Or(name, periodNames[0])]
	last := v.now
	if !v.until.IsZero() {
		last = v.until.Add(-time.Millisecond)
	}
	until := last.Truncate(time.Hour).Add(time.Hour)
	since := last.Truncate(size.step).Add(size.step - size.length)
	return period{
		Since:      since.UTC(),
		Until:      until.UTC(),
		Earlier:    v.With("until", since.UTC().Format(formTime)),
		periodSize: size,
	}, nil
}
