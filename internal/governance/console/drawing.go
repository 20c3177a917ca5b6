package console

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"imdp/internal/protocol"
)

// A chain has at most three apps (RFC 8.2), so the graph has a lane for each place in one. An app has a box in every
// lane where it appears. Lines then only ever run from one lane to the next, and no box or label can cover another.
const (
	laneCount = protocol.MaxDepth + 1
	// laneLength is the most boxes in a lane. The quietest apps of a fuller one share its last box.
	laneLength = 12
	// others stands for those apps. No app can have it as its name.
	others = "*"

	drawingWidth        = 1120
	boxWidth, boxHeight = 210, 46
	rowHeight           = 60
	headingHeight       = 36
	arrowLength         = 8
	longestLabel        = 20
)

var laneTitles = [laneCount]string{"Originators", "Delegates", "Sub-delegates"}

type drawing struct {
	Width, Height, BoxWidth, BoxHeight int
	Lanes                              []*lane
	// Folded is set if some apps share a box.
	Folded bool
}

type lane struct {
	Title string
	X     int
	Boxes []*box
	// byApp also leads each folded app to the shared box.
	byApp map[string]*box
}

type box struct {
	// App is empty for the shared box.
	App, Label     string
	Y              int
	Focus          bool
	Sent, Received int64
	// Lines lead to its delegates.
	Lines []line

	// pull sums the heights of its senders, weighted by their delegations.
	pull float64
}

type line struct {
	edge
	Title, Path, Class string
	Width              float64
}

// draw lays out edges, which have the busiest first.
func draw(edges []edge, focus string) drawing {
	d := drawing{Width: drawingWidth, BoxWidth: boxWidth, BoxHeight: boxHeight}
	var busyness [laneCount]map[string]int64
	for i := range busyness {
		busyness[i] = map[string]int64{}
	}
	for _, e := range edges {
		busyness[e.Depth][e.Sender] += e.Delegations
		busyness[e.Depth+1][e.Delegate] += e.Delegations
	}
	rows := 0
	for i, apps := range busyness {
		l := newLane(laneTitles[i], apps, focus)
		d.Lanes, rows, d.Folded = append(d.Lanes, l), max(rows, len(l.Boxes)), d.Folded || len(apps) > laneLength
	}
	d.Height = headingHeight + rows*rowHeight

	folded := traffic{}
	for _, e := range edges {
		from, to := d.Lanes[e.Depth].byApp[e.Sender], d.Lanes[e.Depth+1].byApp[e.Delegate]
		from.Sent, to.Received = from.Sent+e.Delegations, to.Received+e.Delegations
		folded.add(route{e.Depth, cmp.Or(from.App, others), cmp.Or(to.App, others)}, e.Traffic)
	}
	edges = folded.edges()
	d.arrange(edges, rows)
	// The shared boxes do not set the scale, or the lines between single apps would all be hairs.
	scale := int64(1)
	if i := slices.IndexFunc(edges, func(e edge) bool { return e.Sender != others && e.Delegate != others }); i >= 0 {
		scale = edges[i].Delegations
	}
	for _, e := range edges {
		d.connect(e, scale, len(edges) > 2*laneLength)
	}
	d.Lanes = slices.DeleteFunc(d.Lanes, func(l *lane) bool { return len(l.Boxes) == 0 })
	return d
}

func newLane(title string, busyness map[string]int64, focus string) *lane {
	if _, here := busyness[focus]; here {
		busyness[focus] = math.MaxInt64
	}
	apps := slices.SortedFunc(
		maps.Keys(busyness),
		func(a, b string) int { return cmp.Or(cmp.Compare(busyness[b], busyness[a]), cmp.Compare(a, b)) },
	)
	l := &lane{Title: title, byApp: map[string]*box{}}
	for i, app := range apps {
		if i < laneLength-1 || len(apps) == laneLength {
			l.Boxes = append(l.Boxes, &box{App: app, Label: abridged(app), Focus: app == focus})
		} else if i == laneLength-1 {
			l.byApp[others] = &box{Label: fmt.Sprintf("%d other apps", len(apps)-i)}
			l.Boxes = append(l.Boxes, l.byApp[others])
		}
		l.byApp[app] = l.Boxes[len(l.Boxes)-1]
	}
	return l
}

// abridged keeps both ends of a long name, since either may be what tells it from others.
func abridged(name string) string {
	if len(name) <= longestLabel {
		return name
	}
	return name[:longestLabel/2] + "…" + name[len(name)-longestLabel/2+1:]
}

// arrange puts each box near the mean height of its senders, so that few lines cross.
func (d *drawing) arrange(edges []edge, rows int) {
	gaps := laneCount - 1
	if len(d.Lanes[gaps].Boxes) == 0 {
		gaps--
	}
	rank := func(b *box) float64 {
		if b.App == "" {
			return math.Inf(1)
		}
		return b.pull / float64(max(b.Received, 1))
	}
	for i, l := range d.Lanes {
		l.X = 1 + i*(drawingWidth-boxWidth-2)/gaps
		slices.SortStableFunc(l.Boxes, func(a, b *box) int { return cmp.Compare(rank(a), rank(b)) })
		// The app in focus has the most lines, which are shortest from the middle.
		if at := slices.IndexFunc(l.Boxes, func(b *box) bool { return b.Focus }); at >= 0 {
			focus, middle := l.Boxes[at], (len(l.Boxes)-1)/2
			l.Boxes = slices.Insert(slices.Delete(l.Boxes, at, at+1), middle, focus)
		}
		for row, b := range l.Boxes {
			b.Y = headingHeight + (rows-len(l.Boxes))*rowHeight/2 + row*rowHeight
		}
		for _, e := range edges {
			if e.Depth == i {
				d.Lanes[i+1].byApp[e.Delegate].pull += float64(l.byApp[e.Sender].Y) * float64(e.Delegations)
			}
		}
	}
}

// connect adds the line of an edge. Scale is the number of delegations that gets the thickest.
func (d *drawing) connect(e edge, scale int64, crowded bool) {
	left, right := d.Lanes[e.Depth], d.Lanes[e.Depth+1]
	from, to := left.byApp[e.Sender], right.byApp[e.Delegate]
	x1, y1, x2, y2 := left.X+boxWidth, from.Y+boxHeight/2, right.X-arrowLength, to.Y+boxHeight/2
	l := line{
		edge: e, Title: cmp.Or(from.App, from.Label) + " → " + cmp.Or(to.App, to.Label),
		Path: fmt.Sprintf("M%d %dC%d %[2]d %[3]d %[5]d %[4]d %[5]d", x1, y1, (x1+x2)/2, x2, y2),
		// The square root keeps quiet routes in sight beside busy ones.
		Width: math.Round(12+68*math.Sqrt(min(float64(e.Delegations)/float64(scale), 1))) / 10,
	}
	switch {
	case from.App == "" || to.App == "":
		l.Class = "rest"
	case e.Denied == e.Delegations:
		l.Class = "denied"
	case 5*(e.Denied+e.Troubled) >= e.Delegations:
		l.Class = "troubled"
	}
	if crowded {
		l.Width = math.Round(4*l.Width+5) / 10
	}
	from.Lines = append(from.Lines, l)
}
