package decision

import (
	"slices"

	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// step is the work for one REQUEST, VERIFY or record. The steps of many callers share one transaction.
type step struct {
	// keys are the delegations that apply will look at. They are loaded in advance, with one query for all steps.
	keys []ledger.Key
	// apply may be run again after a rollback, so it must overwrite its result and have no other effect outside j.
	apply func(j *judge)
}

// keysFor returns the keys of a delegation and of its root, which may be the same.
func keysFor(originator string, id protocol.ID) []ledger.Key {
	return []ledger.Key{ledger.KeyOf(originator, id), ledger.KeyOf(originator, id.Root())}
}

// commit applies the steps of several callers in one transaction.
func (s *Service) commit(calls [][]step) error {
	steps := slices.Concat(calls...)
	var keys []ledger.Key
	for _, step := range steps {
		keys = append(keys, step.keys...)
	}
	var j *judge
	err := s.opts.Ledger.Update(s.opts.Clock, func(b *ledger.Batch) {
		j = &judge{Batch: b, policy: s.Policy()}
		b.Load(keys...)
		for _, step := range steps {
			step.apply(j)
		}
	})
	if err == nil {
		s.observe(j)
	}
	return err
}
