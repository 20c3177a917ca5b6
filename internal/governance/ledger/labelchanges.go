package ledger

import (
	"cmp"

	"imdp/internal/platform/sqldb"
)

// putLabelChanges stores how the labels of a new directory differ from the last known ones. An app that has left the
// directory keeps its labels. The next audit entry must be that of the publication.
func (b *Batch) putLabelChanges(labels Labels) {
	type label struct{ app, name string }
	last := map[label]string{}
	b.err = cmp.Or(b.err, b.tx.Query(func(row sqldb.Row) error {
		var l label
		var value string
		err := row.Scan(&l.app, &l.name, &value)
		last[l] = value
		return err
	}, `SELECT app_id, name, value FROM label_changes ORDER BY seq`))
	put := func(l label, value string) {
		b.tx.Queue(`INSERT INTO label_changes (app_id, name, seq, value) VALUES (?, ?, ?, ?)`,
			l.app, l.name, b.head.Seq+1, value)
	}
	for app, own := range labels {
		for name, value := range own {
			if last[label{app, name}] != value {
				put(label{app, name}, value)
			}
		}
	}
	for l, value := range last {
		own, listed := labels[l.app]
		if _, kept := own[l.name]; listed && !kept && value != "" {
			put(l, "")
		}
	}
}

// labelOfUsage is the label that the originator of a row of usage had when the row began. For a row that is older than
// the label it is the first value, so a new label also sorts past usage. It takes the label's name twice.
const labelOfUsage = `COALESCE(
	(SELECT value FROM label_changes WHERE app_id = a.originator AND name = ? AND seq < a.first_seq
		ORDER BY seq DESC LIMIT 1),
	(SELECT value FROM label_changes WHERE app_id = a.originator AND name = ? ORDER BY seq LIMIT 1), '')`
