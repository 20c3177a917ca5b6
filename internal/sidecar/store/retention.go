package store

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// purgeBatch keeps each deletion short, because other writes wait for it.
const purgeBatch = 200

// owedTime is added to the retention of a row that owes governance a message. Such a message may wait for a grant to
// lapse, and the shortest `retention` is less than that.
const owedTime = protocol.GrantLife + 3*time.Second

// Abandoned is a message that had not been delivered when retention removed its row.
type Abandoned struct {
	Kind protocol.MessageType
	ID   protocol.ID
}

// expiringTable describes a table whose rows are deleted after `retention`.
type expiringTable struct {
	name string
	// message is what an ended row has yet to send if its send_at is set.
	message protocol.MessageType
	// toGovernance is what it has yet to send to governance if the column owedColumn is set.
	toGovernance protocol.MessageType
	owedColumn   string
	// isNeeded is the SQL condition for a row that another row still depends on.
	isNeeded string
}

// answerIsKept keeps a question for as long as its answer, because an A2A client finds the answer by the question's id.
const answerIsKept = `answered_by IS NOT NULL
	AND EXISTS (SELECT 1 FROM delegations AS answer WHERE answer.ref = delegations.answered_by)`

var expiringTables = []expiringTable{
	{
		name: "delegations", message: protocol.TypeCancel, toGovernance: protocol.TypeRecord, owedColumn: "record_owed",
		isNeeded: answerIsKept,
	},
	{
		name:         "tasks",
		message:      protocol.TypeDelegateResult,
		toGovernance: protocol.TypeVerify,
		owedColumn:   "verify_owed",
		isNeeded:     `FALSE`,
	},
}

// Purge deletes the rows that ended before cutoff, and then the contracts that are no longer used. The cutoff must
// be derived from s.Now. Purge calls abandoned for each undelivered message of a deleted row. A row stays for as
// long as its question can be answered.
func (s *Store) Purge(ctx context.Context, cutoff time.Time, abandoned func(Abandoned)) error {
	if err := s.purgeQuestionContexts(ctx); err != nil {
		return err
	}
	if err := s.purgeLargeContexts(ctx); err != nil {
		return err
	}
	for _, table := range expiringTables {
		if err := s.purgeTable(ctx, table, cutoff, abandoned); err != nil {
			return err
		}
	}
	if err := s.purgeAccounts(ctx, cutoff, abandoned); err != nil {
		return err
	}
	return s.purgeContracts(ctx)
}

// purgeTable goes through the table from its oldest row, and stops at the first batch that was created after the
// cutoff. That way it needs no index on ended_at.
func (s *Store) purgeTable(ctx context.Context, t expiringTable, cutoff time.Time, abandoned func(Abandoned)) error {
	nextBatch := `SELECT COALESCE(MAX(seq), 0), MIN(created_at), MIN(ended_at)
		FROM (SELECT seq, created_at, CASE WHEN question_until IS NULL THEN ended_at END AS ended_at
			FROM ` + t.name + ` WHERE seq > ? ORDER BY seq LIMIT ?) AS batch`
	var after int64
	for {
		var last int64
		var oldest, firstEnd time.Time
		targets := []any{&last, moment{&oldest}, moment{&firstEnd}}
		_, err := sqldb.Get(s.db.Read(ctx), targets, nextBatch, after, purgeBatch)
		if err != nil || last == 0 || oldest.After(cutoff) {
			return err
		}
		if firstEnd.IsZero() || firstEnd.After(cutoff) {
			// Waits for approval and for answers can outlast `retention`, and must not cost a write in every run.
			after = last
			continue
		}
		lost, err := s.deleteEnded(t, after, last, cutoff)
		if err != nil {
			return err
		}
		for _, message := range lost {
			abandoned(message)
		}
		after = last
	}
}

// deleteEnded deletes the expired rows in one range of seq, and returns their undelivered messages.
func (s *Store) deleteEnded(t expiringTable, after, last int64, cutoff time.Time) (lost []Abandoned, err error) {
	// A row with an undelivered message stays until its deadline. Until then the peer may resend its DELEGATE, which
	// must find the row.
	query := `DELETE FROM ` + t.name + `
		WHERE seq > ? AND seq <= ? AND ended_at < ? AND (send_at IS NULL OR deadline < ?) AND question_until IS NULL
			AND (` + t.owedColumn + ` IS NULL OR ended_at < ?) AND NOT (` + t.isNeeded + `)
		RETURNING ref, send_at IS NOT NULL, ` + t.owedColumn + ` IS NOT NULL`
	collect := func(row sqldb.Row) error {
		var ref string
		var owesMessage, owesGovernance bool
		err := row.Scan(&ref, &owesMessage, &owesGovernance)
		if owesMessage {
			lost = append(lost, Abandoned{Kind: t.message, ID: TaskRef(ref).ID()})
		}
		if owesGovernance {
			lost = append(lost, Abandoned{Kind: t.toGovernance, ID: TaskRef(ref).ID()})
		}
		return err
	}
	err = s.db.Tx(func(tx sqldb.Tx) error {
		lost = nil
		return tx.Query(collect, query, after, last, millis(cutoff), millis(s.Now()),
			millis(cutoff.Add(-owedTime)))
	})
	return lost, err
}
