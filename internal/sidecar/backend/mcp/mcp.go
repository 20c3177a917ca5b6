// Package mcp is the back end run.mcp: it calls one tool of an MCP server for each task. It starts or connects to
// that server, and touches nothing else.
//
// It speaks JSON-RPC itself, because the official SDK's client cannot keep the promises of a back end. That client
// decodes results and schemas into float64 and maps, which rounds numbers and reorders keys. It does not say whether
// a failed call was sent, it reads answers outside any memory budget, and one bad message ends its whole session.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

const (
	// maxSessions is how many sessions one call tries if the server keeps losing them.
	maxSessions = 3
	// reportTime is how long before a task's deadline the wait for a silent server ends, so that the sender of the
	// task learns the cause and does not just see a timeout.
	reportTime = 250 * time.Millisecond
)

// server is a way to reach an MCP server: stdioServer or httpServer.
type server interface {
	// acquire returns a session that is ready for requests. Its error is a *NotStarted or a Failure.
	acquire(ctx context.Context, memory *httpx.Hold) (*session, error)
	// release gives a session back, with the error of its last request.
	release(s *session, err error)
	// stderr returns the end of the server's standard error, if the sidecar runs the server.
	stderr() string
	close()
}

type toolBackend struct {
	run    manifest.Run
	output *scope.Schema
	server server
	// handshakeTime is how long the server may take to give a session.
	handshakeTime time.Duration
}

// New makes the back end, which is also a backend.Describer. It connects to nothing yet.
func New(capability *manifest.Capability, opts backend.Options) backend.Backend {
	run := capability.Run
	if run.MCP.URL != "" {
		server := newHTTPServer(run, capability.Idempotent, opts)
		return &toolBackend{run, capability.OutputSchema(), server, handshakeTime}
	}
	server := &stdioServer{run: run, opts: opts, group: async.NewGroup()}
	return &toolBackend{run, capability.OutputSchema(), server, startTime}
}

func (b *toolBackend) Close() { b.server.close() }

func (b *toolBackend) Run(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	answer, err := b.runTool(ctx, attempt)
	if failure, failed := errors.AsType[backend.Failure](err); failed {
		answer = failure.Answer
	} else if err != nil {
		return backend.Conclude(b.run, nil, b.withStderr(err))
	}
	if answer.Error != nil && answer.Cause == "" {
		answer.Cause = b.server.stderr()
	}
	return backend.Conclude(b.run, answer, nil)
}

// withStderr adds the server's standard error to an error that only the operator reads.
func (b *toolBackend) withStderr(err error) error {
	if text := b.server.stderr(); text != "" {
		return fmt.Errorf("%w; its standard error ends:\n%s", err, text)
	}
	return err
}

// runTool makes the call that a task asks for, unless the server has more questions that need answers first.
func (b *toolBackend) runTool(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	task := *attempt.Task
	var answer protocol.Raw
	if task.Continues != "" {
		task.Context, answer = task.Context.CutMember(protocol.AnswerType)
	}
	earlier, err := interviewOf(task.State, answer)
	if err != nil {
		return nil, err
	}
	if len(earlier.Unanswered) > 0 {
		next := earlier.ask()
		next.Tokens = &protocol.Tokens{}
		return next, nil
	}
	// The state is this back end's own, and the server gets its part as requestState.
	task.State = nil

	arguments, err := backend.ContextValue(task.Context, b.run.MCP.Arguments)
	if err != nil {
		return nil, err
	}
	if !arguments.IsObject() {
		const problem = "must be an object, since it is the arguments of an MCP tool"
		return backend.ContextRefused("/"+b.run.MCP.Arguments, problem), nil
	}
	call := params{
		Name:         b.run.MCP.Tool,
		Arguments:    arguments,
		RequestState: earlier.RequestState,
		Meta:         meta{Task: backend.TaskMetadata(&task), Traceparent: task.Traceparent},
	}
	if !earlier.Replay {
		call.InputResponses = earlier.Responses
	}
	return b.callUntilAnswered(ctx, attempt, call, earlier)
}

// callUntilAnswered calls the tool until it gives a result or asks a question. A server may answer input_required with
// only a requestState. That asks nothing of the caller: it means "call again with this state".
func (b *toolBackend) callUntilAnswered(
	ctx context.Context, attempt *backend.Attempt, call params, earlier *interview,
) (*agentapi.Answer, error) {
	begun := false
	for round := 1; ; round++ {
		pause := async.Backoff(round)
		var res *result
		err := b.withSession(ctx, attempt.Memory, func(s *session) (err error) {
			r := &request{memory: attempt.Memory, progress: attempt.Progress}
			if s.replays {
				r.elicit = earlier.replay()
			}
			res, err = s.request(ctx, methodCallTool, call, r)
			return err
		})
		if failure, failed := errors.AsType[backend.Failure](err); failed && begun {
			// A failed handshake says that no tokens were used, but the earlier rounds may have used some.
			failure.Answer.Tokens = nil
		}
		unsent, isUnsent := errors.AsType[*backend.NotStarted](err)
		interrupted, isInterrupted := errors.AsType[*interruption](err)
		switch {
		case isUnsent && begun:
			// An earlier round began the work. A new attempt would begin it again, so only this round is repeated.
			pause = max(pause, unsent.RetryAfter)
		case isInterrupted:
			return interrupted.question, nil
		case err != nil:
			return nil, err
		case res.asksForAnotherRound():
			begun = true
			call.RequestState = res.RequestState
			call.InputResponses = nil
		default:
			return res.answer(b.output), nil
		}
		if !async.Sleep(ctx, pause) {
			return nil, ctx.Err()
		}
	}
}

// withSession calls use with a session. It calls it again only if that session was lost before the server took the
// request.
func (b *toolBackend) withSession(ctx context.Context, memory *httpx.Hold, use func(*session) error) error {
	for sessions := 1; ; sessions++ {
		s, err := b.acquire(ctx, memory)
		if err != nil {
			return err
		}
		err = use(s)
		b.server.release(s, err)
		if !errors.Is(err, errSessionLost) || sessions == maxSessions {
			return asFailure(err)
		}
	}
}

// acquire gets a session. A server that stays silent for too long, or until the task's deadline is near, is a failure.
func (b *toolBackend) acquire(ctx context.Context, memory *httpx.Hold) (*session, error) {
	limit := b.handshakeTime
	if deadline, has := ctx.Deadline(); has && time.Until(deadline) > 2*reportTime {
		limit = min(limit, time.Until(deadline)-reportTime)
	}
	waiting, stop := context.WithTimeout(ctx, limit)
	defer stop()
	s, err := b.server.acquire(waiting, memory)
	if backend.IsNotStarted(err) && waiting.Err() != nil && ctx.Err() == nil {
		return nil, backend.SetupFault("the MCP server had not answered the handshake after %s",
			limit.Round(100*time.Millisecond))
	}
	return s, err
}
