package ledger

import (
	"slices"
	"strings"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/money"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Counts sums up some delegations: how they were decided and ended, their tokens by settlement, and their cost.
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
	Metered     int64 `json:"metered_tokens"`
	// Questions counts the delegations that ended FAILED by asking a question. Failed leaves them out.
	Questions int64 `json:"questions,omitzero"`
	// Verified counts the delegations whose user was verified, and VerifiedTokens is their share of all four kinds of
	// tokens. The rest of a user's usage is only a caller's word.
	Verified       int64 `json:"verified,omitzero"`
	VerifiedTokens int64 `json:"verified_tokens,omitzero"`
	// USD is the cost of all the tokens, and ReservedUSD the part of it that open delegations hold.
	USD         money.Amount `json:"usd"`
	ReservedUSD money.Amount `json:"reserved_usd,omitzero"`
}

// Tokens is the sum of the four kinds of tokens.
func (c *Counts) Tokens() int64 { return c.Reserved + c.Reported + c.Assumed + c.Metered }

// countColumns are the columns of the usage table for Counts.fields, in the same order.
var countColumns = []string{
	"delegations", "allowed", "denied", "success", "partial", "failed", "timeout", "rejected", "expired", "questions",
	"reserved", "reported", "assumed", "metered", "verified", "verified_tokens", "usd", "reserved_usd",
}

func (c *Counts) fields() [18]*int64 {
	return [...]*int64{
		&c.Delegations, &c.Allowed, &c.Denied, &c.Success, &c.Partial, &c.Failed, &c.Timeout, &c.Rejected, &c.Expired,
		&c.Questions, &c.Reserved, &c.Reported, &c.Assumed, &c.Metered, &c.Verified, &c.VerifiedTokens,
		(*int64)(&c.USD), (*int64)(&c.ReservedUSD),
	}
}

// eachCount repeats an SQL expression for every count, with the column's name in place of each #.
func eachCount(expression string) string {
	var list []string
	for _, column := range countColumns {
		list = append(list, strings.ReplaceAll(expression, "#", column))
	}
	return strings.Join(list, ", ")
}

// add adds the other counts if sign is 1, and subtracts them if it is -1.
func (c *Counts) add(other Counts, sign int64) {
	theirs := other.fields()
	for i, field := range c.fields() {
		*field += sign * *theirs[i]
	}
}

// countsOf returns what one delegation adds to usage while it is in the given state.
func countsOf(s *State) Counts {
	return Counts{
		Delegations: 1,
		Allowed:     oneIf(s.Decision == protocol.Allow),
		Denied:      oneIf(s.Decision == protocol.Deny),
		Success:     oneIf(s.Status == protocol.StatusSuccess),
		Partial:     oneIf(s.Status == protocol.StatusPartial),
		Failed:      oneIf(s.Status == protocol.StatusFailed && !s.Asks()),
		Questions:   oneIf(s.Asks()),
		Timeout:     oneIf(s.Status == protocol.StatusTimeout),
		Rejected:    oneIf(s.Status == protocol.StatusRejected),
		Expired:     oneIf(s.Status == StatusExpired),
		Reserved:    oneIf(s.Settlement == audit.Reserved) * s.Tokens,
		Reported:    oneIf(s.Settlement == audit.Reported || s.Settlement == audit.Corrected) * s.Tokens,
		Assumed:     oneIf(s.Settlement == audit.Assumed) * s.Tokens,
		Metered:     oneIf(s.Settlement == audit.Metered) * s.Tokens,
		USD:         s.USD,
		ReservedUSD: money.Amount(oneIf(s.Settlement == audit.Reserved)) * s.USD,
	}
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

// rollUpKey is the primary key of the usage table or, if it has a model, of model_usage.
type rollUpKey struct {
	userHash                                   string
	hour                                       int64
	originator, delegate, capabilityID, sender string
	model                                      string
}

type rollUp struct {
	Counts
	firstSeq, lastSeq int64
}

// rollUps is what one batch adds to the usage table.
type rollUps map[rollUpKey]*rollUp

// add counts the change of d since its stored state, which is nil if d is new.
func (r rollUps) add(d *Delegation, before *State) {
	change := countsOf(&d.State)
	if before != nil {
		change.add(countsOf(before), -1)
	}
	r.addChange(d, "", change)
	r.addModels(d, &d.State, 1)
	r.addModels(d, before, -1)
}

// addChange counts a change of d in the row for all users, whose user hash is empty, and also in the row of its own
// user if it has one.
func (r rollUps) addChange(d *Delegation, model string, change Counts) {
	if d.Terms.UserVerified {
		change.Verified = change.Delegations
		change.VerifiedTokens = change.Tokens()
	}
	if change == (Counts{}) {
		return
	}
	hour := time.UnixMilli(d.CreatedAt).Truncate(time.Hour).UnixMilli()
	sender := d.Key.ID().Chain(d.Originator).Sender()
	for _, user := range slices.Compact([]string{"", d.User.UserHash}) {
		key := rollUpKey{user, hour, d.Originator, d.Delegate, d.CapabilityID, sender, model}
		sum := r[key]
		if sum == nil {
			sum = &rollUp{firstSeq: d.Seq}
			r[key] = sum
		}
		sum.add(change, 1)
		sum.firstSeq = min(sum.firstSeq, d.Seq)
		sum.lastSeq = max(sum.lastSeq, d.Seq)
	}
}

const usageKey = `user_hash, hour, originator, delegate, capability_id, sender`

var (
	upsertUsage      = upsertCounts("usage", usageKey)
	upsertModelUsage = upsertCounts("model_usage", usageKey+", model")
)

// upsertCounts returns the statement that adds to a row of the table. It takes the key, two seqs and the counts.
func upsertCounts(table, key string) string {
	columns := key + `, first_seq, last_seq, ` + eachCount("#")
	return `INSERT INTO ` + table + ` AS a (` + columns + `) VALUES ` + placeholders(strings.Count(columns, ",")+1) +
		` ON CONFLICT (` + key + `) DO UPDATE SET ` + eachCount("# = a.# + excluded.#") +
		`, last_seq = CASE WHEN excluded.last_seq > a.last_seq THEN excluded.last_seq ELSE a.last_seq END`
}

func (r rollUps) write(tx sqldb.Tx) {
	for key, sum := range r {
		upsert := upsertUsage
		args := make([]any, 0, 9+len(countColumns))
		args = append(args, binary(key.userHash), key.hour, key.originator, key.delegate, key.capabilityID, key.sender)
		if key.model != "" {
			upsert = upsertModelUsage
			args = append(args, key.model)
		}
		args = append(args, sum.firstSeq, sum.lastSeq)
		for _, field := range sum.fields() {
			args = append(args, *field)
		}
		tx.Queue(upsert, args...)
	}
}
