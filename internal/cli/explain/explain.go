// Package explain rebuilds a chain of delegations from a sidecar's record or from the audit log. For each hop, it says
// who refused it and what would have to change. It does no I/O.
package explain

import (
	"cmp"
	"slices"
	"strings"

	"imdp/internal/client/agentapi"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// Hop is one delegation of a chain.
type Hop struct {
	DelegationID protocol.ID `json:"delegation_id"`
	Originator   string      `json:"originator"`
	From         string      `json:"from"`
	// To is empty if the hop was refused before a delegate was chosen.
	To           string              `json:"to"`
	CapabilityID string              `json:"capability_id"`
	Status       protocol.Status     `json:"status"`
	WaitingFor   agentapi.WaitingFor `json:"waiting_for,omitzero"`
	// Approval is the one that the hop waits for, or has waited for. The audit log gives only its id.
	Approval *agentapi.Approval `json:"approval,omitzero"`
	// WaitingReason says why an open delegation is not making progress. The audit log knows only of approvals.
	WaitingReason string `json:"waiting_reason,omitzero"`
	DurationMS    int64  `json:"duration_ms"`
	Tokens        int64  `json:"tokens"`
	// TokensAssumed means that the agent reported none, and the reservation was charged.
	TokensAssumed bool `json:"tokens_assumed,omitzero"`
	// Only the audit log knows RuleID. Only a sidecar knows the message of an error, unless the error is a denial.
	RuleID    string          `json:"rule_id,omitzero"`
	Error     *protocol.Error `json:"error,omitzero"`
	RefusedBy string          `json:"refused_by,omitzero"`
	Fix       string          `json:"mend,omitzero"`
	// Continues is the turn before this one. Only a sidecar knows Question.
	Continues protocol.ID        `json:"continues,omitzero"`
	Question  *agentapi.Question `json:"question,omitzero"`
	// Only the audit log knows Actions.
	Actions  []Action `json:"actions,omitempty"`
	Children []*Hop   `json:"children"`

	// offered means that the sender is known to have found the capability at To.
	offered bool
}

// Action is something that an operator, or governance itself, did to a hop: STOP, CANCEL, CHARGE or APPROVAL.
type Action struct {
	Event audit.Event `json:"event"`
	// Outcome is APPROVED or DENIED for an approval, and otherwise empty.
	Outcome      string `json:"outcome,omitzero"`
	Time         string `json:"time"`
	By           string `json:"by"`
	SuspensionID string `json:"suspension_id,omitzero"`
	Reason       string `json:"reason,omitzero"`
}

// FromDelegation returns the chain as the sender's sidecar knows it. That sidecar learns of children only when the
// result arrives.
func FromDelegation(d *agentapi.Delegation) *Hop {
	root := &Hop{
		DelegationID:  d.DelegationID,
		Originator:    d.Originator,
		From:          chain(d.DelegationID, d.Originator).Sender(),
		To:            d.Delegate,
		CapabilityID:  d.CapabilityID,
		Status:        d.Status,
		WaitingFor:    d.WaitingFor,
		Approval:      d.Approval,
		WaitingReason: d.WaitingReason,
		DurationMS:    d.DurationMS,
		Tokens:        used(d.Tokens),
		Error:         d.Error,
		Continues:     d.Continues,
		Question:      d.Question,
		// A delegation gets its deadline from the capability, so one without any time was never matched to an offer.
		offered: d.Deadline.After(d.CreatedAt),
	}
	children := d.SubDelegations
	if d.LateResult != nil && len(children) == 0 {
		children = d.LateResult.SubDelegations
	}
	for _, sub := range children {
		root.Children = append(root.Children, &Hop{
			DelegationID: sub.DelegationID,
			Originator:   d.Originator,
			From:         d.Delegate,
			To:           sub.Delegate,
			CapabilityID: sub.CapabilityID,
			Status:       sub.Status,
			DurationMS:   sub.DurationMS,
			Tokens:       used(sub.Tokens),
			Error:        sub.Error,
		})
	}
	return root
}

// FromAudit returns the chains in some audit entries, oldest first. There may be several, because an id is unique only
// for its originator. A hop whose parent is not among the entries is returned as a chain of its own.
func FromAudit(entries []audit.Entry) (roots []*Hop) {
	type key struct {
		id         protocol.ID
		originator string
	}
	hops := map[key]*Hop{}
	// lastHops holds the running hops that are at the greatest depth, by their chain's root and their delegate.
	type arrival struct {
		chain key
		at    string
	}
	lastHops := map[arrival]*Hop{}
	for _, e := range entries {
		root := key{e.DelegationID.Root(), e.Originator}
		h := hops[key{e.DelegationID, e.Originator}]
		if h == nil && e.Event == audit.EventVerify {
			// Any app can send a VERIFY for any id, so a VERIFY alone does not show that a delegation exists.
			continue
		}
		if h == nil {
			h = &Hop{
				DelegationID: e.DelegationID,
				Originator:   e.Originator,
				From:         e.Signer,
				To:           e.Delegate,
				CapabilityID: e.CapabilityID,
				Status:       protocol.StatusPending,
			}
			hops[key{e.DelegationID, e.Originator}] = h
			// The entry of a refused third hop names the root as its parent. It is shown under the hop that reached its
			// sender.
			parent := cmp.Or(lastHops[arrival{root, e.Signer}], hops[key{e.ParentID, e.Originator}])
			if parent == nil {
				roots = append(roots, h)
			} else {
				parent.Children = append(parent.Children, h)
			}
		}
		h.apply(e)
		if h.Status == protocol.StatusRunning && len(chain(e.DelegationID, e.Originator)) == protocol.MaxDepth {
			lastHops[arrival{root, h.To}] = h
		}
	}
	return roots
}

// Find returns the hops with this id, among the given ones and all below them.
func Find(hops []*Hop, id protocol.ID) (found []*Hop) {
	for _, h := range hops {
		if h.DelegationID == id {
			found = append(found, h)
		}
		found = append(found, Find(h.Children, id)...)
	}
	return found
}

func (h *Hop) apply(e audit.Entry) {
	denial := &protocol.Error{Code: protocol.CodeGovernanceDenied, ReasonCode: e.ReasonCode, Message: e.Reason}
	allowed := e.Outcome == string(protocol.Allow)
	switch e.Event {
	case audit.EventRequest:
		h.RuleID = e.RuleID
		h.offered = true
		if earlier, continues := strings.CutPrefix(e.Reason, "continues "); continues && allowed {
			h.Continues = protocol.ID(earlier)
		}
		h.DurationMS = e.DurationMS // It is set after a wait for approval.
		if e.Outcome == string(protocol.Deny) {
			h.Status, h.Error = protocol.StatusRejected, denial
		}
	case audit.EventApproval:
		h.noteApproval(e)
	case audit.EventVerify:
		if e.Signer != h.To || h.Status != protocol.StatusPending {
			return
		}
		h.Error = denial
		if allowed {
			h.Status, h.Error = protocol.StatusRunning, nil
		}
	default:
		h.noteAction(e)
		h.Status = cmp.Or(protocol.Status(e.Outcome), h.Status)
		h.DurationMS = cmp.Or(e.DurationMS, h.DurationMS)
		h.Tokens = e.Tokens
		h.TokensAssumed = e.Settlement == audit.Assumed
		// A RECORD has only the code. If it is the code of the denial, keep the denial, which has a message too.
		if e.ErrorCode != "" && (h.Error == nil || h.Error.Code != e.ErrorCode) {
			h.Error = &protocol.Error{Code: e.ErrorCode}
		}
	}
}

func (h *Hop) noteApproval(e audit.Entry) {
	h.Approval = &agentapi.Approval{ID: e.RuleID}
	h.WaitingFor, h.WaitingReason = "", ""
	switch e.Outcome {
	case audit.OutcomeAsked:
		h.WaitingFor, h.WaitingReason = agentapi.WaitingForApproval, e.Reason
	case string(ledger.ApprovalApproved), string(ledger.ApprovalDenied):
		action := Action{Event: e.Event, Outcome: e.Outcome, Time: e.Time, By: e.Operator(), Reason: e.Reason}
		h.Actions = append(h.Actions, action)
	}
}

func (h *Hop) noteAction(e audit.Entry) {
	action := Action{Event: e.Event, Time: e.Time, By: cmp.Or(e.Operator(), e.Signer), Reason: e.Reason}
	switch e.Event {
	case audit.EventStop:
		action.SuspensionID = e.RuleID
		// This entry repeats the cancel that caused it.
		h.Actions = slices.DeleteFunc(h.Actions, func(a Action) bool { return a.Event == audit.EventCancel })
		h.Actions = append(h.Actions, action)
	case audit.EventCancel, audit.EventCharge:
		h.Actions = append(h.Actions, action)
	}
}

func chain(id protocol.ID, originator string) protocol.Chain {
	if id.Validate() != nil {
		return protocol.Chain{originator}
	}
	return id.Chain(originator)
}

func used(tokens *protocol.Tokens) int64 {
	if tokens == nil {
		return 0
	}
	return tokens.Used()
}
