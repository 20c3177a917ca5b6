package console

import (
	"cmp"

	"imdp/internal/protocol"
)

// maxHops bounds the page of a chain. The list of delegations pages through a longer one.
const maxHops = 200

type chainView struct {
	RootID protocol.ID
	// Hops has each delegation before its children.
	Hops []timedHop
	// Cut is set if the chain has more than these.
	Cut           bool
	Start, Length int64
	Tokens        int64
	Ticks         []tick
}

// timedHop is a delegation's place in the tree and on the timeline.
type timedHop struct {
	hop
	Depth int
	// Chosen marks the sub-delegation that the address names.
	Chosen bool
	// Waiting runs from the decision to the delegate's VERIFY, and Working from there to the end.
	Waiting, Working bar
	// These are milliseconds since the chain began.
	Began, Verified, Ended int64
}

type bar struct{ X, Width percent }

// tick is a label on an axis.
type tick struct {
	At    percent
	Label string
}

func (c *Console) chain(v *visit) (any, error) {
	originator, id := v.Query.Get("originator"), protocol.ID(v.Query.Get("id"))
	if originator == "" || id == "" {
		return nil, protocol.Errorf(
			protocol.CodeInvalidMessage,
			"a chain needs both ?originator and ?id; with only an id, search the delegations for it",
		)
	}
	rows, err := c.opts.Ledger.Chain(v.ctx, originator, id, maxHops+1)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, protocol.Errorf(
			protocol.CodeNotFound,
			"the ledger has no delegation %s of %s; one that ended longer ago than the retention is only in the audit log",
			id,
			originator,
		)
	}
	view := &chainView{RootID: id.Root(), Cut: len(rows) > maxHops, Start: rows[0].CreatedAt}
	rows = rows[:min(len(rows), maxHops)]

	// A parent arrives before its children. One that retention has taken leaves them at the top.
	known, children := map[protocol.ID]bool{}, map[protocol.ID][]timedHop{}
	for _, d := range rows {
		h := timedHop{
			hop:   hopOf(d),
			Began: d.CreatedAt - view.Start,
			Ended: cmp.Or(d.ClosedAt, v.now.UnixMilli()) - view.Start,
		}
		if h.Verified = h.Ended; d.VerifiedAt != 0 {
			h.Verified = d.VerifiedAt - view.Start
		}
		h.Chosen = h.ID == id && id != id.Root()
		view.Length, view.Tokens = max(view.Length, h.Ended), view.Tokens+d.Tokens
		parent := d.Terms.ParentID
		if !known[parent] {
			parent = ""
		}
		known[h.ID], children[parent] = true, append(children[parent], h)
	}
	view.place(children, "", 0)
	for half := range int64(3) {
		view.Ticks = append(view.Ticks, tick{share(half, 2), duration(view.Length * half / 2)})
	}
	v.Live = true
	return view, nil
}

func (view *chainView) place(children map[protocol.ID][]timedHop, parent protocol.ID, depth int) {
	between := func(from, to int64) bar { return bar{share(from, view.Length), share(to-from, view.Length)} }
	for _, h := range children[parent] {
		h.Depth, h.Waiting, h.Working = depth, between(h.Began, h.Verified), between(h.Verified, h.Ended)
		view.Hops = append(view.Hops, h)
		view.place(children, h.ID, depth+1)
	}
}
