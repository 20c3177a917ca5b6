package delegate

import (
	"context"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// List returns a page of inbound work.
func (s *Service) List(ctx context.Context, filter store.Filter) (*agentapi.TaskPage, error) {
	rows, next, err := s.store.Tasks(ctx, filter)
	page := &agentapi.TaskPage{Tasks: make([]agentapi.TaskSummary, len(rows)), NextCursor: next}
	for i, t := range rows {
		page.Tasks[i] = Summary(t)
	}
	return page, err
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
