package delegate

import (
	"context"
	"errors"
	"net"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// describe returns the VERIFY of a task. The costs come from this app's own manifest and the facts from what arrived,
// so the sender cannot understate them.
func (s *Service) describe(
	t *store.Task, capability *manifest.Capability, sent *arrivedContext, types []string,
) (request *protocol.Request, refusal *protocol.Error) {
	request = capability.Request(protocol.TypeVerify)
	request.DelegationID = t.Ref.ID()
	request.AppID = t.Originator
	request.Delegate = s.opts.AppID
	request.ContextTypes = types
	request.ContextSHA256 = sent.sha256
	request.Continues = t.Terms.Continues
	request.ConversationID = t.Terms.ConversationID
	if request.Facts, refusal = capability.ReadFacts(sent.payload); refusal != nil {
		return nil, refusal
	}
	request.TimeoutSeconds = async.Seconds(t.Deadline.Sub(t.CreatedAt))
	request.Traceparent = t.Terms.Span.Self
	return request, nil
}

// verify asks governance whether the task may run, and returns the terms that it gives. They are nil if there is
// a denial, which is final, or an error, which is safe to show to the sender and worth another try.
func (s *Service) verify(
	ctx context.Context, t *store.Task, request *protocol.Request,
) (terms *protocol.Governance, denial *protocol.Error, err error) {
	decision, err := s.opts.Governance.Decide(ctx, request)
	if refusal := protocol.AsError(err); refusal != nil {
		denial = protocol.Errorf(protocol.CodeGovernanceDenied,
			"governance refused to verify the delegation: %s", refusal.Message)
		return nil, denial.Bounded(), nil
	}
	if err != nil {
		logFor(s.sampledLog.Warn(), t).Err(err).Msg("cannot VERIFY with governance, so the task cannot start yet")
		return nil, nil, s.governanceUnavailable(err)
	}
	if cause := stoppedBy(decision); cause != nil {
		return nil, cause, nil
	}
	if denial = decision.Denial(); denial != nil {
		return nil, denial.Bounded(), nil
	}
	return decision.Governance, nil, nil
}

// stoppedBy returns the error of work that the answer to its VERIFY shows to be stopped, and otherwise nil.
// It is the same error as that of governance's order, so it does not matter which of the two comes first.
func stoppedBy(decision *protocol.Decision) *protocol.Error {
	if decision.Decision == protocol.Allow || decision.ReasonCode != protocol.ReasonSuspended {
		return nil
	}
	return protocol.Stop{Reason: decision.Reason}.Cause()
}

// governanceUnavailable tells the sender why a VERIFY got no decision. It leaves out the addresses of this network,
// and the stack of a panic.
func (s *Service) governanceUnavailable(err error) *protocol.Error {
	message := s.opts.AppID + " cannot verify the delegation: " + err.Error()
	if _, unreachable := errors.AsType[net.Error](err); unreachable {
		message = s.opts.AppID + " cannot reach governance"
	} else if async.IsPanic(err) {
		message = s.opts.AppID + " cannot verify the delegation because of a bug in imdp; its log gives the cause"
	}
	return protocol.Errorf(protocol.CodeGovernanceUnavailable, "%s", message).RetryAfter(1)
}

// recentlyVerified reports whether the VERIFY that accepted a queued task is enough to start it. That is so for the
// first attempt, if this process accepted the task and has been undisturbed since.
func (s *Service) recentlyVerified(t *store.Task, epoch int64) bool {
	undisturbed := s.undisturbedFor()
	return t.Attempt == 0 && t.Terms.AcceptedBy == epoch && undisturbed > 0 && s.age(t) <= undisturbed
}

// undisturbedFor returns how long none of these has happened:
//   - The store failed. Its rows may then come from a restored backup, and their work may be done already.
//   - The watch had a gap, in which governance may have stopped a task.
//   - An order to stop came. It may have freed a task's slot just before the task's own order is carried out.
func (s *Service) undisturbedFor() time.Duration {
	undisturbed := min(s.store.HealthyFor(), s.opts.WatchedFor())
	if last := s.lastStop.Load(); last != nil {
		undisturbed = min(undisturbed, time.Since(*last))
	}
	return undisturbed
}

// verifyQueued reports whether a queued task may start. Governance denies a delegation whose end its sender has
// recorded, and the task then ends here too.
func (s *Service) verifyQueued(r *run) (allowed bool, err error) {
	t, err := s.store.Task(r.ctx, r.ref)
	if t == nil || s.recentlyVerified(t, r.epoch) {
		return t != nil, err
	}
	t, err = s.store.WholeTask(r.ctx, r.ref)
	if t == nil || t.State != agentapi.TaskQueued {
		return false, err
	}
	capability, err := s.store.Contract(r.ctx, t.Terms.Contract)
	if err != nil {
		return false, err
	}
	sent := readContext(t.Payload)
	var types []string
	for _, input := range capability.Inputs {
		if sent.members.Has(input.ContextType) {
			types = append(types, input.ContextType)
		}
	}
	if t.Terms.IsAnswer() {
		types = append(types, protocol.AnswerType)
	}
	request, denial := s.describe(t, capability, sent, types)
	if denial == nil {
		_, denial, err = s.verify(r.ctx, t, request)
	}
	if denial == nil {
		return err == nil, err
	}

	// Unless it was stopped, the work may have run before a restore, so its usage must not be reported as zero.
	outcome := protocol.Failed(denial)
	switch {
	case denial.Code == protocol.CodeCancelled:
		outcome = withKnownUsage(t, outcome)
	case t.Attempt > 0:
		outcome = interrupted("an attempt was interrupted")
		outcome.Error.Message += "; it is not run again, since governance denies it: " + denial.Message
	default:
		outcome.Status = protocol.StatusRejected
	}
	_, err = s.end(t, store.Ending{Guard: store.WhileOpen(t)}, outcome)
	return false, err
}
