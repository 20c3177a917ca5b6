// Package replay judges past decisions by another policy, with the governance server's own evaluator. It keeps counts
// and the first few changes, so its memory does not grow with the number of decisions.
package replay

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// Report is what a replay found. Its JSON form is the output of `imdp policy replay --json`.
type Report struct {
	Judged  int64 `json:"judged"`
	Changed int64 `json:"changed"`
	// Kinds sums up all the changes, the most frequent first.
	Kinds []Kind `json:"kinds"`
	// Changes lists the first ones, oldest first.
	Changes   []Change  `json:"changes"`
	NotJudged NotJudged `json:"not_judged"`
}

// Kind counts the changes from one decision to one outcome.
type Kind struct {
	From policy.Decision `json:"from"`
	// To has no reason.
	To    policy.Outcome `json:"to"`
	Count int64          `json:"count"`
}

// Change is a decision that the new policy would make otherwise.
type Change struct {
	DelegationID protocol.ID    `json:"delegation_id"`
	Time         time.Time      `json:"time"`
	Originator   string         `json:"originator"`
	Delegate     string         `json:"delegate"`
	CapabilityID string         `json:"capability_id"`
	Facts        protocol.Facts `json:"facts,omitzero"`
	From         policy.Outcome `json:"from"`
	To           policy.Outcome `json:"to"`
}

// NotJudged counts the decisions that could not be judged, by cause.
type NotJudged struct {
	// Expired ones are older than the ledger's retention.
	Expired int64 `json:"expired"`
	// Erased ones have a user who was erased, and the new policy may depend on what went with that user.
	Erased int64 `json:"erased"`
	// Incomplete ones were not stored whole.
	Incomplete int64 `json:"incomplete"`
	// OtherDenials did not come from the rules, but from a budget, a rate, a suspension, the chain or a user's token.
	OtherDenials int64 `json:"other_denials"`
}

// Replay collects a Report from pages of past decisions.
type Replay struct {
	policy     *policy.Policy
	maxChanges int
	report     Report
	kinds      map[kindKey]Kind
}

type kindKey struct {
	from policy.Decision
	to   string
}

// New starts a replay by p that lists at most maxChanges changes.
func New(p *policy.Policy, maxChanges int) *Replay {
	return &Replay{policy: p, maxChanges: maxChanges, kinds: map[kindKey]Kind{}}
}

// Add judges one page.
func (r *Replay) Add(page *decision.PastPage) {
	r.report.NotJudged.Expired += page.Expired
	for i := range page.Decisions {
		switch past := &page.Decisions[i]; {
		case past.Outcome == nil:
			r.report.NotJudged.OtherDenials++
		case past.Incomplete:
			r.report.NotJudged.Incomplete++
		default:
			r.judge(past)
		}
	}
}

func (r *Replay) judge(past *decision.Past) {
	verdict := r.policy.Judge(&past.Request)
	// A condition that needs the id or the claims of an erased user cannot be evaluated, which is a CONDITION.
	if past.FactsErased && verdict.ReadFacts ||
		past.Request.User.Erased && verdict.ReasonCode == protocol.ReasonCondition {
		r.report.NotJudged.Erased++
		return
	}
	r.report.Judged++
	from, to := *past.Outcome, verdict.Outcome()
	if from.Decision == to.Decision && (from.By == nil || canonical(from.By) == canonical(to.By)) {
		return
	}
	r.report.Changed++
	if len(r.report.Changes) < r.maxChanges {
		request := &past.Request
		r.report.Changes = append(r.report.Changes, Change{
			DelegationID: past.DelegationID, Time: request.Now, Originator: request.Originator.ID,
			Delegate: request.Delegate.ID, CapabilityID: request.Capability.ID, Facts: request.Facts,
			From: from, To: to,
		})
	}
	to.Reason = ""
	key := kindKey{from.Decision, to.String()}
	r.kinds[key] = Kind{From: from.Decision, To: to, Count: r.kinds[key].Count + 1}
}

// canonical returns a text that does not depend on the order of rules or of groups.
func canonical(approvers policy.Approvers) string {
	var lists []string
	for _, by := range approvers {
		lists = append(lists, strings.Join(policy.Approvers{by}.Groups(), "\t"))
	}
	slices.Sort(lists)
	return strings.Join(slices.Compact(lists), "\n")
}

// Report returns what has been found so far.
func (r *Replay) Report() *Report {
	r.report.Kinds = slices.SortedFunc(maps.Values(r.kinds), func(a, b Kind) int {
		return cmp.Or(
			cmp.Compare(b.Count, a.Count), cmp.Compare(a.From, b.From), cmp.Compare(a.To.String(), b.To.String()))
	})
	return &r.report
}
