// Package command starts a program for each task (run.command).
package command

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/backend/process"
)

// commandBackend is run.command: one process for each attempt.
type commandBackend struct {
	run  manifest.Run
	opts backend.Options
}

// New makes the back end. It connects to nothing yet.
func New(capability *manifest.Capability, opts backend.Options) backend.Backend {
	return &commandBackend{capability.Run, opts}
}

func (b *commandBackend) Run(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	task := attempt.Task
	running, stop := context.WithCancel(ctx)
	defer stop()
	log := b.opts.Log.With().Str("delegation_id", string(task.DelegationID)).Logger()
	stdout := &capped{limit: b.opts.MaxAnswer, onExcess: stop}
	p := process.New(running, b.run.Command, b.run)
	p.Env = append(p.Env, "IMDP_URL="+task.Sidecar.URL, "IMDP_TOKEN="+task.Sidecar.Token)
	if b.opts.CA != "" {
		// It goes first, so that run.env can name another.
		p.Env = append([]string{"IMDP_TLS_CA=" + b.opts.CA}, p.Env...)
	}
	p.Stdout = stdout
	stdin, err := p.StdinPipe()
	if err == nil {
		err = p.Launch()
	}
	if err != nil {
		return p.CannotStart(err, log)
	}
	var feeding sync.WaitGroup
	feeding.Go(func() {
		// A program need not read its task. The newline is for those that read a line.
		_, _ = stdin.Write(append(protocol.Marshal(task), '\n'))
		_ = stdin.Close()
	})
	exit := p.Finish(log)
	feeding.Wait()

	switch {
	case stdout.exceeded:
		return backend.TooLarge(b.opts.MaxAnswer), nil
	case !exit.Exited():
		return nil, fmt.Errorf("the agent's program ended with %s", exit)
	case exit.Success():
		return backend.ReadEnvelope(stdout.kept.Bytes(), nil), nil
	}
	var answer agentapi.Answer
	if protocol.Unmarshal(stdout.kept.Bytes(), &answer) == nil &&
		(answer.Status == protocol.StatusFailed || answer.Status == protocol.StatusRejected) {
		return &answer, nil
	}
	failure := backend.Failed(
		protocol.CodeAgentError,
		"the agent's program exited with status %d; its sidecar logs its standard error at level debug",
		exit.ExitCode(),
	)
	failure.Tokens = answer.Tokens
	return failure, nil
}

func (b *commandBackend) Close() {}

// capped keeps what is written to it, up to a limit.
type capped struct {
	kept     bytes.Buffer
	limit    int64
	exceeded bool
	onExcess func()
}

func (c *capped) Write(p []byte) (int, error) {
	if int64(c.kept.Len()+len(p)) > c.limit {
		c.exceeded = true
		c.onExcess()
		return 0, httpx.ErrAnswerTooLarge
	}
	return c.kept.Write(p)
}
