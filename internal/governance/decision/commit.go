package decision

import (
	"context"
	"slices"

	"golang.org/x/sync/semaphore"

	"imdp/internal/governance/ledger"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// maxQueuedPerSigner is how many steps of one signer may wait for a commit at once. However much one app sends, the
// other apps wait behind no more than this.
const maxQueuedPerSigner = 2 * protocol.MaxBatch

var errInternal = protocol.Errorf(protocol.CodeUnavailable,
	"an internal error occurred; governance's log has the cause")

// step is the work for one REQUEST, VERIFY or record. The steps of many callers share one transaction.
type step struct {
	// keys are the delegations that apply will look at. They are loaded in advance, with one query for all steps.
	keys []ledger.Key
	// apply may be run again after a rollback, so it must overwrite its result and have no other effect outside j.
	apply func(j *judge)
	// fail sets the result of a step whose apply panicked.
	fail func(*protocol.Error)
}

// keysFor returns the key of a delegation and, for a sub-delegation, the key of its root.
func keysFor(originator string, id protocol.ID) []ledger.Key {
	if id.Root() == id {
		return []ledger.Key{ledger.KeyOf(originator, id)}
	}
	return []ledger.Key{ledger.KeyOf(originator, id), ledger.KeyOf(originator, id.Root())}
}

// submit commits the steps of one message from signer.
func (s *Service) submit(ctx context.Context, signer string, steps []step) error {
	value, _ := s.queued.LoadOrStore(signer, semaphore.NewWeighted(maxQueuedPerSigner))
	room := value.(*semaphore.Weighted)
	weight := int64(min(len(steps), maxQueuedPerSigner))
	if err := room.Acquire(ctx, weight); err != nil {
		return err
	}
	defer room.Release(weight)
	return s.commitIsolatingPanics(ctx, steps)
}

// commitIsolatingPanics commits the steps together. If one panics, it commits each alone, so only that one fails.
func (s *Service) commitIsolatingPanics(ctx context.Context, steps []step) error {
	err := s.commits.Do(ctx, steps, len(steps))
	if !async.IsPanic(err) {
		return err
	}
	if len(steps) == 1 {
		s.opts.Log.Error().Err(err).Msg("cannot judge a message")
		steps[0].fail(errInternal)
		return nil
	}
	for one := range slices.Chunk(steps, 1) {
		if err := s.commitIsolatingPanics(ctx, one); err != nil {
			return err
		}
	}
	return nil
}

// commit applies the steps of several callers in one transaction.
func (s *Service) commit(calls [][]step) error {
	steps := slices.Concat(calls...)
	var keys []ledger.Key
	for _, step := range steps {
		keys = append(keys, step.keys...)
	}
	return s.update(func(j *judge) {
		j.Load(keys...)
		for _, step := range steps {
			step.apply(j)
		}
	})
}

// update runs fn in a transaction of the ledger, and logs and counts what it committed. It may run fn again after a
// rollback.
func (s *Service) update(fn func(*judge)) error {
	var j *judge
	err := s.opts.Ledger.Update(s.opts.Clock, func(b *ledger.Batch) {
		j = &judge{
			Batch: b, opts: &s.opts, policy: s.Policy(), limits: s.limits,
			usersChecked: s.opts.Users.Configured(), usersRequired: s.opts.Users.Required(),
		}
		// A replica of the first release cannot load such a policy, and checks no users.
		if j.policy.BeyondRules() || j.usersRequired {
			b.ShutOutFirstRelease()
		}
		fn(j)
	})
	if err != nil {
		return err
	}
	if j.expiresSoon {
		s.sweepNow.Raise()
	}
	s.observe(j)
	return nil
}

// shutOutFirstRelease runs an empty update, so that a new setting shuts out old replicas before any request comes.
func (s *Service) shutOutFirstRelease() {
	if err := s.update(func(*judge) {}); err != nil {
		s.opts.Log.Warn().Err(err).Msg("cannot shut out replicas of the first release; the next decision will")
	}
}
