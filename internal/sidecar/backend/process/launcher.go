package process

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// idleTime is how long a supervisor is kept for the next program. Starting one costs more than a short task does, so
// a busy capability reuses them.
const idleTime = 2 * time.Second

// inheritedVariables are those that a program gets from the sidecar. Any other may be one of the sidecar's secrets.
var inheritedVariables = []string{
	"PATH", "HOME", "USER", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE", "SSL_CERT_FILE", "SSL_CERT_DIR",
}

// Launcher starts programs. Its zero value is ready, and it is safe for concurrent use.
type Launcher struct {
	mu   sync.Mutex
	idle []*supervisor
}

// Start starts a program in dir. It is killed, with all that it has started, when ctx ends. Env holds NAME=value, and
// the last value of a name counts. The error is a backend.Failure if the program is wrongly set up, and a
// *backend.NotStarted if the machine is short of something.
func (l *Launcher) Start(ctx context.Context, argv []string, dir string, env []string) (*Program, error) {
	program, err := l.start(ctx, argv, dir, env)
	if err != nil {
		return nil, explainStart(argv[0], err)
	}
	return program, nil
}

func (l *Launcher) start(ctx context.Context, argv []string, dir string, env []string) (*Program, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	order, err := newOrder(argv, dir, env)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := standardPipes()
	if err != nil {
		return nil, err
	}
	defer closeAll(theirs)
	supervisor, err := l.assign(order, theirs)
	if err != nil {
		closeAll(ours)
		return nil, err
	}
	program := &Program{
		Stdin:      ours[0],
		launcher:   l,
		supervisor: supervisor,
		stdout:     newOutput(ours[1]),
		stderr:     newOutput(ours[2]),
	}
	program.Stdout = program.stdout
	program.watch(ctx)
	return program, nil
}

// newOrder finds the program, and puts together its environment.
func newOrder(argv []string, dir string, env []string) (order, error) {
	name := argv[0]
	if name == "imdp" {
		var err error
		name, err = os.Executable()
		if err != nil {
			return order{}, err
		}
	}
	// The command is never run. It serves to search PATH and to drop repeated variables.
	command := exec.Command(name, argv[1:]...) //nolint:gosec,noctx // The operator's manifest names the program.
	command.Env = []string{}
	for _, variable := range inheritedVariables {
		if value, set := os.LookupEnv(variable); set {
			command.Env = append(command.Env, variable+"="+value)
		}
	}
	command.Env = append(command.Env, env...)
	return order{Path: command.Path, Args: command.Args, Env: command.Environ(), Dir: dir}, command.Err
}

// standardPipes makes the pipes for standard input, output and error, and returns our ends and the program's.
func standardPipes() (ours, theirs []*os.File, err error) {
	for stream := range 3 {
		reader, writer, err := os.Pipe()
		if err != nil {
			closeAll(slices.Concat(ours, theirs))
			return nil, nil, err
		}
		if stream == syscall.Stdin {
			ours = append(ours, writer)
			theirs = append(theirs, reader)
		} else {
			ours = append(ours, reader)
			theirs = append(theirs, writer)
		}
	}
	return ours, theirs, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

// assign has an idle or a new supervisor start the program.
func (l *Launcher) assign(order order, pipes []*os.File) (*supervisor, error) {
	supervisor := l.takeIdle()
	if supervisor == nil {
		var err error
		supervisor, err = startSupervisor()
		if err != nil {
			return nil, err
		}
	}
	if err := supervisor.run(order, pipes); err != nil {
		supervisor.stop()
		return nil, err
	}
	return supervisor, nil
}

func (l *Launcher) takeIdle() *supervisor {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.idle) > 0 {
		supervisor := l.idle[len(l.idle)-1]
		l.idle = l.idle[:len(l.idle)-1]
		if supervisor.expiry.Stop() {
			return supervisor
		}
	}
	return nil
}

// keep offers a supervisor whose program has left nothing behind to the next Start.
func (l *Launcher) keep(s *supervisor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.expiry = time.AfterFunc(idleTime, s.stop)
	l.idle = append(l.idle, s)
}

// Close stops the idle supervisors. Call it after the last Wait has returned.
func (l *Launcher) Close() {
	for supervisor := l.takeIdle(); supervisor != nil; supervisor = l.takeIdle() {
		supervisor.stop()
	}
}

// explainStart tells a program that is wrongly set up, which fails the task, from a passing shortage.
func explainStart(name string, err error) error {
	var why string
	switch {
	case errors.Is(err, errSupervisorLost):
		return err
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, exec.ErrDot):
		why = "it is not in the sidecar's PATH (write ./NAME for a program beside the manifest)"
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		why = "it, or the interpreter on its #! line, does not exist (a #! line must not end in CRLF)"
	case errors.Is(err, fs.ErrPermission):
		why = "it is not executable"
	case errors.Is(err, syscall.ENOEXEC):
		why = "it is neither a program for this machine nor a script that starts with #!"
	case errors.Is(err, syscall.E2BIG):
		why = "its arguments and run.env are larger than the system allows"
	default:
		return &backend.NotStarted{Cause: err}
	}
	failure := backend.AgentFault("the agent's program %q cannot be started: %s", filepath.Base(name), why)
	failure.Answer.Tokens = &protocol.Tokens{}
	failure.Answer.Cause = name + ": " + err.Error()
	return failure
}
