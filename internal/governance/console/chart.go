package console

import (
	"math"
	"time"

	"imdp/internal/governance/ledger"
)

// chart is tokens over time, as stacked bars.
type chart struct {
	Columns []column
	Sum     column
	// Step is the time that a bar covers, in milliseconds.
	Step          int64
	Levels, Times []tick
}

type column struct {
	Start                       time.Time
	Reported, Assumed, Reserved int64
	bar
	Parts []part
}

// Total is its tokens of every settlement.
func (c column) Total() int64 { return c.Reported + c.Assumed + c.Reserved }

func (c *column) add(s ledger.Spending) {
	c.Reported += s.Reported
	c.Assumed += s.Assumed
	c.Reserved += s.Reserved
}

type part struct {
	Class     string
	Y, Height percent
}

func chartOf(p period, spendings []ledger.Spending) chart {
	ch := chart{Step: p.step.Milliseconds()}
	first := p.Since.Truncate(p.step)
	for start := first; start.Before(p.Until); start = start.Add(p.step) {
		ch.Columns = append(ch.Columns, column{Start: start})
	}
	// The period may begin within the first bar, whose label then shows the real start.
	ch.Columns[0].Start = p.Since
	var tallest int64
	for _, s := range spendings {
		col := &ch.Columns[(s.Hour-first.UnixMilli())/ch.Step]
		col.add(s)
		ch.Sum.add(s)
		tallest = max(tallest, col.Total())
	}
	const levels = 4
	level := roundUp(float64(tallest) / levels)
	for i := range int64(levels + 1) {
		ch.Levels = append(ch.Levels, tick{100 - share(i, levels), short(i * level)})
	}
	slot := share(1, int64(len(ch.Columns)))
	for i := range ch.Columns {
		col := &ch.Columns[i]
		top := percent(100)
		col.bar = bar{slot * (percent(i) + 0.12), slot * 0.76}
		stack := func(class string, tokens int64) {
			if tokens > 0 {
				height := share(tokens, levels*level)
				top -= height
				col.Parts = append(col.Parts, part{class, top, height})
			}
		}
		stack("reported", col.Reported)
		stack("assumed", col.Assumed)
		stack("reserved", col.Reserved)
		if start := col.Start.Truncate(p.step); len(ch.Columns) < 8 || start.Truncate(p.labelEvery).Equal(start) {
			ch.Times = append(ch.Times, tick{slot * (percent(i) + 0.5), timeLabel(start)})
		}
	}
	return ch
}

func timeLabel(t time.Time) string {
	if t.Hour() == 0 {
		return t.Format("Jan 2")
	}
	return t.Format("15:04")
}

// roundUp returns the first of 1, 2, 3, 5, 10, 20 and so on that is at least n.
func roundUp(n float64) int64 {
	unit := math.Pow(10, math.Floor(math.Log10(max(n, 1))))
	for _, times := range []float64{1, 2, 3, 5} {
		if times*unit >= n {
			return int64(times * unit)
		}
	}
	return int64(10 * unit)
}
