package console

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"imdp/internal/governance/api"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const (
	pageLength = 50
	// talliedDenials is how many of the latest denials are counted by reason.
	talliedDenials = 1000
)

var searchParams = []string{"originator", "delegate", "capability_id", "user_id", "until", "before"}

var statuses = []protocol.Status{
	protocol.StatusPending, protocol.StatusRunning, protocol.StatusSuccess, protocol.StatusPartial,
	protocol.StatusInputRequired, protocol.StatusFailed, protocol.StatusTimeout, protocol.StatusRejected,
	ledger.StatusExpired,
}

// search reads the filters that both lists have. Only a list's first page refreshes itself.
func (v *visit) search() (ledger.Search, *protocol.Error) {
	before, fault := httpx.QueryInt(v.Query, "before", 0, 1, math.MaxInt64)
	v.Live = before == 0
	filter := ledger.Filter{
		Originator:   v.Query.Get("originator"),
		Delegate:     v.Query.Get("delegate"),
		CapabilityID: v.Query.Get("capability_id"),
		UserID:       v.Query.Get("user_id"),
		Until:        v.until,
	}
	return ledger.Search{Filter: filter, Before: before, Limit: pageLength}, fault
}

// list is a page of rows.
type list[T any] struct {
	Rows []T
	// Older is the address of the next page, if there is one.
	Older string
}

func listOf[S, T any](v *visit, found ledger.Found[S], show func(S) T) list[T] {
	var l list[T]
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

// Status is its status, except that one which has ended with a question is not shown as failed.
func (h hop) Status() protocol.Status {
	if h.Asks() {
		return protocol.StatusInputRequired
	}
	return h.Delegation.Status
}

// Tone is the CSS class that colours its status.
func (h hop) Tone() string { return strings.ToLower(string(h.Status())) }

// Cause is the reason for its denial or else its error code. It may be empty.
func (h hop) Cause() string {
	if h.Asks() {
		return ""
	}
	return cmp.Or(string(h.ReasonCode), string(h.ErrorCode))
}

func (c *Console) delegations(v *visit) (any, error) {
	search, badSearch := v.search()
	status, badStatus := api.QueryChoice(v.Query, "status", statuses...)
	if fault := protocol.First(badSearch, badStatus); fault != nil {
		return nil, fault
	}
	found, err := c.opts.Ledger.Delegations(v.ctx, search, status, protocol.ID(v.Query.Get("id")))
	return listOf(v, found, hopOf), err
}

// entry is an audit entry as pages show it.
type entry struct{ audit.Entry }

func entryOf(e audit.Entry) entry { return entry{e} }

// When is its time, to the second.
func (e entry) When() string {
	when, _, _ := strings.Cut(e.Time, ".")
	return strings.Replace(when, "T", " ", 1)
}

// ShownOutcome is its outcome, except that a question is not shown as a failure.
func (e entry) ShownOutcome() string {
	if protocol.IsQuestion(protocol.Status(e.Outcome), e.ErrorCode) {
		return string(protocol.StatusInputRequired)
	}
	return e.Outcome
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
	reason, badReason := api.QueryChoice(v.Query, "reason", protocol.ReasonCodes...)
	if fault := protocol.First(badSearch, badReason); fault != nil {
		return nil, fault
	}
	counts, err := c.opts.Ledger.Reasons(v.ctx, talliedDenials)
	if err != nil {
		return nil, err
	}
	found, err := c.opts.Ledger.Denials(v.ctx, search, reason)
	view := denialsView{list: listOf(v, found, entryOf)}
	for _, n := range counts {
		view.Tallied += n
	}
	for reason, n := range counts {
		view.Tally = append(view.Tally, tally{string(reason), n, share(n, view.Tallied)})
	}
	slices.SortFunc(view.Tally, func(a, b tally) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Reason, b.Reason))
	})
	return view, err
}
