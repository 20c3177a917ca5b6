package delegate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/store"
)

// maxAttempts is how often an idempotent task may run.
const maxAttempts = 3

// workHandle is what a back end has said, during one call, about the agent's own name for the work.
type workHandle struct {
	name string
	// stored means that another process can read the name.
	stored bool
	// cancelLater means that a cancel did not reach the agent.
	cancelLater bool
}

// attempt has the agent do a task whose start is committed (RFC 5.1, step 7), and stores the outcome.
// If the task has a handle, it follows the work that an earlier process started.
func (s *Service) attempt(r *run, t *store.Task) {
	s.markStarted(r, t.Attempt)
	detached := false
	work := &workHandle{name: string(t.Handle), stored: t.Handle != nil}
	defer func() {
		s.endCall(r, detached)
		if work.cancelLater {
			// Now that the run is over, the next sweep adopts the handle and repeats the cancel.
			s.reconciled.Store(false)
		}
	}()
	memory := s.answers.Hold()
	defer memory.Release()
	ctx, cancel := context.WithTimeout(r.ctx, s.store.Until(t.Deadline))
	defer cancel()

	stopWatching := s.watchRecovery(r)
	output := s.newAttemptOutput(t)
	began := time.Now()
	answer, err := s.callAgent(ctx, r, t, &backend.Attempt{
		Task:     s.agentTask(t),
		Memory:   memory,
		Progress: func(p agentapi.Progress) { s.relayProgress(t.Ref, p) },
		Output:   output.write,
		SaveHandle: func(handle string) {
			work.name = handle
			retry(ctx, func() (err error) {
				work.stored, err = s.store.SetHandle(t, []byte(handle))
				return err
			})
		},
		CancelLater: func() { work.cancelLater = true },
	})
	s.noteQuick(r.lane, err == nil && time.Since(began) < replyWait)
	output.close(ctx)
	wasWaiting := stopWatching()
	if err != nil && work.name != "" && errors.Is(context.Cause(ctx), backend.ErrHandOver) {
		if work.stored {
			// The task stays started, and the process that takes it over resumes it.
			return
		}
		// The store failed or the lease was lost before the handle was stored, so no other process can find the work.
		work.cancelLater = s.cancelOnce(s.group.Context(), r, work.name) != nil
	}
	if work.cancelLater && !work.stored {
		s.logUnconfirmed(t)
	}

	notStarted, _ := errors.AsType[*backend.NotStarted](err)
	if notStarted != nil && work.name == "" {
		if ctx.Err() == nil {
			s.pause(r, s.notStartedReason(err), notStarted.RetryAfter)
		}
		retry(s.group.Context(), func() error { return s.requeue(t, store.AsOwner(t), false, err.Error()) })
		return
	}
	t.Payload = nil
	if wasWaiting && errors.Is(err, backend.ErrDetached) {
		s.markTaken(r)
	}
	s.markWorking(r.lane)
	detached = s.storeOutcome(t, answer, err)
	if work.stored && !work.cancelLater {
		retry(s.group.Context(), func() error { return s.store.DeleteHandle(t) })
	}
}

// callAgent turns a panic in the back end into an error, which counts as an interruption.
func (s *Service) callAgent(
	ctx context.Context, r *run, t *store.Task, attempt *backend.Attempt,
) (answer *agentapi.Answer, err error) {
	err = async.Protect(func() (err error) {
		if t.Handle != nil {
			answer, err = r.resumer().Resume(ctx, attempt, string(t.Handle))
		} else {
			answer, err = r.backend.Run(ctx, attempt)
		}
		return err
	})
	if async.IsPanic(err) {
		logFor(s.opts.Log.Error(), t).Err(err).Msg("the call to the agent failed because of a bug in imdp")
	}
	return answer, err
}

