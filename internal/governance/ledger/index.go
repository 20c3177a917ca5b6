package ledger

import (
	"context"
	"math"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// An SQL index for each filter would add a page to every decision's commit. So the audit log is indexed afterwards, a
// block at a time, and a search reads the entries after the last block. Block n has the entries from n * blockSize on.
// Entries never change, so any replica may index a block, including those that an older version wrote.

// indexFullBlocks is the loop that keeps the index up to date. It is woken when a block is full.
func (s *Store) indexFullBlocks(ctx context.Context) time.Duration {
	for {
		indexed, err := s.indexNextBlock(ctx)
		if err != nil {
			// The store reports its own failures, and searches are only slower meanwhile.
			return 5 * time.Second
		}
		if !indexed {
			return time.Hour
		}
	}
}

// indexedBlocks returns the number of blocks that the index has, which is the number of the next.
func (s *Store) indexedBlocks(ctx context.Context) (count int64, err error) {
	_, err = sqldb.Get(s.db.Read(ctx), []any{&count}, `SELECT COALESCE(max(block) + 1, 0) FROM audit_blocks`)
	return count, err
}

// indexNextBlock reports false if the next block is not full yet.
func (s *Store) indexNextBlock(ctx context.Context) (indexed bool, _ error) {
	block, err := s.indexedBlocks(ctx)
	if err != nil {
		return false, err
	}
	head, err := s.Head(ctx)
	if err != nil || head.Seq/blockSize <= block {
		return false, err
	}
	summary, err := s.summarise(ctx, block)
	if err != nil {
		return false, err
	}
	var buckets [bucketCount][]byte
	for t, positions := range summary.positions {
		buckets[t.bucket()] = appendPostings(buckets[t.bucket()], t, positions)
	}
	return true, s.db.Tx(func(tx sqldb.Tx) error {
		tx.Queue(`INSERT INTO audit_blocks (block, earliest, latest) VALUES (?, ?, ?) ON CONFLICT DO NOTHING`,
			block, summary.earliest, summary.latest)
		for i, postings := range buckets {
			if postings != nil {
				tx.Queue(`INSERT INTO audit_buckets (id, postings) VALUES (?, ?) ON CONFLICT DO NOTHING`,
					block*bucketCount+int64(i), postings)
			}
		}
		return nil
	})
}

// blockSummary is what the index holds of one block.
type blockSummary struct {
	earliest, latest int64
	positions        map[term][]uint16
}

func (s *Store) summarise(ctx context.Context, block int64) (blockSummary, error) {
	const query = `SELECT seq, at, signer, event, outcome, originator, delegate, capability_id, user_hash,
		delegation_id, reason_code FROM audit WHERE seq >= ? AND seq < ?`
	var seq, at int64
	var user []byte
	var values [byReason + 1]string
	columns := []any{
		&seq, &at, &values[bySigner], &values[byEvent], &values[byOutcome], &values[byOriginator], &values[byDelegate],
		&values[byCapability], &user, &values[byRoot], text(&values[byReason]),
	}
	summary := blockSummary{earliest: math.MaxInt64, positions: map[term][]uint16{}}
	var has terms
	err := s.db.Read(ctx).Query(func(row sqldb.Row) error {
		if err := row.Scan(columns...); err != nil {
			return err
		}
		values[byUser] = string(user)
		values[byRoot] = rootTerm(protocol.ID(values[byRoot]))
		has = has[:0]
		for f, value := range values {
			has = has.with(field(f), value)
		}
		if values[byReason] != "" {
			has = has.with(byReason, anyReason)
		}
		for _, t := range has {
			summary.positions[t] = append(summary.positions[t], uint16(seq%blockSize))
		}
		summary.earliest = min(summary.earliest, at)
		summary.latest = max(summary.latest, at)
		return nil
	}, query, block*blockSize, (block+1)*blockSize)
	return summary, err
}
