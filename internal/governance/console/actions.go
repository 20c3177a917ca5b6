package console

import (
	"cmp"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
)

const (
	latestActions = 100
	// shownCorrections is how many corrections of its charge a delegation shows.
	shownCorrections = 10
)

var actionVerbs = map[audit.Event]string{
	audit.EventSuspend: "Suspended",
	audit.EventResume:  "Resumed",
	audit.EventLapse:   "Lapsed",
	audit.EventCancel:  "Cancelled",
	audit.EventStop:    "Stopped",
	audit.EventCharge:  "Corrected",
	audit.EventErasure: "Erased",
	audit.EventRemoval: "Removed",
}

var approvalVerbs = map[ledger.ApprovalState]string{
	ledger.ApprovalApproved: "Approved",
	ledger.ApprovalDenied:   "Denied",
}

// action is the audit entry of something that an operator did, or that followed from it.
type action struct{ entry }

func actionsOf(entries []audit.Entry) (actions []action) {
	for _, e := range entries {
		actions = append(actions, action{entryOf(e)})
	}
	return actions
}

// Verb says what was done.
func (a action) Verb() string {
	if a.Event == audit.EventApproval {
		return approvalVerbs[ledger.ApprovalState(a.Outcome)]
	}
	return cmp.Or(actionVerbs[a.Event], string(a.Event))
}

// Who is the operator's name, or "governance".
func (a action) Who() string { return cmp.Or(a.Operator(), a.Signer) }

// Target says what it was done to.
func (a action) Target() string {
	switch {
	case a.DelegationID != "":
		return a.CapabilityID + " at " + a.Delegate
	case a.Event == audit.EventErasure:
		return "a user’s id"
	}
	user := a.UserID
	if user == "" && a.UserHash != "" {
		user = "(erased)"
	}
	return ledger.Suspension{App: a.Delegate, CapabilityID: a.CapabilityID, UserID: user}.Describe()
}

func (c *Console) actions(v *visit) (any, error) {
	entries, err := c.opts.Ledger.Actions(v.ctx, latestActions)
	v.Live = true
	return actionsOf(entries), err
}
