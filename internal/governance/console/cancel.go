package console

import (
	"github.com/dustin/go-humanize"

	"imdp/internal/governance/decision"
	"imdp/internal/protocol"
)

// This file has the forms about one delegation: cancelling it, and correcting its charge.

// namedDelegation returns the originator and the id that the address names.
func (v *visit) namedDelegation() (originator string, id protocol.ID) {
	return v.Query.Get("originator"), protocol.ID(v.Query.Get("id"))
}

// delegationForm loads the delegation that a form is about.
func (c *Console) delegationForm(v *visit) (any, error) {
	originator, id := v.namedDelegation()
	d, err := c.opts.Ledger.Delegation(v.ctx, originator, id)
	if err != nil {
		return nil, err
	}
	if d == nil {
		return nil, protocol.Errorf(protocol.CodeNotFound, "the ledger has no such delegation")
	}
	return hopOf(d), nil
}

func (c *Console) cancel(v *visit) (outcome, error) {
	originator, id := v.namedDelegation()
	request := decision.CancelRequest{Originator: originator, Reason: typed(v.Form, "reason")}
	done, err := c.opts.Service.Cancel(v.ctx, v.Session.Name, id, request)
	text := "Stopped " + count(done.Stopped, "open delegation") + "."
	return outcome{chainLink(done.Originator, id), note{Text: text}}, err
}

func (c *Console) correctCharge(v *visit) (outcome, error) {
	tokens, fault := wholeNumber(typed(v.Form, "tokens"), "/tokens")
	if fault != nil {
		return outcome{}, fault
	}
	originator, id := v.namedDelegation()
	request := decision.ChargeRequest{Originator: originator, Tokens: tokens, Reason: typed(v.Form, "reason")}
	done, err := c.opts.Service.CorrectCharge(v.ctx, v.Session.Name, id, request)
	before, after := humanize.Comma(done.PreviousTokens), count(done.Tokens, "token")
	text := "Corrected the charge from " + before + " to " + after + "."
	return outcome{chainLink(done.Originator, id), note{Text: text}}, err
}
