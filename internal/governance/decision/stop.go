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
	// byApp says that an app has brought it about, and not an operator.
	byApp bool
}

func causeOf(job *ledger.StopJob) cause {
	public := job.Reason
	if job.Event == audit.EventSuspend {
		public = "an operator has suspended this work (" + job.RuleID + ")"
	}
	return cause{signer: job.Signer, ruleID: job.RuleID, reason: job.Reason, public: public}
}

// stop closes an open ALLOW, and orders its sender and its delegate to end it. It is charged as if its sender had
// recorded it without tokens. A delegation that waits has its approval withdrawn, and so have those that wait below d.
// It returns how many delegations it ended.
func (j *judge) stop(d *ledger.Delegation, why cause) int64 {
	below := j.stopWaitingBelow(d, why)
	j.OrderStop(d, why.public, runsUntil(d))
	d.Status = protocol.StatusFailed
	d.ErrorCode = protocol.CodeCancelled
	d.DurationMS = max(j.Now.UnixMilli()-d.CreatedAt, 0)
	if d.Waiting() {
		j.withdraw(d, why)
	} else {
		j.settle(d, nil)
	}
	e := j.entry(audit.EventStop, why.signer, d, string(d.Status))
	e.ErrorCode = d.ErrorCode
	e.DurationMS = d.DurationMS
	e.RuleID = why.ruleID
	e.Reason = why.reason
	j.Append(e)
	return 1 + below
}

// wasStopped reports whether governance has stopped d, and its sender has not recorded the end yet. Nothing else
// gives a delegation this code before its record.
func wasStopped(d *ledger.Delegation) bool {
	return d.ErrorCode == protocol.CodeCancelled && d.RecordedAt == 0
}

// runsUntil returns a time by which the work of an ALLOW has certainly reached its deadline. The delegate counts the
// timeout from when it accepts the work, which a sender can delay.
func runsUntil(d *ledger.Delegation) time.Time {
	if d.Waiting() {
		return time.UnixMilli(d.ExpiresAt).Add(grace)
	}
	// Earlier versions did not store the timeout.
	timeout := cmp.Or(d.Terms.Stated.TimeoutSeconds, protocol.MaxTimeoutSeconds)
	return time.UnixMilli(max(d.AllowedAt(), d.VerifiedAt)).Add(time.Duration(timeout)*time.Second + grace)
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

// finishStopJobs carries out all stored jobs together, so that a suspension does not wait behind the removal of many
// apps. If two replicas do so at once, each delegation is still stopped once.
func (s *Service) finishStopJobs(ctx context.Context) error {
	s.stopping.Lock()
	defer s.stopping.Unlock()
	jobs, err := s.opts.Ledger.StopJobs(ctx)
	if err != nil || len(jobs) == 0 {
		return err
	}
	// A root can get a child until it is stopped itself, so the jobs end with a pass that finds nothing.
	for found := true; found; {
		if found, err = s.stopMatching(ctx, jobs); err != nil {
			return err
		}
	}
	return s.update(func(j *judge) {
		suspended := false
		for _, job := range jobs {
			if j.EndStopJob(job) && job.Event == audit.EventSuspend {
				suspended = true
			}
		}
		if suspended {
			// A sender may have recorded work as ended which its delegate still runs. Only the delegate knows.
			j.OrderRecheck("an operator has suspended some work", j.Now.Add(longestRun))
		}
	})
}

// stopMatching goes once through the open delegations, and reports whether it stopped any.
func (s *Service) stopMatching(ctx context.Context, jobs []ledger.StopJob) (found bool, _ error) {
	var cursor ledger.OpenCursor
	for {
		keys, last, err := s.opts.Ledger.OpenAfter(ctx, cursor, stopStep)
		if err != nil || len(keys) == 0 {
			return found, err
		}
		err = s.update(func(j *judge) {
			j.loadWithRoots(keys)
			for _, key := range keys {
				if d := j.find(key); d != nil && d.Open() && j.stopIfCovered(d, jobs) {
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

// stopIfCovered stops d if one of the jobs covers it or its root, and reports whether it did.
func (j *judge) stopIfCovered(d *ledger.Delegation, jobs []ledger.StopJob) bool {
	root := j.rootOf(d)
	for i := range jobs {
		if job := &jobs[i]; covers(job, d) || covers(job, root) {
			j.stop(d, causeOf(job))
			return true
		}
	}
	return false
}

// covers reports whether a job is about the hop d itself. Work that began after the job's entry is left alone, because
// the suspension was lifted or the app has come back. The hashes are compared in case the job's user has been erased.
func covers(job *ledger.StopJob, d *ledger.Delegation) bool {
	return target{job.Delegate, job.CapabilityID, job.UserID}.matches(d) && d.Seq < job.Seq &&
		(job.UserHash == "" || job.UserHash == d.User.UserHash)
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
