package decision

import (
	"cmp"
	"context"
	"slices"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

const (
	// stopStep is how many open delegations one commit of a job looks at. Decisions go on between two such commits,
	// and sidecars begin to carry out the first orders.
	stopStep = 1024
	// jobPause is how soon a replica notices a lapse, or a job that a dead replica left unfinished.
	jobPause = time.Second

	// longestRun is the most time that can pass from a VERIFY to the end of its work.
	longestRun = protocol.MaxTimeoutSeconds*time.Second + grace
)

// cause is why work is stopped.
type cause struct {
	// signer, ruleID and reason go in the audit log.
	signer, ruleID, reason string
	// public goes to the sidecars, and so holds no text of an operator's.
	public string
}

func causeOf(job ledger.StopJob) cause {
	public := job.Reason
	if job.Event == audit.EventSuspend {
		public = "an operator has suspended this work (" + job.RuleID + ")"
	}
	return cause{job.Signer, job.RuleID, job.Reason, public}
}

// stop closes an open ALLOW, and orders its sender and its delegate to end it. It is charged as if its sender had
// recorded it without tokens.
func (j *judge) stop(d *ledger.Delegation, why cause) {
	j.OrderStop(d, why.public, runsUntil(d))
	d.Status = protocol.StatusFailed
	d.ErrorCode = protocol.CodeCancelled
	d.DurationMS = max(j.Now.UnixMilli()-d.CreatedAt, 0)
	j.settle(d, nil)
	e := j.entry(audit.EventStop, why.signer, d, string(d.Status))
	e.ErrorCode = d.ErrorCode
	e.DurationMS = d.DurationMS
	e.RuleID = why.ruleID
	e.Reason = why.reason
	j.Append(e)
}

// wasStopped reports whether governance has stopped d, and its sender has not recorded the end yet. Nothing else
// gives a delegation this code before its record.
func wasStopped(d *ledger.Delegation) bool {
	return d.ErrorCode == protocol.CodeCancelled && d.RecordedAt == 0
}

// runsUntil returns a time by which the work of an ALLOW has certainly reached its deadline. The delegate counts the
// timeout from when it accepts the work, which a sender can delay.
func runsUntil(d *ledger.Delegation) time.Time {
	// Earlier versions did not store the timeout.
	timeout := cmp.Or(d.Terms.Stated.TimeoutSeconds, protocol.MaxTimeoutSeconds)
	return time.UnixMilli(max(d.CreatedAt, d.VerifiedAt)).Add(time.Duration(timeout)*time.Second + grace)
}

// followUpActions does what is left of operators' actions: it finishes the jobs, and writes down the lapses.
// It only reads unless there is work.
func (s *Service) followUpActions(ctx context.Context) time.Duration {
	if err := cmp.Or(s.finishStopJobs(ctx), s.liftLapsed(ctx)); err != nil && ctx.Err() == nil {
		s.opts.Log.Debug().Err(err).Msg("cannot look for work to stop; will try again") // The store logs the cause.
	}
	return jobPause
}

func (s *Service) liftLapsed(ctx context.Context) error {
	list, err := s.opts.Ledger.Suspensions(ctx)
	now := s.opts.Clock()
	if !slices.ContainsFunc(list, func(s ledger.Suspension) bool { return s.Lapsed(now) }) {
		return err
	}
	return s.update(func(j *judge) { j.suspensions() })
}

// finishStopJobs carries out every stored job. If two replicas do so at once, each delegation is still stopped once.
func (s *Service) finishStopJobs(ctx context.Context) error {
	s.stopping.Lock()
	defer s.stopping.Unlock()
	jobs, err := s.opts.Ledger.StopJobs(ctx)
	if err != nil {
		return err
	}
	for _, job := range jobs {
		// A root can get a child until it is stopped itself, so the job ends with a pass that finds nothing.
		for found := true; found; {
			if found, err = s.stopMatching(ctx, job); err != nil {
				return err
			}
		}
		err := s.update(func(j *judge) {
			// A sender may have recorded work as ended which its delegate still runs. Only the delegate knows.
			if j.EndStopJob(job) && job.Event == audit.EventSuspend {
				j.OrderRecheck(causeOf(job).public, j.Now.Add(longestRun))
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// stopMatching goes once through the open delegations, and reports whether it stopped any.
func (s *Service) stopMatching(ctx context.Context, job ledger.StopJob) (found bool, _ error) {
	why := causeOf(job)
	t := target{job.Delegate, job.CapabilityID, job.UserID}
	// Work that began after the job's entry is left alone: the suspension was lifted, or the app has come back.
	matches := func(d *ledger.Delegation) bool {
		return t.matches(d) && d.Seq < job.Seq && (job.UserHash == "" || job.UserHash == d.User.UserHash)
	}
	var cursor ledger.OpenCursor
	for {
		keys, last, err := s.opts.Ledger.OpenAfter(ctx, cursor, stopStep)
		if err != nil || len(keys) == 0 {
			return found, err
		}
		err = s.update(func(j *judge) {
			j.loadWithRoots(keys)
			for _, key := range keys {
				if d := j.find(key); d != nil && d.Open() && (matches(d) || matches(j.rootOf(d))) {
					j.stop(d, why)
					found = true
				}
			}
		})
		if err != nil || len(keys) < stopStep {
			return found, err
		}
		cursor = last
	}
}

func (j *judge) loadWithRoots(keys []ledger.Key) {
	j.Load(keys...)
	var roots []ledger.Key
	for _, key := range keys {
		if d := j.Get(key); d != nil && d.Terms.ParentID != "" {
			roots = append(roots, ledger.KeyOf(d.Originator, d.Terms.ParentID))
		}
	}
	j.Load(roots...)
}
