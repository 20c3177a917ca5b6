package console

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"imdp/internal/protocol"
)

// A chain has at most three apps (RFC 8.2), so the graph has one lane for each position in a chain. An app has a box
// in every lane where it appears. Lines run only from one lane to the next, so no box or label can cover another.
const (
	laneCount = protocol.MaxDepth + 1
	// laneLength is the most boxes in a lane. The quietest apps of a fuller one share its last box.
	laneLength = 12
	// others is the key of that shared box. It is not a valid app id.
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
	// byApp maps each app to its box, which may be the shared one.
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

	// senderYSum is the sum of its senders' Y positions, each multiplied by that sender's delegations.
	senderYSum float64
}

type line struct {
	edge
	Title, Path, Class string
	Width              float64
}

// draw lays out edges, which have the busiest first.
func draw(edges []edge, focus string) drawing {
	d := drawing{Width: drawingWidth, BoxWidth: boxWidth, BoxHeight: boxHeight}
	var load [laneCount]map[string]int64
	for i := range load {
		load[i] = map[string]int64{}
	}
	for _, e := range edges {
		load[e.Depth][e.Sender] += e.Delegations
		load[e.Depth+1][e.Delegate] += e.Delegations
	}
	rows := 0
	for i, apps := range load {
		l := newLane(laneTitles[i], apps, focus)
		d.Lanes = append(d.Lanes, l)
		rows = max(rows, len(l.Boxes))
		d.Folded = d.Folded || len(apps) > laneLength
	}
	d.Height = headingHeight + rows*rowHeight

	folded := traffic{}
	for _, e := range edges {
		from, to := d.Lanes[e.Depth].byApp[e.Sender], d.Lanes[e.Depth+1].byApp[e.Delegate]
		from.Sent += e.Delegations
		to.Received += e.Delegations
		folded.add(route{e.Depth, cmp.Or(from.App, others), cmp.Or(to.App, others)}, e.Traffic)
	}
	edges = folded.edges()
	d.arrange(edges, rows)
	// The shared boxes do not set the scale, or the lines between single apps would all be too thin.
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

func newLane(title string, load map[string]int64, focus string) *lane {
	if _, here := load[focus]; here {
		load[focus] = math.MaxInt64
	}
	apps := slices.SortedFunc(maps.Keys(load), func(a, b string) int {
		return cmp.Or(cmp.Compare(load[b], load[a]), cmp.Compare(a, b))
	})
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

// abridged shortens a long name in the middle, because similar names may differ at either end.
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
		return b.senderYSum / float64(max(b.Received, 1))
	}
	for i, l := range d.Lanes {
		l.X = 1 + i*(drawingWidth-boxWidth-2)/gaps
		slices.SortStableFunc(l.Boxes, func(a, b *box) int { return cmp.Compare(rank(a), rank(b)) })
		// The chosen app has the most lines. They are shortest when its box is in the middle.
		if at := slices.IndexFunc(l.Boxes, func(b *box) bool { return b.Focus }); at >= 0 {
			focus := l.Boxes[at]
			middle := (len(l.Boxes) - 1) / 2
			l.Boxes = slices.Insert(slices.Delete(l.Boxes, at, at+1), middle, focus)
		}
		for row, b := range l.Boxes {
			b.Y = headingHeight + (rows-len(l.Boxes))*rowHeight/2 + row*rowHeight
		}
		for _, e := range edges {
			if e.Depth == i {
				d.Lanes[i+1].byApp[e.Delegate].senderYSum += float64(l.byApp[e.Sender].Y) * float64(e.Delegations)
			}
		}
	}
}

// connect adds the line of an edge. Scale is the number of delegations that gets the thickest line.
func (d *drawing) connect(e edge, scale int64, crowded bool) {
	left, right := d.Lanes[e.Depth], d.Lanes[e.Depth+1]
	from, to := left.byApp[e.Sender], right.byApp[e.Delegate]
	x1, y1 := left.X+boxWidth, from.Y+boxHeight/2
	x2, y2 := right.X-arrowLength, to.Y+boxHeight/2
	l := line{
		edge: e, Title: cmp.Or(from.App, from.Label) + " → " + cmp.Or(to.App, to.Label),
		Path: fmt.Sprintf("M%d %dC%d %[2]d %[3]d %[5]d %[4]d %[5]d", x1, y1, (x1+x2)/2, x2, y2),
		// The square root keeps quiet routes visible beside busy ones.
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
