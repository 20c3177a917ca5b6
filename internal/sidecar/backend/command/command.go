// Package command starts a program for each task (run.command). The program reads the task on standard input, and
// writes its answer on standard output.
package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/backend/process"
)

// Backend runs the tasks of one capability.
type Backend struct {
	run      manifest.Run
	schema   *scope.Schema
	opts     backend.Options
	launcher process.Launcher
}

// New makes the back end. It starts no process yet.
func New(capability *manifest.Capability, opts backend.Options) *Backend {
	return &Backend{run: capability.Run, schema: capability.OutputSchema(), opts: opts}
}

// Run implements backend.Backend.
func (b *Backend) Run(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	answer, err := b.execute(ctx, attempt)
	return backend.Conclude(b.run, answer, err)
}

// Close implements backend.Backend.
func (b *Backend) Close() { b.launcher.Close() }

func (b *Backend) execute(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	program, err := b.launcher.Start(ctx, b.run.Command, b.run.Dir, b.environment(attempt.Task))
	if err != nil {
		return nil, err
	}
	defer program.Stdout.Close()

	var exit process.Exit
	var running sync.WaitGroup
	running.Go(func() {
		// A program need not read its task. The newline is for those that read a line.
		_, _ = program.Stdin.Write(append(attempt.Task.Encode(), '\n'))
		program.Stdin.Close()
	})
	running.Go(func() {
		exit = program.Wait()
		program.Stdin.Close()
	})
	stdout := newOutputFilter(program.Stdout, attempt.Output)
	written, err := attempt.Memory.ReadAll(ctx, stdout, b.opts.MaxAnswer)
	if err != nil {
		kill()
	}
	running.Wait()

	var answer *agentapi.Answer
	switch {
	case errors.Is(err, httpx.ErrAnswerTooLarge):
		answer = backend.TooLarge(b.opts.MaxAnswer)
	case errors.Is(err, errOutputLine), stdout.badLastLine && exit.Code == 0:
		answer = backend.Failed(protocol.CodeResultInvalid, "%s", errOutputLine)
	case err != nil:
		return nil, fmt.Errorf("reading the output of the agent's program: %w", err)
	case exit.Signal != 0:
		return nil, fmt.Errorf("%s\nthe agent's program ended with %s", program.Stderr(), exit)
	default:
		answer = b.answer(written, exit)
	}
	// The answer may still fail the check against the schema, so the cause is given with a success too.
	answer.Cause = cmp.Or(program.Stderr(), answer.Cause)
	return answer, nil
}

// environment lets run.env override IMDP_TLS_CA, but not the task's own variables.
func (b *Backend) environment(task *agentapi.Task) []string {
	var defaults []string
	if b.opts.CA != "" {
		defaults = []string{"IMDP_TLS_CA=" + b.opts.CA}
	}
	ofTask := []string{"IMDP_URL=" + task.Sidecar.URL, "IMDP_TOKEN=" + task.Sidecar.Token}
	return slices.Concat(defaults, modelVariables(task.Sidecar, b.run.Env), b.run.Env, ofTask)
}

// answer reads the program's output. After a status other than 0, only an answer that reports a failure is believed.
func (b *Backend) answer(written []byte, exit process.Exit) *agentapi.Answer {
	answer := backend.ReadEnvelope(written, b.schema)
	failed := answer.Status == protocol.StatusFailed || answer.Status == protocol.StatusRejected
	unreadable := answer.Error != nil && answer.Error.Code == protocol.CodeResultInvalid
	if exit.Code == 0 || failed && !unreadable {
		return answer
	}
	failure := backend.Failed(protocol.CodeAgentError,
		"the agent's program exited with %s; `imdp get ID` at the delegate shows what it wrote", exit)
	failure.Tokens = answer.Tokens
	failure.Cause = backend.Excerpt(written)
	return failure
}
