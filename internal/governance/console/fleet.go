package console

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"imdp/internal/governance/api"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const (
	// fleetSuspensions is how many suspensions stand above the apps. The page of actions lists them all.
	fleetSuspensions = 5
	// shownLabels is how many labels a row shows. The filter looks at all of them.
	shownLabels = 6
)

// appState is a ledger.AppState as the page shows it.
type appState struct {
	State             ledger.AppState
	Title, Tone, Hint string
}

var appStates = []appState{
	{ledger.AppWatching, "Watching", "success", "An order to stop reaches it at once."},
	{ledger.AppAway, "Away", "timeout", "It gets orders to stop when it comes back."},
	{
		ledger.AppNoWatch,
		"No watch",
		"failed",
		"It takes no orders from governance. Only its senders can stop its work.",
	},
	{ledger.AppNeverSeen, "Never seen", "pending", "It has never called governance."},
}

type fleetView struct {
	// Suspensions are the newest, and MoreSuspensions counts the rest.
	Suspensions     []ledger.Suspension
	MoreSuspensions int64
	// Total counts all apps, and Matching those that pass the filters.
	Total, Matching int64
	// States counts the apps that pass the filter of names and labels.
	States []stateCount
	Apps   []fleetApp
	// First and Last number the rows on this page, from 1.
	First, Last    int64
	Previous, Next string
}

type stateCount struct {
	appState
	Count int64
}

type fleetApp struct {
	ledger.FleetApp
	Shown appState
	// Tags are the labels as key=value, in order.
	Tags []string
	// Ago says in a few words how long ago it was last heard from.
	Ago string
	// Suspended is set if a suspension names this app and nothing else.
	Suspended bool
	// Behind is set if it watches, and does not yet hold the latest directory.
	Behind bool
}

func (c *Console) fleet(v *visit) (any, error) {
	var states []ledger.AppState
	for _, s := range appStates {
		states = append(states, s.State)
	}
	state, badState := api.QueryChoice(v.Query, "state", states...)
	order, badOrder := api.QueryChoice(v.Query, "order", "name", "work")
	skip, badSkip := httpx.QueryInt(v.Query, "before", 0, 0, math.MaxInt32)
	if fault := protocol.First(badState, badOrder, badSkip); fault != nil {
		return nil, fault
	}
	fleet, err := c.opts.Ledger.Fleet(v.ctx)
	if err != nil {
		return nil, err
	}
	view := &fleetView{
		Total:       int64(len(fleet.Apps)),
		Suspensions: v.Suspensions[:min(len(v.Suspensions), fleetSuspensions)],
	}
	view.MoreSuspensions = int64(len(v.Suspensions) - len(view.Suspensions))

	var apps []fleetApp
	counts := map[ledger.AppState]int64{}
	for _, listed := range fleet.Apps {
		app := fleetAppOf(v, listed, fleet.DirectoryVersion)
		if app.matches(v.Query.Get("q")) {
			counts[app.State]++
			if state == "" || state == app.State {
				apps = append(apps, app)
			}
		}
	}
	for _, s := range appStates {
		view.States = append(view.States, stateCount{s, counts[s.State]})
	}
	if order == "work" {
		slices.SortStableFunc(apps, func(a, b fleetApp) int {
			return cmp.Compare(b.OpenOriginated+b.OpenReceived, a.OpenOriginated+a.OpenReceived)
		})
	}
	view.setPage(v, apps, skip)
	v.Live = true
	return view, nil
}

// setPage keeps the rows that follow the first skip. If there are none, it keeps the last page.
func (view *fleetView) setPage(v *visit, apps []fleetApp, skip int64) {
	view.Matching = int64(len(apps))
	if skip >= view.Matching {
		skip = max(view.Matching-1, 0) / pageLength * pageLength
	}
	view.First, view.Last = skip+1, min(skip+pageLength, view.Matching)
	view.Apps = apps[skip:view.Last]
	if skip > 0 {
		view.Previous = v.With("before", strconv.FormatInt(max(skip-pageLength, 0), 10))
	}
	if view.Last < view.Matching {
		view.Next = v.With("before", strconv.FormatInt(view.Last, 10))
	}
}

func fleetAppOf(v *visit, listed ledger.FleetApp, directoryVersion int64) fleetApp {
	app := fleetApp{FleetApp: listed, Ago: ago(v.now.Sub(listed.LastHeard))}
	for _, s := range appStates {
		if s.State == listed.State {
			app.Shown = s
		}
	}
	for _, key := range slices.Sorted(maps.Keys(listed.Labels)) {
		app.Tags = append(app.Tags, key+"="+listed.Labels[key])
	}
	app.Suspended = slices.ContainsFunc(v.Suspensions, func(s ledger.Suspension) bool {
		return s.App == listed.AppID && s.CapabilityID == "" && s.UserHash == ""
	})
	app.Behind = listed.State == ledger.AppWatching &&
		listed.DirectoryVersion != nil && *listed.DirectoryVersion < directoryVersion
	return app
}

// ago is coarse, so that the page does not change with every refresh.
func ago(d time.Duration) string {
	if d < time.Minute {
		return "just now"
	}
	return duration(d.Truncate(time.Minute).Milliseconds()) + " ago"
}

// ShownTags returns the first of its labels.
func (a fleetApp) ShownTags() []string { return a.Tags[:min(len(a.Tags), shownLabels)] }

// HiddenTags returns the rest.
func (a fleetApp) HiddenTags() []string { return a.Tags[len(a.ShownTags()):] }

// matches reports whether each word of the filter is a part of the app's name or of a label. A word with = must be a
// whole label. So may the whole filter, since a label's value can have spaces.
func (a fleetApp) matches(filter string) bool {
	isTag := func(text string) bool {
		return slices.ContainsFunc(a.Tags,
			func(tag string) bool { return strings.EqualFold(strings.TrimSpace(tag), text) })
	}
	if filter == "" || isTag(filter) {
		return true
	}
	all := strings.ToLower(a.AppID + " " + strings.Join(a.Tags, " "))
	for word := range strings.FieldsSeq(strings.ToLower(filter)) {
		if !strings.Contains(all, word) || strings.Contains(word, "=") && !isTag(word) {
			return false
		}
	}
	return true
}
