package console

import (
	"cmp"
	"time"

	"imdp/internal/governance/ledger"
)

const day = 24 * time.Hour

// periodNames are the values of ?period. The first is the default.
var periodNames = []string{"24h", "7d", "30d"}

// periodSize is a period's length, that of one bar in its chart, and the time between the chart's labels.
type periodSize struct{ length, step, labelEvery time.Duration }

var periodSizes = map[string]periodSize{
	"24h": {day, time.Hour, 6 * time.Hour}, "7d": {7 * day, 6 * time.Hour, 2 * day}, "30d": {30 * day, day, 7 * day},
}

// period is the whole hours that a page sums up.
type period struct {
	Since, Until time.Time
	// Cut is set if Since is later than was asked for, because the mesh has too many routes to sum quickly.
	Cut bool
	// Earlier is the address of the period before.
	Earlier string
	periodSize
}

// Names lists the periods on offer.
func (period) Names() []string { return periodNames }

func (p period) filter() ledger.Filter { return ledger.Filter{Since: p.Since, Until: p.Until} }

// period ends with the bar that holds the present, or the moment before ?until.
func (c *Console) period(v *visit) (period, error) {
	name, fault := v.choice("period", periodNames)
	if fault != nil {
		return period{}, fault
	}
	size, last := periodSizes[cmp.Or(name, periodNames[0])], v.now
	if !v.until.IsZero() {
		last = v.until.Add(-time.Millisecond)
	}
	until, wanted := last.Truncate(time.Hour).Add(time.Hour), last.Truncate(size.step).Add(size.step-size.length)
	since, err := c.opts.Ledger.Reach(v.ctx, wanted, until)
	return period{
		since.UTC(),
		until.UTC(),
		since.After(wanted),
		v.With("until", since.UTC().Format(formTime)),
		size,
	}, err
}
