package process

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

const (
	// PipeGrace is how long the output of a program that has exited may be held open by what it left behind.
	PipeGrace = time.Second
	// MaxTail is how much of the end of a program's standard error is kept.
	MaxTail = 8 << 10
)

// inherited are the variables that a program gets from the sidecar. Any other may be one of the sidecar's secrets.
var inherited = []string{
	"PATH",
	"HOME",
	"USER",
	"TMPDIR",
	"TZ",
	"LANG",
	"LC_ALL",
	"LC_CTYPE",
	"SSL_CERT_FILE",
	"SSL_CERT_DIR",
}

// Process is an agent's program, in a process group of its own that is killed when ctx ends.
type Process struct {
	*exec.Cmd
	stderr   Tail
	untether func()
}

func New(ctx context.Context, argv []string, run manifest.Run) *Process {
	program, err := argv[0], error(nil)
	if program == "imdp" {
		program, err = os.Executable()
	}
	p := &Process{
		Cmd: exec.CommandContext(ctx, program, argv[1:]...),
	} //nolint:gosec // The operator's manifest names the program.
	if err != nil {
		p.Err = err
	}
	p.Env = []string{}
	for _, name := range inherited {
		if value, set := os.LookupEnv(name); set {
			p.Env = append(p.Env, name+"="+value)
		}
	}
	p.Env = append(p.Env, run.Env...)
	p.Dir, p.Stderr, p.WaitDelay = run.Dir, &p.stderr, PipeGrace
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.Cancel = p.kill
	return p
}

// start starts the program. It must be given no work before start returns, since until then it could outlive the sidecar.
func (p *Process) Launch() (err error) {
	if err := p.Start(); err != nil {
		return err
	}
	if p.untether, err = killGroupOnDeath(p.Process.Pid); err != nil {
		_ = p.kill()
		_ = p.Wait()
	}
	return err
}

func (p *Process) kill() error { return syscall.Kill(-p.Process.Pid, syscall.SIGKILL) }

// wait waits for the program to exit, and ends whatever it left in its group.
func (p *Process) Finish(log zerolog.Logger) *os.ProcessState {
	_ = p.Wait()
	_ = p.kill()
	p.untether()
	if len(p.stderr) > 0 {
		log.Debug().
			Str("program", p.Args[0]).
			Bytes("stderr", p.stderr).
			Msg("the agent's program wrote to standard error")
	}
	return p.ProcessState
}

// cannotStart tells a program that is wrongly set up, which fails the task, from a machine that is short of something for now.
func (p *Process) CannotStart(err error, log zerolog.Logger) (*agentapi.Answer, error) {
	var why string
	switch {
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, exec.ErrDot):
		why = "it is not in the sidecar's PATH (write ./NAME for a program beside the manifest)"
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		why = "it, or the interpreter on its #! line, does not exist (a #! line must not end in CRLF)"
	case errors.Is(err, fs.ErrPermission):
		why = "it is not executable"
	case errors.Is(err, syscall.ENOEXEC):
		why = "it is neither a program for this machine nor a script that starts with #!"
	default:
		return nil, &backend.NotStarted{Cause: err}
	}
	log.Error().Err(err).Str("dir", p.Dir).Msg("the agent's program cannot be started: " + why)
	return backend.Failed(
		protocol.CodeAgentError,
		"the agent's program %q cannot be started: %s",
		filepath.Base(p.Args[0]),
		why,
	), nil
}

// Tail keeps the last MaxTail bytes written to it.
type Tail []byte

func (t *Tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	if excess := len(*t) - MaxTail; excess > 0 {
		*t = append((*t)[:0], (*t)[excess:]...)
	}
	return len(p), nil
}
