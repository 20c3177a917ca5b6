package ledger

import (
	"cmp"
	"context"
	"math"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Labels holds the labels of each app that the directory lists. It must not be changed.
type Labels map[string]map[string]string

// publishedLabels are the labels of one version of the directory.
type publishedLabels struct {
	version int64
	labels  Labels
}

// Labels returns the labels in the stored directory.
func (b *Batch) Labels() Labels {
	c := b.cache
	if c.labelsAreCurrent {
		return c.labels.labels
	}
	if version := b.DirectoryVersion(); version != c.labels.version {
		var stored []byte
		b.get([]any{&stored}, `SELECT labels FROM labels ORDER BY seq DESC LIMIT 1`)
		labels, err := decodeLabels(stored)
		b.err = cmp.Or(b.err, err)
		c.labels = publishedLabels{version, labels}
	}
	c.labelsAreCurrent = true
	return c.labels.labels
}

// Labels returns the labels in the stored directory.
func (s *Store) Labels(ctx context.Context) (Labels, error) {
	return (&labelHistory{store: s}).at(ctx, math.MaxInt64)
}

// putLabels stores the labels of a new directory. The next audit entry must be that of its publication.
func (b *Batch) putLabels(version int64, apps []protocol.DirectoryApp) {
	labels := make(Labels, len(apps))
	for _, app := range apps {
		labels[app.AppID] = app.Labels
	}
	b.tx.Queue(`INSERT INTO labels (seq, labels) VALUES (?, ?)`, b.head.Seq+1, protocol.Marshal(labels))
	b.putLabelChanges(labels)
	b.cache.labels = publishedLabels{version, labels}
	b.cache.labelsAreCurrent = true
}

func decodeLabels(stored []byte) (labels Labels, err error) {
	if stored != nil {
		err = decodeJSON(stored, &labels, "the labels")
	}
	return labels, err
}

// pruneLabels deletes the labels that were replaced before the oldest stored delegation was made.
const pruneLabels = `DELETE FROM labels WHERE seq <
	(SELECT max(seq) FROM labels WHERE seq < COALESCE((SELECT min(seq) FROM delegations), ?))`

// labelHistory finds past labels for a rising series of audit entries.
type labelHistory struct {
	store  *Store
	labels Labels
	// until is the entry at which labels were replaced.
	until int64
}

func (h *labelHistory) at(ctx context.Context, seq int64) (Labels, error) {
	if seq < h.until {
		return h.labels, nil
	}
	var stored []byte
	_, err := sqldb.Get(h.store.db.Read(ctx), []any{&stored, &h.until}, `SELECT
		(SELECT labels FROM labels WHERE seq < ? ORDER BY seq DESC LIMIT 1),
		COALESCE((SELECT min(seq) FROM labels WHERE seq > ?), ?)`, seq, seq, int64(math.MaxInt64))
	if err != nil {
		return nil, err
	}
	h.labels, err = decodeLabels(stored)
	return h.labels, err
}
