package delegate

import (
	"context"
	"strings"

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
	return &agentapi.TaskDetail{TaskSummary: Summary(t), Cause: cause}, err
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

func (s *Service) find(ctx context.Context, id protocol.ID, sender string) (*store.Task, error) {
	notFound := protocol.Errorf(protocol.CodeNotFound, "this sidecar has no such task")
	if id.Validate() != nil {
		return nil, notFound
	}
	refs, err := s.store.TaskRefs(ctx, id)
	if err != nil {
		return nil, err
	}
	var senders []string
	for _, ref := range refs {
		if sender == "" || sender == ref.Sender() {
			senders = append(senders, ref.Sender())
		}
	}
	if len(senders) == 0 {
		return nil, notFound
	}
	if len(senders) > 1 {
		return nil, protocol.Errorf(protocol.CodeDelegationConflict,
			"several senders have used this id (%s); choose one with ?sender=", strings.Join(senders, ", "))
	}
	t, err := s.store.Task(ctx, store.NewTaskRef(senders[0], id))
	if t == nil && err == nil {
		return nil, notFound
	}
	return t, err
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
