package delegate

import (
	"cmp"
	"context"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// List returns a page of the tasks that peers have sent.
func (s *Service) List(ctx context.Context, filter store.Filter) (*agentapi.TaskPage, error) {
	rows, next, err := s.store.Tasks(ctx, filter)
	page := &agentapi.TaskPage{Tasks: make([]agentapi.TaskSummary, len(rows)), NextCursor: next}
	for i, t := range rows {
		page.Tasks[i] = Summary(t)
	}
	return page, err
}

// Get returns one task with its cause. Sender may be empty, unless several senders have used the id.
func (s *Service) Get(ctx context.Context, id protocol.ID, sender string) (*agentapi.TaskDetail, error) {
	t, err := s.find(ctx, id, sender)
	if err != nil {
		return nil, err
	}
	cause, err := s.store.TaskCause(ctx, t.Ref)
	if err != nil {
		return nil, err
	}
	account, err := s.store.Account(ctx, t.Ref)
	return &agentapi.TaskDetail{TaskSummary: Summary(t), Cause: cause, Metered: meteredUsage(account)}, err
}

// CancelByOperator ends a task, unless it has ended already, and returns it. The sender gets the result as usual.
func (s *Service) CancelByOperator(ctx context.Context, id protocol.ID, sender string) (*agentapi.TaskDetail, error) {
	t, err := s.find(ctx, id, sender)
	if err != nil {
		return nil, err
	}
	cause := protocol.Errorf(protocol.CodeCancelled, "the operator of %s cancelled the task", s.opts.AppID)
	if _, err := s.stop(ctx, t.Ref, protocol.Failed(cause)); err != nil {
		return nil, err
	}
	return s.Get(ctx, id, t.Ref.Sender())
}

// find looks for the task of the given sender or, if that is empty, of each configured peer.
func (s *Service) find(ctx context.Context, id protocol.ID, sender string) (found *store.Task, err error) {
	senders := []string{sender}
	if sender == "" {
		senders = nil
		for _, peer := range s.opts.Peers.Peers.All() {
			senders = append(senders, peer.AppID)
		}
	}
	for _, sender := range senders {
		if id.Validate() != nil || !protocol.ValidName(sender) {
			continue
		}
		t, err := s.store.Task(ctx, store.NewTaskRef(sender, id))
		if err != nil {
			return nil, err
		}
		if t != nil && found != nil {
			return nil, protocol.Errorf(protocol.CodeDelegationConflict,
				"several senders have used this id (%s, %s); choose one with ?sender=", found.Ref.Sender(), sender)
		}
		found = cmp.Or(found, t)
	}
	if found == nil {
		return nil, protocol.Errorf(protocol.CodeNotFound,
			"this sidecar has no such task; if its sender is no longer a peer, name it with ?sender=")
	}
	return found, nil
}

// Summary is a task as the local API shows it.
func Summary(t *store.Task) agentapi.TaskSummary {
	status := t.Status
	if t.WithAgent() {
		status = protocol.StatusRunning
	} else if t.Open() {
		status = protocol.StatusPending
	}
	return agentapi.TaskSummary{
		DelegationID:    t.Ref.ID(),
		Originator:      t.Originator,
		Sender:          t.Ref.Sender(),
		CapabilityID:    t.CapabilityID,
		DelegationDepth: len(t.Chain()),
		State:           t.State,
		Status:          status,
		Error:           t.Failure,
		Attempt:         t.Attempt,
		ResultOwed:      !t.SendAt.IsZero(),
		CreatedAt:       t.CreatedAt,
		Deadline:        t.Deadline,
	}
}