// storeOutcome stores how a call ended that the agent may have acted on. It reports whether the task is detached.
func (s *Service) storeOutcome(t *store.Task, answer *agentapi.Answer, callErr error) (detached bool) {
	ctx := s.group.Context()
	retry(ctx, func() error {
		capability, err := s.store.Contract(ctx, t.Terms.Contract)
		switch {
		case errors.Is(err, store.ErrContractDeleted):
			// The task has ended in the meantime.
			return nil
		case err != nil:
		case callErr == nil:
			_, err = s.takeAnswer(t, capability, store.AsOwner(t), answer)
		case errors.Is(callErr, backend.ErrDetached):
			detached, err = s.store.Detach(t, s.nextHeartbeat(t, capability), capability.Idempotent)
		default:
			logFor(s.opts.Log.Debug(), t).Msg("the call to the agent ended without an answer")
			err = s.interrupt(t, capability, store.AsOwner(t), "the call to the agent broke off", callErr.Error())
		}
		return err
	})
	return detached
}

// retry repeats a write until it succeeds or ctx ends, so that an answer survives a full disk or a database outage.
// It reports whether the write succeeded.
func retry(ctx context.Context, write func() error) bool {
	for failures := 1; write() != nil; failures++ {
		if !async.Sleep(ctx, min(async.Backoff(failures), time.Second)) {
			return false
		}
	}
	return true
}

// agentTask is the task as its agent sees it.
func (s *Service) agentTask(t *store.Task) *agentapi.Task {
	chain := t.Chain()
	// The agent compares the deadline with the clock of this machine, which may differ from the store's.
	skew := time.Since(s.store.Now()).Round(time.Second)
	return &agentapi.Task{
		DelegationID:    t.Ref.ID(),
		Originator:      t.Originator,
		Chain:           chain,
		CapabilityID:    t.CapabilityID,
		DelegationDepth: len(chain),
		Deadline:        t.Deadline.Add(skew),
		Attempt:         t.Attempt,
		CanDelegate:     protocol.ValidateDepth(len(chain)),
		Governance:      t.Terms.Governance,
		Sidecar:         s.sidecarFor(t),
		Traceparent:     t.Terms.Span.Self,
		ConversationID:  t.ConversationID(),
		Continues:       t.Terms.Continues,
		State:           t.AgentState,
		Context:         t.Payload,
	}
}

func (s *Service) requeue(t *store.Task, guard store.Guard, began bool, cause string) error {
	requeued, err := s.store.Requeue(t, guard, began, cause)
	if requeued {
		s.abortIf(t.Ref, nil, func(r *run) bool { return r.attempt == t.Attempt })
		s.toDispatch.Raise()
	}
	return err
}

// interrupt handles an attempt whose work may have begun, and whose answer will not arrive. The work may have side
// effects, so it runs again only if its capability is idempotent. The sender is told what happened, and the cause is
// stored for the operator.
func (s *Service) interrupt(
	t *store.Task, capability *manifest.Capability, guard store.Guard, what, cause string,
) error {
	outcome := interrupted(what)
	switch {
	case s.pastDeadline(t):
		outcome = s.timeout(t)
	case !capability.Idempotent:
		outcome.Error.Message += "; it is not run again, since the capability is not `idempotent`"
	case t.Attempt < maxAttempts:
		logFor(s.opts.Log.Debug(), t).Int("attempt", t.Attempt).Msg(what + "; the task is queued again")
		return s.requeue(t, guard, true, cause)
	default:
		outcome.Error.Message += fmt.Sprintf("; that was the last of its %d attempts", maxAttempts)
	}
	_, err := s.end(t, store.Ending{Guard: guard, Cause: cause}, outcome)
	return err
}

func interrupted(what string) protocol.Outcome {
	return protocol.Failed(protocol.Errorf(protocol.CodeExecutionInterrupted,
		"%s, and the work may be partly done", what))
}

func (s *Service) timeout(t *store.Task) protocol.Outcome {
	seconds := async.Seconds(t.Deadline.Sub(t.CreatedAt))
	cause := protocol.Errorf(protocol.CodeDeadlineExceeded, "the agent did not finish within %d s", seconds)
	if t.Attempt == 0 {
		cause.Message = fmt.Sprintf("the agent, being down or busy, did not start within %d s", seconds)
	}
	if reason := s.waitingReason(t.CapabilityID); reason != "" && !t.WithAgent() {
		cause.Message += ": " + reason
	}
	return withKnownUsage(t, protocol.Outcome{Status: protocol.StatusTimeout, Error: cause})
}
