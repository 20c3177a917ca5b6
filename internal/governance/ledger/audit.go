package ledger

import (
	"context"
	"slices"
	"strings"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

const (
	entryColumns     = 26
	entriesPerInsert = 8
)

const insertEntries = `INSERT INTO audit (
	seq, at, event, signer, delegation_id, parent_id, originator, delegate, capability_id,
	outcome, reason_code, reason, rule_id, error_code, duration_ms, settlement, tokens,
	policy_sha256, context_sha256, result_sha256, user_hash, version, hash, facts_sha256, user_verified, usd) VALUES `

// entryRow has a parameter for each column of insertEntries.
var entryRow = placeholders(entryColumns)

// writeEntries inserts several entries with each statement, which costs less than one statement for each.
func writeEntries(tx sqldb.Tx, at time.Time, entries []audit.Entry) {
	for some := range slices.Chunk(entries, entriesPerInsert) {
		values := make([]any, 0, len(some)*entryColumns)
		for _, e := range some {
			values = append(values,
				e.Seq, at.UnixMilli(), string(e.Event), e.Signer, string(e.DelegationID), optional(e.ParentID),
				e.Originator, e.Delegate, e.CapabilityID, e.Outcome, optional(e.ReasonCode), optional(e.Reason),
				optional(e.RuleID), optional(e.ErrorCode), e.DurationMS, optional(e.Settlement), e.Tokens,
				optionalBinary(e.PolicySHA256), optionalBinary(e.ContextSHA256), optionalBinary(e.ResultSHA256),
				optionalBinary(e.UserHash), int64(e.Version), binary(e.Hash), optionalBinary(e.FactsSHA256),
				oneIf(e.UserVerified), int64(e.USD),
			)
		}
		tx.Queue(insertEntries+entryRow+strings.Repeat(", "+entryRow, len(some)-1), values...)
	}
}

// selectEntries is the start of a query whose rows scanEntry reads.
const selectEntries = `SELECT a.seq, a.at, a.event, a.signer, a.delegation_id, a.parent_id,
	a.originator, a.delegate, a.capability_id, a.outcome, a.reason_code, a.reason,
	a.rule_id, a.error_code, a.duration_ms, a.settlement, a.tokens,
	a.policy_sha256, a.context_sha256, a.result_sha256, a.user_hash, a.version, a.hash, u.user_id, u.salt,
	a.facts_sha256, a.user_verified = 1, a.usd
	FROM audit a LEFT JOIN users u ON u.user_hash = a.user_hash`

func scanEntry(row sqldb.Row) (e audit.Entry, err error) {
	var at int64
	err = row.Scan(&e.Seq, &at, text(&e.Event), &e.Signer, text(&e.DelegationID), text(&e.ParentID),
		&e.Originator, &e.Delegate, &e.CapabilityID, &e.Outcome, text(&e.ReasonCode), text(&e.Reason),
		text(&e.RuleID), text(&e.ErrorCode), &e.DurationMS, text(&e.Settlement), &e.Tokens,
		digest(&e.PolicySHA256), digest(&e.ContextSHA256), digest(&e.ResultSHA256),
		digest(&e.UserHash), &e.Version, digest(&e.Hash), text(&e.UserID), text(&e.UserSalt), digest(&e.FactsSHA256),
		&e.UserVerified, (*int64)(&e.USD))
	e.Time = audit.Time(time.UnixMilli(at))
	return e, err
}

// AuditQuery asks for up to Limit entries after the one numbered After.
type AuditQuery struct {
	Filter
	// DelegationID, if it is a root's, also finds the rest of its chain.
	DelegationID           protocol.ID
	Signer, Event, Outcome string
	After, Limit           int64
}

// Audit reads a page of the log, oldest first. The page has no entry that is newer than its Head.
func (s *Store) Audit(ctx context.Context, q AuditQuery) (page audit.Page[audit.Entry], err error) {
	page.Head, err = s.Head(ctx)
	if err != nil {
		return page, err
	}
	where := q.where("a.at")
	where.Equal("a.signer", q.Signer)
	where.Equal("a.event", q.Event)
	where.Equal("a.outcome", q.Outcome)
	if id := string(q.DelegationID); id != "" {
		where.And(
			"(a.delegation_id = ? OR a.parent_id IS NOT NULL AND substr(a.delegation_id, 1, ?) = ?)",
			id, len(id)+1, id+"~")
	}
	l := lookup{Filter: q.Filter, seqs: span{min(q.After, page.Head.Seq) + 1, page.Head.Seq}, order: oldestFirst}
	l.terms = l.terms.with(bySigner, q.Signer).with(byEvent, q.Event).with(byOutcome, q.Outcome).
		with(byRoot, rootTerm(q.DelegationID))
	rows, err := search(ctx, s, l, int(q.Limit)+1, scanEntry, selectEntries, where)
	found := pageOf(rows, int(q.Limit), seqOfEntry)
	page.Entries = found.Rows
	page.Next = found.Next
	return page, err
}

func seqOfEntry(e audit.Entry) int64 { return e.Seq }
