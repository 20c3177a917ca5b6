package originator

import (
	"context"
	"slices"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/output"
	"imdp/internal/sidecar/store"
)

const (
	// replicaPoll is how often a waiter reads a shared store, because notices from other replicas may be lost.
	replicaPoll = time.Second
	// smallDelegation is the size up to which a stored delegation is loaded without taking room for it.
	smallDelegation = 64 << 10
)

// LoadCopies is how many times its size a large delegation takes from the caller's hold. The copies are the
// driver's, the loaded value and the encoded answer.
const LoadCopies = 3

// Wait returns a delegation once it has ended, or in its current state when the wait is over.
func (s *Service) Wait(
	ctx context.Context, caller Caller, id protocol.ID, wait time.Duration,
) (*agentapi.Delegation, error) {
	return s.Follow(ctx, caller, id, wait, func(*agentapi.Delegation) {})
}

// Follow is like Wait. While the delegation is open, it also calls seen with the current state and after each change.
// Changes in quick succession may be seen as one. A shutdown ends the wait early.
func (s *Service) Follow(
	ctx context.Context, caller Caller, id protocol.ID, wait time.Duration, seen func(*agentapi.Delegation),
) (*agentapi.Delegation, error) {
	return s.follow(ctx, caller, id, wait, seen, nil)
}

// follow also passes on the output, unless reader is nil.
func (s *Service) follow(
	ctx context.Context, caller Caller, id protocol.ID, wait time.Duration, seen func(*agentapi.Delegation),
	reader *output.Reader,
) (*agentapi.Delegation, error) {
	watch := s.watchers.open(id)
	defer watch.close()
	until := time.Now().Add(wait)
	timer := time.NewTimer(wait)
	defer timer.Stop()
	// The cache can miss a change by another replica, so a state that is returned before the end comes from the store.
	useCache := wait > 0
	for {
		d, next := watch.current()
		if d == nil || !useCache || !caller.maySee(d) {
			var err error
			if d, err = s.readComplete(ctx, caller, id); err != nil {
				return nil, err
			}
		}
		left := time.Until(until)
		if d.Status.Ended() || left <= 0 {
			if _, err := passOutput(ctx, reader, watch, d); err != nil {
				return nil, err
			}
			return s.view(d), nil
		}
		seen(s.view(d))
		if s.store.Shared() {
			timer.Reset(min(left, replicaPoll))
		}
		useCache = false
		for onlyOutput := true; onlyOutput; {
			moreOutput, err := passOutput(ctx, reader, watch, d)
			if err != nil {
				return nil, err
			}
			onlyOutput = false
			select {
			case <-moreOutput:
				onlyOutput = true
			case <-next:
				useCache = true
			case <-timer.C:
			case <-s.drained:
				until = time.Time{}
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	}
}

// readComplete loads a delegation with its result. For a large one, it first takes room from the caller's hold.
func (s *Service) readComplete(ctx context.Context, caller Caller, id protocol.ID) (*store.Delegation, error) {
	if id.Validate() != nil {
		return nil, errNoSuchDelegation()
	}
	var taken int64
	// This repeats only if a late result makes the delegation larger between two reads.
	for {
		d, err := s.store.Delegation(ctx, id, max(taken, smallDelegation))
		if err != nil || d != nil && caller.maySee(d) {
			return d, err
		}
		if d, err = s.readBrief(ctx, caller, id); err != nil {
			return nil, err
		}
		size := max(d.Size, taken)
		if err := caller.Hold.Take(ctx, LoadCopies*(size-taken)); err != nil {
			return nil, err
		}
		taken = size
	}
}

func (s *Service) readBrief(ctx context.Context, caller Caller, id protocol.ID) (*store.Delegation, error) {
	if id.Validate() != nil {
		return nil, errNoSuchDelegation()
	}
	d, err := s.store.DelegationBrief(ctx, id)
	if err == nil && (d == nil || !caller.maySee(d)) {
		return nil, errNoSuchDelegation()
	}
	return d, err
}

func errNoSuchDelegation() error {
	return protocol.Errorf(protocol.CodeNotFound,
		"there is no delegation with this id; one that has ended is kept only for `retention`")
}

// List returns a page of the caller's delegations.
func (s *Service) List(ctx context.Context, caller Caller, filter store.Filter) (*agentapi.DelegationPage, error) {
	if caller.Task != nil && filter.Conversation == "" && filter.Session == "" {
		filter.Parent = caller.Task.Ref
	}
	rows, next, err := s.store.Delegations(ctx, filter)
	if len(rows) > 0 && !slices.ContainsFunc(rows, caller.maySee) {
		// A cursor would show that someone else's conversation exists.
		next = ""
	}
	rows = slices.DeleteFunc(rows, func(d *store.Delegation) bool { return !caller.maySee(d) })
	page := &agentapi.DelegationPage{Delegations: make([]agentapi.Summary, len(rows)), NextCursor: next}
	for i, d := range rows {
		page.Delegations[i] = s.summary(d)
	}
	return page, err
}

func (s *Service) summary(d *store.Delegation) agentapi.Summary {
	return agentapi.Summary{
		DelegationID:    d.ID,
		Originator:      d.Originator,
		Delegate:        d.Delegate,
		CapabilityID:    d.CapabilityID,
		DelegationDepth: len(d.Chain()),
		Status:          d.Status,
		WaitingFor:      d.WaitingFor,
		Approval:        d.Terms.Approval,
		WaitingReason:   d.WaitingReason,
		Error:           d.Error,
		Tokens:          d.Tokens,
		DurationMS:      d.DurationMS,
		CreatedAt:       d.CreatedAt,
		Deadline:        d.Deadline,
		EndedAt:         d.EndedAt,
		ConversationID:  d.ConversationID(),
		Session:         d.Terms.Session,
		Continues:       d.Terms.Continues,
		AnswerFor:       d.Terms.AnswerFor,
		Question:        s.questionOf(d),
	}
}

func (s *Service) view(d *store.Delegation) *agentapi.Delegation {
	return &agentapi.Delegation{
		Summary:        s.summary(d),
		Result:         d.Result,
		SubDelegations: d.SubDelegations,
		Withheld:       d.Withheld,
		LateResult:     d.Late,
		Progress:       d.Progress,
	}
}
