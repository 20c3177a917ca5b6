package process

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/backend/process/supervisor"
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
	idle []*connection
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
	connection, err := l.assign(order, theirs)
	if err != nil {
		closeAll(ours)
		return nil, err
	}
	stdout := newOutput(ours[1])
	program := &Program{
		Stdin:      ours[0],
		Stdout:     stdout,
		launcher:   l,
		connection: connection,
		cancelled:  ctx.Done(),
		stopWatch:  context.AfterFunc(ctx, connection.stop),
		stdout:     stdout,
		stderr:     ours[2],
	}
	program.copying.Go(func() { _, _ = io.Copy(&program.stderrTail, program.stderr) })
	return program, nil
}

// newOrder finds the program, and puts together its environment.
func newOrder(argv []string, dir string, env []string) (supervisor.Order, error) {
	name := argv[0]
	if name == "imdp" {
		var err error
		name, err = os.Executable()
		if err != nil {
			return supervisor.Order{}, err
		}
	}
	// The command is never run. It serves to search PATH and to drop repeated variables.
	command := exec.Command(name, argv[1:]...)
	command.Env = []string{}
	for _, variable := range inheritedVariables {
		if value, set := os.LookupEnv(variable); set {
			command.Env = append(command.Env, variable+"="+value)
		}
	}
	command.Env = append(command.Env, env...)
	return supervisor.Order{Path: command.Path, Args: command.Args, Env: command.Environ(), Dir: dir}, command.Err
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
func (l *Launcher) assign(order supervisor.Order, pipes []*os.File) (c *connection, err error) {
	c = l.takeIdle()
	if c == nil {
		c, err = startSupervisor()
		if err != nil {
			return nil, err
		}
	}
	if err := c.run(order, pipes); err != nil {
		c.stop()
		return nil, err
	}
	return c, nil
}

func (l *Launcher) takeIdle() *connection {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.idle) > 0 {
		c := l.idle[len(l.idle)-1]
		l.idle = l.idle[:len(l.idle)-1]
		if c.expiry.Stop() {
			return c
		}
	}
	return nil
}

// keep offers a supervisor whose program has left nothing behind to the next Start.
func (l *Launcher) keep(c *connection) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.expiry = time.AfterFunc(idleTime, c.stop)
	l.idle = append(l.idle, c)
}

// Close stops the idle supervisors. Call it after the last Wait has returned.
func (l *Launcher) Close() {
	for c := l.takeIdle(); c != nil; c = l.takeIdle() {
		c.stop()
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
	failure := backend.SetupFault("the agent's program %q cannot be started: %s", filepath.Base(name), why)
	failure.Answer.Cause = name + ": " + err.Error()
	return failure
}
