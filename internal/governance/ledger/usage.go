package ledger

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Counts sums up some delegations: by decision, by how they ended, and their tokens by settlement.
type Counts struct {
	Delegations int64 `json:"delegations"`
	Allowed     int64 `json:"allowed"`
	Denied      int64 `json:"denied"`
	Success     int64 `json:"success"`
	Partial     int64 `json:"partial"`
	Failed      int64 `json:"failed"`
	Timeout     int64 `json:"timeout"`
	Rejected    int64 `json:"rejected"`
	Expired     int64 `json:"expired"`
	Reserved    int64 `json:"reserved_tokens"`
	Reported    int64 `json:"reported_tokens"`
	Assumed     int64 `json:"assumed_tokens"`
}

// countColumns are the columns of usage that Counts.fields stands for, in its order.
const countColumns = "delegations, allowed, denied, success, partial, failed, timeout, rejected, expired, reserved, reported, assumed"

func (c *Counts) fields() [12]*int64 {
	return [...]*int64{
		&c.Delegations,
		&c.Allowed,
		&c.Denied,
		&c.Success,
		&c.Partial,
		&c.Failed,
		&c.Timeout,
		&c.Rejected,
		&c.Expired,
		&c.Reserved,
		&c.Reported,
		&c.Assumed,
	}
}

// eachCount lists an expression for every count, with the column's name in place of each #.
func eachCount(expression string) string {
	columns := strings.Split(countColumns, ", ")
	for i, column := range columns {
		columns[i] = strings.ReplaceAll(expression, "#", column)
	}
	return strings.Join(columns, ", ")
}

// add adds other's counts, or with a sign of -1 takes them away.
func (c *Counts) add(other Counts, sign int64) {
	theirs := other.fields()
	for i, field := range c.fields() {
		*field += sign * *theirs[i]
	}
}

// countsOf is what one delegation adds to usage while it is in the given state.
func countsOf(decision protocol.Verdict, s *State) Counts {
	when := func(holds bool, n int64) int64 {
		if holds {
			return n
		}
		return 0
	}
	return Counts{
		Delegations: 1,
		Allowed:     when(decision == protocol.Allow, 1),
		Denied:      when(decision == protocol.Deny, 1),
		Success:     when(s.Status == protocol.StatusSuccess, 1),
		Partial:     when(s.Status == protocol.StatusPartial, 1),
		Failed:      when(s.Status == protocol.StatusFailed, 1),
		Timeout:     when(s.Status == protocol.StatusTimeout, 1),
		Rejected:    when(s.Status == protocol.StatusRejected, 1),
		Expired:     when(s.Status == StatusExpired, 1),
		Reserved: when(
			s.Settlement == audit.Reserved,
			s.Tokens,
		),
		Reported: when(s.Settlement == audit.Reported, s.Tokens),
		Assumed:  when(s.Settlement == audit.Assumed, s.Tokens),
	}
}

type rollUpKey struct {
	userHash                                   string
	hour                                       int64
	originator, delegate, capabilityID, sender string
}

type rollUp struct {
	Counts
	firstSeq, lastSeq int64
}

// rollUps is what a batch adds to usage.
type rollUps map[rollUpKey]*rollUp

// add counts the change of d from before, which is nil if d is new.
func (r rollUps) add(d *Delegation, before *State) {
	change := countsOf(d.Decision, &d.State)
	if before != nil {
		change.add(countsOf(d.Decision, before), -1)
	}
	if change == (Counts{}) {
		return
	}
	sender := d.Key.ID().Chain(d.Originator).Sender()
	for _, user := range slices.Compact([]string{"", d.User.UserHash}) {
		key := rollUpKey{
			user,
			d.CreatedAt - d.CreatedAt%time.Hour.Milliseconds(),
			d.Originator,
			d.Delegate,
			d.CapabilityID,
			sender,
		}
		sum := r[key]
		if sum == nil {
			sum = &rollUp{firstSeq: d.Seq}
			r[key] = sum
		}
		sum.add(change, 1)
		sum.firstSeq, sum.lastSeq = min(sum.firstSeq, d.Seq), max(sum.lastSeq, d.Seq)
	}
}

