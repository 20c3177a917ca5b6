package console

import (
	"cmp"

	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
)

// maxHops is the most delegations on the page of a chain. The list of delegations can show all of a longer chain.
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
	// Open is set while any of the hops is open.
	Open bool
	// Thread is the conversation of the delegation that the address names. It may be nil.
	Thread *thread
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
	Began, Allowed, Verified, Ended int64
	// Actions say who stopped it, and who corrected its charge.
	Actions []action
}

type bar struct{ X, Width percent }

// tick is a label on an axis.
type tick struct {
	At    percent
	Label string
}

func (c *Console) chain(v *visit) (any, error) {
	originator, id := v.namedDelegation()
	if originator == "" || id == "" {
		return nil, protocol.Errorf(protocol.CodeInvalidMessage,
			"a chain needs both ?originator and ?id; with only an id, search the delegations for it")
	}
	rows, err := c.opts.Ledger.Chain(v.ctx, originator, id, maxHops+1)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		const format = "the ledger has no delegation %s of %s; " +
			"one that ended longer ago than the retention is only in the audit log"
		return nil, protocol.Errorf(protocol.CodeNotFound, format, id, originator)
	}
	view := &chainView{RootID: id.Root(), Cut: len(rows) > maxHops, Start: rows[0].CreatedAt}
	rows = rows[:min(len(rows), maxHops)]

	// A parent comes before its children. If retention has deleted it, its children are shown at the top level.
	known := map[protocol.ID]bool{}
	children := map[protocol.ID][]timedHop{}
	for _, d := range rows {
		end := cmp.Or(d.ClosedAt, v.now.UnixMilli())
		h := timedHop{
			hop:      hopOf(d),
			Chosen:   d.Key.ID() == id && id != id.Root(),
			Began:    d.CreatedAt - view.Start,
			Allowed:  d.AllowedAt() - view.Start,
			Verified: cmp.Or(d.VerifiedAt, end) - view.Start,
			Ended:    end - view.Start,
		}
		if d.ErrorCode == protocol.CodeCancelled || d.Settlement == audit.Corrected {
			entries, err := c.opts.Ledger.ActionsOn(v.ctx, d, shownCorrections)
			if err != nil {
				return nil, err
			}
			h.Actions = actionsOf(entries)
		}
		if h.ID == id {
			if view.Thread, err = c.threadOf(v, d); err != nil {
				return nil, err
			}
		}
		view.Open = view.Open || d.Open()
		view.Length = max(view.Length, h.Ended)
		view.Tokens += d.Tokens
		parent := d.Terms.ParentID
		if !known[parent] {
			parent = ""
		}
		known[h.ID] = true
		children[parent] = append(children[parent], h)
	}
	view.place(children, "", 0)
	for half := range int64(3) {
		view.Ticks = append(view.Ticks, tick{share(half, 2), duration(view.Length * half / 2)})
	}
	v.Live = true
	return view, nil
}

// place adds the descendants of parent to the view, depth first.
func (view *chainView) place(children map[protocol.ID][]timedHop, parent protocol.ID, depth int) {
	between := func(from, to int64) bar { return bar{share(from, view.Length), share(to-from, view.Length)} }
	for _, h := range children[parent] {
		h.Depth = depth
		h.Waiting = between(h.Began, h.Verified)
		h.Working = between(h.Verified, h.Ended)
		view.Hops = append(view.Hops, h)
		view.place(children, h.ID, depth+1)
	}
}
