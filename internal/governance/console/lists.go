package console

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const (
	pageLength = 50
	// searchPatience leaves room within 200 ms for a search's last step and for drawing the page.
	searchPatience = 120 * time.Millisecond
	// talliedDenials is how many of the latest denials are counted by reason.
	talliedDenials = 1000
)

var searchParams = []string{"originator", "delegate", "capability_id", "user_id", "until", "before"}

var statuses = []string{
	string(
		protocol.StatusPending,
	),
	string(protocol.StatusRunning),
	string(protocol.StatusSuccess),
	string(protocol.StatusPartial),
	string(
		protocol.StatusFailed,
	),
	string(protocol.StatusTimeout),
	string(protocol.StatusRejected),
	string(ledger.StatusExpired),
}

var reasons = []string{
	string(
		protocol.ReasonNoRule,
	),
	string(protocol.ReasonContextType),
	string(protocol.ReasonConsentTier),
	string(protocol.ReasonModel),
	string(
		protocol.ReasonBudget,
	),
	string(protocol.ReasonRate),
	string(protocol.ReasonChain),
	string(protocol.ReasonNotRequested),
}

// search reads what both lists are filtered by. Only a list's first page is live.
func (v *visit) search() (ledger.Search, *protocol.Error) {
	before, fault := httpx.QueryInt(v.Query, "before", 0, 1, math.MaxInt64)
	v.Live = before == 0
	return ledger.Search{Before: before, Limit: pageLength, Patience: searchPatience, Filter: ledger.Filter{
		Originator: v.Query.Get(
			"originator",
		),
		Delegate:     v.Query.Get("delegate"),
		CapabilityID: v.Query.Get("capability_id"),
		UserID:       v.Query.Get("user_id"),
		Until:        v.until,
	}}, fault
}

// list is a page of rows.
type list[T any] struct {
	Rows []T
	// Choices are the values of the list's own filter.
	Choices []string
	// Older is the address of the next page, if there is one.
	Older     string
	StoppedAt time.Time
}

func listOf[S, T any](v *visit, found ledger.Found[S], choices []string, show func(S) T) list[T] {
	l := list[T]{Choices: choices, StoppedAt: found.StoppedAt}
	for _, row := range found.Rows {
		l.Rows = append(l.Rows, show(row))
	}
	if found.Next != 0 {
		l.Older = v.With("before", strconv.FormatInt(found.Next, 10))
	}
	return l
}

// hop is a delegation as pages show it.
type hop struct {
	*ledger.Delegation
	ID    protocol.ID
	Chain protocol.Chain
}

func hopOf(d *ledger.Delegation) hop { return hop{d, d.Key.ID(), d.Key.ID().Chain(d.Originator)} }

// Link is the address of its chain.
func (h hop) Link() string { return chainLink(h.Originator, h.ID) }

func chainLink(originator string, id protocol.ID) string {
	return link("chain", "originator", originator, "id", string(id))
}

// Tone is the class that colours its status.
func (h hop) Tone() string { return strings.ToLower(string(h.Status)) }

// Cause is the most telling code for how it ended, if it has one.
func (h hop) Cause() string { return cmp.Or(string(h.ReasonCode), string(h.ErrorCode)) }

func (c *Console) delegations(v *visit) (any, error) {
	search, badSearch := v.search()
	status, badStatus := v.choice("status", statuses)
	if fault := protocol.First(badSearch, badStatus); fault != nil {
		return nil, fault
	}
	found, err := c.opts.Ledger.Delegations(v.ctx, search, protocol.Status(status), protocol.ID(v.Query.Get("id")))
	return listOf(v, found, statuses, hopOf), err
}

// entry is an audit entry as pages show it.
type entry struct{ audit.Entry }

func entryOf(e audit.Entry) entry { return entry{e} }

// When is its time, to the second.
func (e entry) When() string {
	when, _, _ := strings.Cut(e.Time, ".")
	return strings.Replace(when, "T", " ", 1)
}

// Link is the address of its chain. It is empty if the signer had no part in the delegation that it named.
func (e entry) Link() string {
	if e.Originator == "" {
		return ""
	}
	return chainLink(e.Originator, e.DelegationID)
}

type denialsView struct {
	list[entry]
	Tally   []tally
	Tallied int64
}

type tally struct {
	Reason string
	Count  int64
	Share  percent
}

func (c *Console) denials(v *visit) (any, error) {
	search, badSearch := v.search()
	reason, badReason := v.choice("reason", reasons)
	if fault := protocol.First(badSearch, badReason); fault != nil {
		return nil, fault
	}
	counts, err := c.opts.Ledger.Reasons(v.ctx, talliedDenials)
	if err != nil {
		return nil, err
	}
	found, err := c.opts.Ledger.Denials(v.ctx, search, protocol.ReasonCode(reason))
	view := denialsView{list: listOf(v, found, reasons, entryOf)}
	for _, n := range counts {
		view.Tallied += n
	}
	for reason, n := range counts {
		view.Tally = append(view.Tally, tally{string(reason), n, share(n, view.Tallied)})
	}
	slices.SortFunc(
		view.Tally,
		func(a, b tally) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Reason, b.Reason)) },
	)
	return view, err
}
