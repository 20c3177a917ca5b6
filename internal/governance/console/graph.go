package console

import (
	"cmp"
	"maps"
	"slices"

	"imdp/internal/governance/ledger"
)

// route is a pair of apps at one depth: 0 for an originator's own delegations, and 1 for sub-delegations.
type route struct {
	Depth            int
	Sender, Delegate string
}

// edge is the traffic on a route.
type edge struct {
	route
	ledger.Traffic
}

// traffic sums up edges by their route.
type traffic map[route]ledger.Traffic

func (t traffic) add(r route, more ledger.Traffic) {
	sum := t[r]
	t[r] = ledger.Traffic{
		Delegations: sum.Delegations + more.Delegations, Denied: sum.Denied + more.Denied,
		Troubled: sum.Troubled + more.Troubled, Tokens: sum.Tokens + more.Tokens,
	}
}

// edges lists the routes, busiest first.
func (t traffic) edges() []edge {
	edges := make([]edge, 0, len(t))
	for r, sum := range t {
		edges = append(edges, edge{r, sum})
	}
	slices.SortFunc(edges, func(a, b edge) int {
		return cmp.Or(cmp.Compare(b.Delegations, a.Delegations), cmp.Compare(a.Depth, b.Depth),
			cmp.Compare(a.Sender, b.Sender), cmp.Compare(a.Delegate, b.Delegate))
	})
	return edges
}

// maxSuggestedApps is the most names that the filter of the graph suggests.
const maxSuggestedApps = 1000

type graphView struct {
	Period period
	// Apps lists the apps of the whole period, even when one app is chosen.
	Apps    []string
	Drawing drawing
	// Edges has the busiest first. More is how many did not fit.
	Edges []edge
	More  int64
}

func (c *Console) graph(v *visit) (any, error) {
	p, err := v.period()
	if err != nil {
		return nil, err
	}
	flows, err := c.opts.Ledger.Flows(v.ctx, p.filter())
	if err != nil {
		return nil, err
	}
	focus := v.Query.Get("app")
	apps := map[string]bool{}
	sums := traffic{}
	for _, f := range flows {
		apps[f.Sender], apps[f.Delegate] = true, true
		r := route{0, f.Sender, f.Delegate}
		if f.Sender != f.Originator {
			r.Depth = 1
		}
		if focus == "" || focus == f.Originator || focus == f.Sender || focus == f.Delegate {
			sums.add(r, f.Traffic)
		}
	}
	edges := sums.edges()
	shown := min(len(edges), maxTableRows)
	names := slices.Sorted(maps.Keys(apps))
	return graphView{
		Period:  p,
		Apps:    names[:min(len(names), maxSuggestedApps)],
		Drawing: draw(edges, focus),
		Edges:   edges[:shown],
		More:    int64(len(edges) - shown),
	}, nil
}
