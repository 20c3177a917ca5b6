package decision

import (
	"context"

	"imdp/internal/governance/ledger"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// job is the work of one call.
type job struct {
	size int
	// keys are the delegations that apply will look at.
	keys []ledger.Key
	// apply may be run again after a rollback, so it sets its results and does nothing else.
	apply func(*turn)
	done  chan error
}

func (j *job) concerns(originator string, id protocol.ID) {
	j.keys = append(j.keys, ledger.KeyOf(originator, id))
	if id.Root() != id {
		j.keys = append(j.keys, ledger.KeyOf(originator, id.Root()))
	}
}

var errClosed = protocol.Errorf(protocol.CodeUnavailable, "governance is shutting down; try again").RetryAfter(1)

func (s *Service) submit(ctx context.Context, j *job) error {
	if j.size == 0 {
		return nil
	}
	j.done = make(chan error, 1)
	select {
	case s.jobs <- j:
		return <-j.done
	case <-ctx.Done():
		return ctx.Err()
	case <-s.group.Context().Done():
		return errClosed
	}
}

// commitLoop puts whatever queued up during the last commit into the next. It never waits for company.
func (s *Service) commitLoop(ctx context.Context) {
	for {
		var jobs []*job
		select {
		case <-ctx.Done():
			return
		case j := <-s.jobs:
			jobs = append(jobs, j)
		}
		for size := jobs[0].size; size < protocol.MaxBatch; size += jobs[len(jobs)-1].size {
			more := async.Drain(s.jobs, jobs, len(jobs)+1)
			if len(more) == len(jobs) {
				break
			}
			jobs = more
		}
		s.commit(jobs)
	}
}

func (s *Service) commit(jobs []*job) {
	var keys []ledger.Key
	for _, j := range jobs {
		keys = append(keys, j.keys...)
	}
	var t turn
	err := s.opts.Ledger.Update(s.opts.Clock, func(b *ledger.Batch) {
		t = turn{Batch: b, policy: s.Policy()}
		b.Load(keys...)
		for _, j := range jobs {
			j.apply(&t)
		}
	})
	if err == nil {
		s.observe(&t)
	}
	for _, j := range jobs {
		j.done <- err
	}
}
