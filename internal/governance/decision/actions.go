package decision

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// This file has what an operator does to one delegation or one user. Suspensions are in suspend.go.

// maxOriginators is how many originators the refusal of an ambiguous id names.
const maxOriginators = 5

var errNoDelegation = protocol.Errorf(protocol.CodeNotFound,
	"the ledger has no such delegation; it was never requested, or is older than `retention`")

// CancelRequest has the optional parts of a cancel.
type CancelRequest struct {
	// Originator is needed only if several originators have used the id.
	Originator string `json:"originator,omitzero"`
	Reason     string `json:"reason,omitzero"`
}

// Cancelled says how a delegation stands after a cancel.
type Cancelled struct {
	DelegationID protocol.ID     `json:"delegation_id"`
	Originator   string          `json:"originator"`
	Status       protocol.Status `json:"status"`
	ErrorCode    protocol.Code   `json:"error_code,omitzero"`
	// Stopped is how many open delegations were ended: this one, and those below it.
	Stopped int64 `json:"stopped"`
}

// Cancel stops a delegation and all below it. Those that have ended stay as they are.
func (s *Service) Cancel(ctx context.Context, operator string, id protocol.ID, r CancelRequest) (Cancelled, error) {
	if fault := optionalReason(r.Reason); fault != nil {
		return Cancelled{}, fault
	}
	why := cause{
		signer: audit.OperatorSigner(operator),
		reason: r.Reason,
		public: "an operator has cancelled this work",
	}
	var answer Cancelled
	err := s.actOn(ctx, r.Originator, id, func(j *judge, top *ledger.Delegation) *protocol.Error {
		answer = Cancelled{DelegationID: id, Originator: top.Originator}
		e := j.entry(audit.EventCancel, why.signer, top, "")
		e.Reason = r.Reason
		j.AppendAction(e)
		for _, key := range append([]ledger.Key{top.Key}, j.AllowedBelow(top)...) {
			switch d := j.find(key); {
			case d == nil: // Retention has just deleted it.
			case d.Open():
				answer.Stopped += j.stop(d, why)
			case d.VerifiedAt != 0 && !wasStopped(d) && j.Now.Before(runsUntil(d)):
				// Its sender may have recorded an end although the delegate is still working.
				j.OrderStop(d, why.public, runsUntil(d))
			}
		}
		answer.Status = top.Status
		answer.ErrorCode = top.ErrorCode
		return nil
	})
	return answer, err
}

// ChargeRequest says what a delegation should cost.
type ChargeRequest struct {
	// Originator is needed only if several originators have used the id.
	Originator string `json:"originator,omitzero"`
	Tokens     *int64 `json:"tokens"`
	Reason     string `json:"reason,omitzero"`
}

// Charged says what a delegation costs after a correction, and what it cost before.
type Charged struct {
	DelegationID   protocol.ID `json:"delegation_id"`
	Originator     string      `json:"originator"`
	Tokens         int64       `json:"tokens"`
	PreviousTokens int64       `json:"previous_tokens"`
}

// CorrectCharge replaces the charge of an ALLOW that has ended, in its budget window and in usage. No record changes
// that charge afterwards, but another correction does.
func (s *Service) CorrectCharge(
	ctx context.Context,
	operator string,
	id protocol.ID,
	r ChargeRequest,
) (Charged, error) {
	if fault := protocol.First(protocol.RequireCount(r.Tokens, "/tokens"), optionalReason(r.Reason)); fault != nil {
		return Charged{}, fault
	}
	var answer Charged
	err := s.actOn(ctx, r.Originator, id, func(j *judge, d *ledger.Delegation) *protocol.Error {
		switch {
		case d.Decision != protocol.Allow:
			return protocol.Errorf(protocol.CodeConflict, "this delegation was never allowed, so it has no charge")
		case d.Open():
			return protocol.Errorf(protocol.CodeConflict,
				"this delegation is still open, and its tokens are only reserved; wait for its end, or cancel it")
		}
		answer = Charged{DelegationID: id, Originator: d.Originator, Tokens: *r.Tokens, PreviousTokens: d.Tokens}
		j.Correct(d, *r.Tokens)
		e := j.entry(audit.EventCharge, audit.OperatorSigner(operator), d, "")
		e.Reason = r.Reason
		j.AppendAction(e)
		return nil
	})
	return answer, err
}

// actOn runs an action on the delegation with this id. The originator may be empty.
func (s *Service) actOn(
	ctx context.Context, originator string, id protocol.ID, action func(*judge, *ledger.Delegation) *protocol.Error,
) error {
	originator, err := s.originatorOf(ctx, originator, id)
	if err != nil {
		return err
	}
	return s.act(func(j *judge) *protocol.Error {
		d := j.find(ledger.KeyOf(originator, id))
		if d == nil || d.Originator != originator {
			return errNoDelegation
		}
		return action(j, d)
	})
}

// originatorOf returns the originator that an operator has named or, if that is empty, the only one with this id.
func (s *Service) originatorOf(ctx context.Context, originator string, id protocol.ID) (string, error) {
	if fault := protocol.First(id.Validate(), optionalName(originator, "/originator")); fault != nil {
		return "", fault
	}
	if id.Root() != id {
		originator = cmp.Or(originator, id.Chain("")[0])
	}
	if originator == "" {
		found, err := s.opts.Ledger.Originators(ctx, id, maxOriginators)
		switch {
		case err != nil:
			return "", err
		case len(found) == 0:
			return "", errNoDelegation
		case len(found) > 1:
			return "", protocol.Invalid("/originator", "is required, because several have used this id, such as %s",
				strings.Join(found, " and "))
		}
		originator = found[0]
	}
	return originator, nil
}

// EraseUser removes a user's id from the store, and reports whether it was there. The reason may be empty. A user who
// is suspended is not erased, because without the id the suspension would match nothing.
func (s *Service) EraseUser(ctx context.Context, operator, userID, reason string) (erased bool, err error) {
	required := protocol.Require(userID != "", "/user_id", "is required")
	fault := protocol.First(required, protocol.RequireLabel(userID, "/user_id"), optionalReason(reason))
	if fault != nil {
		return false, fault
	}
	more := true
	erase := func(j *judge) *protocol.Error {
		for _, suspension := range j.suspensions() {
			if suspension.UserID == userID {
				return protocol.Errorf(protocol.CodeConflict,
					"this user is suspended, and erasing the id would lift that; run `imdp resume %s` first",
					suspension.ID)
			}
		}
		// Nobody could decide these without their facts, or tell whose work they are.
		waiting := j.WaitingFor(userID, stopStep)
		for _, d := range waiting {
			j.stop(d, userIsErased)
		}
		// Very many take several commits, so that decisions can go on between them.
		more = len(waiting) == stopStep
		if more {
			return nil
		}
		var user audit.User
		user, erased = j.Erase(userID)
		if erased {
			signer := audit.OperatorSigner(operator)
			j.AppendAction(audit.Entry{Event: audit.EventErasure, Signer: signer, Reason: reason, User: user})
		}
		return nil
	}
	for more {
		if err := s.act(erase); err != nil {
			return false, err
		}
	}
	return erased, s.opts.Ledger.Scrub(ctx)
}

// act runs an operator's action in a transaction of its own. An action that refuses must do so before it changes
// anything.
func (s *Service) act(action func(*judge) *protocol.Error) error {
	var refusal *protocol.Error
	if err := s.update(func(j *judge) { refusal = action(j) }); err != nil {
		return fmt.Errorf("cannot store an operator's action: %w", err)
	}
	if refusal != nil {
		return refusal
	}
	return nil
}
