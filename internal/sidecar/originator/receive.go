package originator

import (
	"context"
	"errors"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// Result takes a peer's DELEGATE_RESULT (RFC 5.1, step 8), and returns once it is stored.
func (s *Service) Result(ctx context.Context, signer string, m *protocol.DelegateResult) error {
	watch := s.watchers.open(m.DelegationID)
	defer watch.close()
	watch.checkingResult.Lock()
	defer watch.checkingResult.Unlock()

	d, err := s.sentTo(ctx, signer, watch)
	if err != nil {
		return err
	}
	if mismatch := checkNames(m, d); mismatch != nil {
		return mismatch
	}
	outcome := m.Outcome
	outcome.Error = outcome.Error.Bounded()
	if d.Status.Ended() && !d.IsNews(&outcome) {
		// A repeat would not be stored, so it is not worth validating.
		s.confirmations.remove(signer, d.ID)
		return nil
	}
	capability, err := s.store.Contract(ctx, d.Terms.Contract)
	if errors.Is(err, store.ErrContractDeleted) {
		// The result is late, and its data cannot be checked any more. Its status and tokens still count.
		outcome.Result = nil
		outcome.SubDelegations = nil
		return s.conclude(d, outcome)
	}
	if err != nil {
		return err
	}
	outcome = capability.CheckOutcome(outcome, s.opts.Limits.MaxNesting)
	removeAgentText(outcome.SubDelegations)
	if outcome.ErrorCode() == protocol.CodeResultInvalid {
		s.opts.Catalog.Invalidate(signer)
	}
	return s.conclude(asAllowed(d), outcome)
}

// removeAgentText applies the rule for an agent's text to the errors of a peer's children, in case the peer has not.
// An entry does not say who wrote its error, so the peer is trusted about the codes that a sidecar uses.
func removeAgentText(children []protocol.SubDelegation) {
	for i, child := range children {
		outcome := protocol.Outcome{Error: child.Error, ErrorAuthor: protocol.AuthorSidecar}
		children[i].Error = outcome.ErrorForParent()
	}
}

// checkNames checks the fields that a result may repeat from its DELEGATE.
func checkNames(m *protocol.DelegateResult, d *store.Delegation) *protocol.Error {
	const problem = "must be that of the DELEGATE"
	return protocol.First(
		protocol.Require(m.Delegate == "" || m.Delegate == d.Delegate, "/delegate", problem),
		protocol.Require(m.Originator == "" || m.Originator == d.Originator, "/originator", problem),
		protocol.Require(m.CapabilityID == "" || m.CapabilityID == d.CapabilityID, "/capability_id", problem),
	)
}

// Progress takes a peer's report. One that is out of order, or comes after the end, changes nothing. The report is for
// this delegation's caller alone, and is never passed up the chain.
func (s *Service) Progress(ctx context.Context, signer string, m *protocol.Progress) error {
	watch := s.watchers.open(m.DelegationID)
	defer watch.close()
	d, err := s.sentTo(ctx, signer, watch)
	if err != nil || d.Status.Ended() {
		return err
	}
	stored, err := s.store.Report(d.ID, &m.Report)
	if stored {
		s.notifyChanged(d.ID, nil)
	}
	return err
}

// sentTo returns the watched delegation if it went to signer. Any other peer is told that it does not exist.
func (s *Service) sentTo(ctx context.Context, signer string, watch *watch) (d *store.Delegation, err error) {
	d, _ = watch.current()
	if d == nil {
		if d, err = s.store.DelegationBrief(ctx, watch.id); err != nil {
			return nil, err
		}
	}
	// A delegation without a contract was refused by this sidecar, and never sent. Nor was one that waits for
	// approval.
	if d == nil || d.Delegate != signer || d.Terms.Contract == "" || d.WaitingFor == agentapi.WaitingForApproval {
		return nil, protocol.Errorf(protocol.CodeNotFound, "no delegation with this id was sent to you")
	}
	return d, nil
}
