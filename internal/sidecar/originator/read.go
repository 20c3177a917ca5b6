package originator

import (
	"context"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// replicaPoll backs up the hints from other replicas, which may be lost.
const replicaPoll = time.Second

// Wait returns a delegation once it has ended, or as it stands when the wait is over.
func (s *Service) Wait(
	ctx context.Context,
	caller Caller,
	id protocol.ID,
	wait time.Duration,
) (*agentapi.Delegation, error) {
	if wait <= 0 {
		d, err := s.read(ctx, caller, id)
		if err != nil {
			return nil, err
		}
		return view(d), nil
	}
	return s.Follow(ctx, caller, id, wait, nil)
}

// Follow is Wait that also calls seen, unless it is nil, with the delegation as it stands and after each change
// before the end. Changes in quick succession may be seen as one. A shutdown cuts the wait short.
func (s *Service) Follow(
	ctx context.Context,
	caller Caller,
	id protocol.ID,
	wait time.Duration,
	seen func(*agentapi.Delegation),
) (*agentapi.Delegation, error) {
	watch := s.watchers.watch(id)
	defer watch.close()
	until, trusted := time.Now().Add(wait), true
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for {
		d, next := watch.look()
		if d == nil || !trusted || !caller.sees(d) {
			var err error
			if d, err = s.read(ctx, caller, id); err != nil {
				return nil, err
			}
		}
		current, left := view(d), time.Until(until)
		if d.Status.Ended() || left <= 0 {
			return current, nil
		}
		if seen != nil {
			seen(current)
		}
		if s.store.Shared() {
			timer.Reset(min(left, replicaPoll))
		}
		select {
		case <-next:
			trusted = true
		case <-timer.C:
			trusted = false
		case <-s.released:
			trusted, until = false, time.Time{}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c Caller) sees(d *store.Delegation) bool { return c.Task == nil || d.Parent == c.Task.Ref }

func (s *Service) read(ctx context.Context, caller Caller, id protocol.ID) (d *store.Delegation, err error) {
	if id.Validate() == nil {
		if d, err = s.store.Delegation(ctx, id); err != nil {
			return nil, err
		}
	}
	if d == nil || !caller.sees(d) {
		return nil, protocol.Errorf(
			protocol.CodeNotFound,
			"there is no delegation with this id; one that has ended is kept only for `retention`",
		)
	}
	return d, nil
}

// List returns a page of the caller's delegations.
func (s *Service) List(ctx context.Context, caller Caller, filter store.Filter) (*agentapi.DelegationPage, error) {
	if caller.Task != nil {
		filter.Parent = caller.Task.Ref
	}
	rows, next, err := s.store.Delegations(ctx, filter)
	page := &agentapi.DelegationPage{Delegations: make([]agentapi.Summary, len(rows)), NextCursor: next}
	for i, d := range rows {
		page.Delegations[i] = summary(d)
	}
	return page, err
}

// Capabilities lists what all the peers offer.
func (s *Service) Capabilities(ctx context.Context) agentapi.Capabilities {
	return s.opts.Catalog.All(ctx, s.opts.Peers.Peers.All())
}

func summary(d *store.Delegation) agentapi.Summary {
	return agentapi.Summary{
		DelegationID:    d.ID,
		Originator:      d.Originator,
		Delegate:        d.Delegate,
		CapabilityID:    d.CapabilityID,
		DelegationDepth: len(d.Chain()),
		Status:          d.Status,
		WaitingFor:      d.WaitingFor,
		Error:           d.Error,
		Tokens:          d.Tokens,
		DurationMS:      d.DurationMS,
		CreatedAt:       d.CreatedAt,
		Deadline:        d.Deadline,
		EndedAt:         d.EndedAt,
	}
}

func view(d *store.Delegation) *agentapi.Delegation {
	return &agentapi.Delegation{
		Summary: summary(
			d,
		),
		Result:         d.Result,
		SubDelegations: d.SubDelegations,
		Withheld:       d.Withheld,
		LateResult:     d.Late,
		Progress:       d.Progress,
	}
}