var upsertUsage = `INSERT INTO usage (user_hash, hour, originator, delegate, capability_id, sender, first_seq, last_seq, ` + countColumns + `)
	VALUES ` + marks(
	20,
) + ` ON CONFLICT (user_hash, hour, originator, delegate, capability_id, sender) DO UPDATE SET
	last_seq = CASE WHEN excluded.last_seq > usage.last_seq THEN excluded.last_seq ELSE usage.last_seq END, ` + eachCount(
	"# = usage.# + excluded.#",
)

func (r rollUps) write(tx sqldb.Tx) {
	for key, sum := range r {
		args := []any{
			binary(key.userHash),
			key.hour,
			key.originator,
			key.delegate,
			key.capabilityID,
			key.sender,
			sum.firstSeq,
			sum.lastSeq,
		}
		for _, field := range sum.fields() {
			args = append(args, *field)
		}
		tx.Queue(upsertUsage, args...)
	}
}

// Dimension is what usage is grouped by.
type Dimension string

// The dimensions of usage.
const (
	ByOriginator Dimension = "originator"
	ByDelegate   Dimension = "delegate"
	ByCapability Dimension = "capability"
	ByUser       Dimension = "user"
)

var dimensionColumns = map[Dimension]string{
	ByOriginator: "a.originator", ByDelegate: "a.delegate", ByCapability: "a.capability_id", ByUser: "u.user_id",
}

// Usage is the answer of GET /v1/usage.
type Usage struct {
	By Dimension `json:"by"`
	// Since and Until are the period that was asked for, widened to whole hours.
	Since  time.Time `json:"since,omitzero"`
	Until  time.Time `json:"until,omitzero"`
	Groups []Group   `json:"groups"`
	Total  Counts    `json:"total"`
}

// Group is the usage of one originator, delegate, capability or user. Its key is empty
// for the delegations that had no delegate, no user, or a user who has been erased.
type Group struct {
	Key string `json:"key"`
	Counts
}

// Usage sums up the delegations that were created in the filter's period.
func (s *Store) Usage(ctx context.Context, by Dimension, f Filter) (Usage, error) {
	column, known := dimensionColumns[by]
	if !known {
		return Usage{}, protocol.Errorf(
			protocol.CodeInvalidMessage,
			"?by must be originator, delegate, capability or user",
		)
	}
	f.Since, f.Until = f.Since.UTC().Truncate(time.Hour), f.Until.UTC().Add(time.Hour-1).Truncate(time.Hour)
	everybody, users := where("a.user_hash = ?", []byte{}), where("a.user_hash > ?", []byte{})
	f.apply(everybody, "a.hour")
	f.apply(users, "a.hour")
	sums := func(key, sign, join string, c *conditions) string {
		return `SELECT ` + key + ` AS name, ` + eachCount(sign+"a.# AS #") + ` FROM usage a` + join + c.clause
	}
	const named = ` JOIN users u ON u.user_hash = a.user_hash`
	var rows string
	var args []any
	switch {
	case f.UserID != "":
		rows, args = sums(column, "", named, users), users.args
	case by == ByUser:
		// What no known user accounts for is the whole less their parts. One statement sees one state of both.
		rows = sums(
			column,
			"",
			named,
			users,
		) + ` UNION ALL ` + sums(
			"''",
			"-",
			named,
			users,
		) + ` UNION ALL ` + sums(
			"''",
			"",
			"",
			everybody,
		)
		args = slices.Concat(users.args, users.args, everybody.args)
	default:
		rows, args = sums(column, "", "", everybody), everybody.args
	}
	groups, err := sqldb.Select(
		s.db.Read(ctx),
		scanGroup,
		`SELECT name, `+eachCount(
			"CAST(sum(#) AS BIGINT)",
		)+` FROM (`+rows+`) parts GROUP BY name HAVING sum(delegations) > 0`,
		args...)
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Compare(a.Key, b.Key) })
	usage := Usage{By: by, Since: f.Since, Until: f.Until, Groups: groups}
	for _, group := range groups {
		usage.Total.add(group.Counts, 1)
	}
	return usage, err
}

// scanGroup reads a key and then the counts.
func scanGroup(row sqldb.Row) (g Group, err error) {
	dest := []any{&g.Key}
	for _, field := range g.fields() {
		dest = append(dest, field)
	}
	err = row.Scan(dest...)
	return g, err
}
