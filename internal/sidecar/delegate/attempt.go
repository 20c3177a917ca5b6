package delegate

import (
	"context"
	"errors"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/store"
)

// maxAttempts bounds the runs of an idempotent task.
const maxAttempts = 3

// attempt has the agent do a task whose start is committed (RFC 5.1, step 7), and stores what came of it.
func (s *Service) attempt(r *run, t *store.Task) {
	s.begun(r, t.Attempt)
	detached := false
	defer func() { s.hangUp(r, detached) }()

	ctx, cancel := context.WithDeadline(r.ctx, t.Deadline)
	defer cancel()
	answer, err := r.backend.Run(ctx, &backend.Attempt{
		Task:     s.brief(t),
		Progress: func(p agentapi.Progress) { s.report(t.Ref, p) },
	})
	t.Payload = nil

	notStarted, _ := errors.AsType[*backend.NotStarted](err)
	if notStarted == nil {
		s.working(r.lane)
	} else if ctx.Err() == nil && s.rest(r.lane, notStarted.RetryAfter) {
		logFor(
			s.opts.Log.Warn(),
			t,
		).Err(err).
			Msg("the agent is not taking work; tasks wait for it until their deadlines")
	}
	s.insist(func(ctx context.Context) (failed error) {
		switch {
		case err == nil:
			_, failed = s.answer(ctx, t, store.AsOwner(t), answer)
		case notStarted != nil:
			failed = s.requeue(t, store.AsOwner(t), false)
		case errors.Is(err, backend.ErrDetached):
			detached, failed = s.detach(ctx, t)
		default:
			logFor(s.opts.Log.Debug(), t).Err(err).Msg("the call to the agent ended without an answer")
			failed = s.interrupt(ctx, t, store.AsOwner(t), "the call to the agent broke off")
		}
		return failed
	})
}

// insist repeats a write until the store takes it, so an answer outlasts a full disk or a lost database.
func (s *Service) insist(write func(context.Context) error) {
	ctx := s.group.Context()
	for failures := 1; write(ctx) != nil && async.Sleep(ctx, min(async.Backoff(failures), time.Second)); failures++ {
	}
}

// brief is the task as its agent sees it.
func (s *Service) brief(t *store.Task) *agentapi.Task {
	chain := t.Chain()
	return &agentapi.Task{
		DelegationID:    t.Ref.ID(),
		Originator:      t.Originator,
		Chain:           chain,
		CapabilityID:    t.CapabilityID,
		DelegationDepth: len(chain),
		Deadline:        t.Deadline,
		Attempt:         t.Attempt,
		CanDelegate:     protocol.ValidateDepth(len(chain)),
		Governance:      t.Terms.Governance,
		Sidecar:         agentapi.Sidecar{URL: s.opts.LocalURL, MCPURL: s.opts.LocalURL + "/mcp", Token: s.token(t)},
		Traceparent:     t.Terms.Span.Self,
		Context:         t.Payload,
	}
}

func (s *Service) detach(ctx context.Context, t *store.Task) (bool, error) {
	capability, err := s.store.Contract(ctx, t.Terms.Contract)
	if err != nil {
		return false, err
	}
	return s.store.Detach(t, nextHeartbeat(t, capability), capability.Idempotent)
}

// nextHeartbeat is when a detached task must next be looked at.
func nextHeartbeat(t *store.Task, capability *manifest.Capability) time.Time {
	if due := store.Now().
		Add(time.Duration(capability.HeartbeatSeconds) * time.Second); capability.HeartbeatSeconds > 0 &&
		due.Before(t.Deadline) {
		return due
	}
	return t.Deadline
}

func (s *Service) requeue(t *store.Task, guard store.Guard, began bool) error {
	requeued, err := s.store.Requeue(t, guard, began)
	if requeued {
		s.abortIf(t.Ref, func(r *run) bool { return r.attempt == t.Attempt })
		s.toDispatch.Raise()
	}
	return err
}

// interrupt deals with an attempt whose work may have begun and will not be heard of. The work has side
// effects, so it is run again only if its capability is idempotent.
func (s *Service) interrupt(ctx context.Context, t *store.Task, guard store.Guard, cause string) error {
	capability, err := s.store.Contract(ctx, t.Terms.Contract)
	if err != nil {
		return err
	}
	outcome := protocol.Failed(
		protocol.Errorf(protocol.CodeExecutionInterrupted, "%s, and the work may be partly done", cause),
	)
	switch {
	case !time.Now().Before(t.Deadline):
		outcome = timeout(t)
	case !capability.Idempotent:
		outcome.Error.Message += "; it is not run again, since the capability is not `idempotent`"
	case t.Attempt < maxAttempts:
		logFor(s.opts.Log.Debug(), t).Int("attempt", t.Attempt).Msg(cause + "; the task is queued again")
		return s.requeue(t, guard, true)
	default:
		outcome.Error.Message += "; that was the last of its 3 attempts"
	}
	_, err = s.end(t, guard, outcome, false)
	return err
}

func timeout(t *store.Task) protocol.Outcome {
	what := "the agent did not finish"
	if t.Attempt == 0 {
		what = "the agent, being down or busy, did not start"
	}
	return protocol.Outcome{Status: protocol.StatusTimeout, Error: protocol.Errorf(protocol.CodeDeadlineExceeded,
		"%s within %d s", what, async.Seconds(t.Deadline.Sub(t.CreatedAt)))}
}
