package console

import (
	"math"
	"time"

	"github.com/dustin/go-humanize"

	"imdp/internal/governance/money"
)

// chart is money or tokens over time, as stacked bars.
type chart struct {
	Series  []series
	Columns []column
	// Sum is "" if there is nothing to draw.
	Sum string
	// Step is the time that a bar covers, in milliseconds.
	Step          int64
	Levels, Times []tick
}

// series is the parts of one colour. Note, in the legend, follows Label.
type series struct{ Label, Note, Class, Sum string }

type column struct {
	Start time.Time
	bar
	Parts []part
}

type part struct {
	Label, Class, Value string
	Y, Height           percent
}

// point is an addition to the series with the given position. At is in Unix milliseconds.
type point struct {
	series    int
	at, value int64
}

func chartOf(p period, unit money.Unit, all []series, points []point) chart {
	ch := chart{Step: p.step.Milliseconds()}
	first := p.Since.Truncate(p.step)
	var values [][]int64
	for start := first; start.Before(p.Until); start = start.Add(p.step) {
		ch.Columns = append(ch.Columns, column{Start: start})
		values = append(values, make([]int64, len(all)))
	}
	// The period may begin within the first bar, whose label then shows the real start.
	ch.Columns[0].Start = p.Since
	sums, heights := make([]int64, len(all)), make([]int64, len(values))
	var sum, tallest int64
	for _, pt := range points {
		i := (pt.at - first.UnixMilli()) / ch.Step
		values[i][pt.series] += pt.value
		sums[pt.series] += pt.value
		heights[i] += pt.value
		sum += pt.value
		tallest = max(tallest, heights[i])
	}
	if sum == 0 {
		return ch
	}
	ch.Sum = unit.Of(sum).Rounded()
	for i, s := range all {
		if sums[i] > 0 {
			s.Sum = figure(unit, sums[i])
			ch.Series = append(ch.Series, s)
		}
	}
	top := ch.drawLevels(unit, tallest)
	slot := share(1, int64(len(ch.Columns)))
	for i := range ch.Columns {
		col := &ch.Columns[i]
		col.bar = bar{slot * (percent(i) + 0.12), slot * 0.76}
		y := percent(100)
		for j, value := range values[i] {
			if value > 0 {
				height := share(value, top)
				y -= height
				col.Parts = append(col.Parts, part{all[j].Label, all[j].Class, figure(unit, value), y, height})
			}
		}
		if start := col.Start.Truncate(p.step); len(ch.Columns) < 8 || start.Truncate(p.labelEvery).Equal(start) {
			ch.Times = append(ch.Times, tick{slot * (percent(i) + 0.5), timeLabel(start)})
		}
	}
	return ch
}

// drawLevels adds the horizontal lines, and returns the value of the highest.
func (ch *chart) drawLevels(unit money.Unit, tallest int64) int64 {
	const levels = 4
	level := roundUp(float64(tallest) / levels)
	for i := range int64(levels + 1) {
		label := short(i * level)
		if amount := money.Amount(i * level); unit == money.USD && amount < 1000*money.Dollar {
			label = "$" + amount.Decimal()
		} else if unit == money.USD {
			label = "$" + short(int64(amount/money.Dollar))
		}
		ch.Levels = append(ch.Levels, tick{100 - share(i, levels), label})
	}
	return levels * level
}

// figure writes money with its sign, and tokens as a bare number.
func figure(unit money.Unit, n int64) string {
	if unit == money.USD {
		return money.Amount(n).Rounded()
	}
	return humanize.Comma(n)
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
