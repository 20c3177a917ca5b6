package console

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// short writes a number in a few characters, such as 12.5k.
func short(n int64) string {
	return strings.NewReplacer(" ", "", "G", "B").Replace(humanize.SIWithDigits(float64(n), 1, ""))
}

// count is a number with its noun.
func count(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}

// duration writes milliseconds in at most two units.
func duration(ms int64) string {
	two := func(n, per int64, large, small string) string {
		if n%per == 0 {
			return fmt.Sprintf("%d %s", n/per, large)
		}
		return fmt.Sprintf("%d %s %d %s", n/per, large, n%per, small)
	}
	switch seconds := ms / 1000; {
	case seconds < 1:
		return fmt.Sprintf("%d ms", ms)
	case seconds < 60:
		return humanize.FtoaWithDigits(float64(ms)/1000, 2) + " s"
	case seconds < 3600:
		return two(seconds, 60, "min", "s")
	case seconds < 48*3600:
		return two(seconds/60, 60, "h", "min")
	default:
		return two(seconds/3600, 24, "d", "h")
	}
}

// stamp writes Unix milliseconds to the second.
func stamp(ms int64) string { return time.UnixMilli(ms).UTC().Format(time.DateTime) }

func minute(t time.Time) string { return t.UTC().Format("2006-01-02 15:04") }

// percent is an SVG length. Drawings set sizes in attributes, because the content policy forbids inline styles.
type percent float64

func (p percent) String() string { return fmt.Sprintf("%.2f%%", float64(p)) }

// share returns part as a percentage of whole, limited to the range from 0 to 100.
func share(part, whole int64) percent {
	return percent(100 * min(max(float64(part)/float64(max(whole, 1)), 0), 1))
}
