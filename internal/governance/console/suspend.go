package console

import (
	"cmp"
	"slices"
	"strconv"

	"imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// allPhrase must be typed to suspend all work.
const allPhrase = "suspend all"

type suspendView struct {
	// Kind is app, capability, user or all.
	Kind, Name, Phrase string
	Lengths            []length
}

// length is a choice of how long a suspension lasts.
type length struct{ Seconds, Title string }

var lengths = []length{
	{"", "Until someone resumes it"},
	{"900", "15 minutes"}, {"3600", "1 hour"}, {"14400", "4 hours"}, {"86400", "24 hours"}, {"604800", "7 days"},
}

func suspensionKind(v *visit) (string, *protocol.Error) {
	kind, fault := api.QueryChoice(v.Query, "kind", "app", "capability", "user", "all")
	return cmp.Or(kind, "app"), fault
}

func (c *Console) suspendForm(v *visit) (any, error) {
	kind, fault := suspensionKind(v)
	if fault != nil {
		return nil, fault
	}
	return suspendView{kind, cmp.Or(v.Form.Get("name"), v.Query.Get("name")), allPhrase, lengths}, nil
}

func suspendRequest(v *visit) (r decision.SuspendRequest, _ *protocol.Error) {
	kind, badKind := suspensionKind(v)
	name := typed(v.Form, "name")
	incomplete := protocol.Require(name != "", "/"+kind, "is required")
	switch kind {
	case "app":
		r.App = name
	case "capability":
		r.CapabilityID = name
	case "user":
		r.UserID = v.Form.Get("name") // Only a user's id can really begin or end with a space.
	case "all":
		r.All = true
		confirmed := typed(v.Form, "confirm") == allPhrase
		incomplete = protocol.Require(confirmed, "/confirmation", "must be “"+allPhrase+"”")
	}
	r.Reason = typed(v.Form, "reason")
	var badLength *protocol.Error
	if text := typed(v.Form, "seconds"); text != "" {
		r.Seconds, badLength = wholeNumber(text, "/seconds")
	}
	return r, protocol.First(badKind, incomplete, badLength)
}

func wholeNumber(text, path string) (*int64, *protocol.Error) {
	n, err := strconv.ParseInt(text, 10, 64)
	return &n, protocol.Require(err == nil, path, "must be a whole number, in plain digits")
}

func (c *Console) suspend(v *visit) (outcome, error) {
	request, fault := suspendRequest(v)
	if fault != nil {
		return outcome{}, fault
	}
	done, err := c.opts.Service.Suspend(v.ctx, v.Session.Name, request)
	text := "Suspended " + done.Describe() + ", and stopped " + count(done.Stopped, "open delegation") + "."
	return outcome{link("fleet"), note{text, done.Warnings}}, err
}

func (c *Console) resumeForm(v *visit) (any, error) {
	i := slices.IndexFunc(v.Suspensions, func(s ledger.Suspension) bool { return s.ID == v.Query.Get("id") })
	if i < 0 {
		return nil, protocol.Errorf(protocol.CodeNotFound, "that suspension is not in force; it may have ended already")
	}
	return v.Suspensions[i], nil
}

func (c *Console) resume(v *visit) (outcome, error) {
	lifted, err := c.opts.Service.Resume(v.ctx, v.Session.Name, v.Query.Get("id"), typed(v.Form, "reason"))
	return outcome{link("fleet"), note{Text: "Lifted the suspension of " + lifted.Describe() + "."}}, err
}
