package ledger

import "time"

// Limit is a kind of window.
type Limit string

// A Budget window counts the tokens of an originator's own budget, and a Rate window ALLOWs. An Abandoned window counts
// the approvals that the apps of a chain gave up before anybody had decided them. NamedBudget gives more kinds.
const (
	Budget    Limit = "budget"
	Rate      Limit = "rate"
	Abandoned Limit = "abandoned"
)

// Window is one period of one holder's limit, in Unix milliseconds.
type Window struct {
	// Holder is an originator, except under a NamedBudget. Its column is called originator.
	Holder     string
	Limit      Limit
	Start, End int64
}

// WindowAt returns the window that contains t. Windows are counted from the Unix epoch, which aligns them to UTC.
func WindowAt(holder string, limit Limit, per time.Duration, t time.Time) Window {
	start := t.UnixMilli() - t.UnixMilli()%per.Milliseconds()
	return Window{holder, limit, start, start + per.Milliseconds()}
}

// Used returns how much of the window is taken, including by this batch.
func (b *Batch) Used(w Window) int64 {
	const query = `SELECT used FROM windows WHERE ends_at = ? AND originator = ? AND kind = ? AND starts_at = ?`
	stored, known := b.cache.used[w]
	if !known {
		b.get([]any{&stored}, query, w.End, w.Holder, string(w.Limit), w.Start)
		remember(b.cache.used, w, stored)
	}
	return stored + b.spent[w]
}

// Spend takes n from the window.
func (b *Batch) Spend(w Window, n int64) { b.spent[w] += n }

func (b *Batch) writeWindows() {
	for w, n := range b.spent {
		if n == 0 {
			continue
		}
		b.tx.Queue(`INSERT INTO windows (ends_at, originator, kind, starts_at, used) VALUES (?, ?, ?, ?, ?)
			ON CONFLICT (ends_at, originator, kind, starts_at) DO UPDATE SET used = windows.used + excluded.used`,
			w.End, w.Holder, string(w.Limit), w.Start, n)
		if _, known := b.cache.used[w]; known {
			b.cache.used[w] += n
		}
	}
}
