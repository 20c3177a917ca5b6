// Package process starts an agent's program, and makes sure that it and all that it starts come to an end.
//
// The sidecar does not start the program itself. It asks a supervisor, which is a second copy of the running binary
// and runs one program at a time. On Linux every process that the program leaves behind becomes the supervisor's
// child, even if it is in another session, so the supervisor knows exactly what to kill. It does so when its
// connection to the sidecar closes, which also happens when the sidecar is killed.
package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"imdp/internal/sidecar/backend"
)

// outputGrace is how long the processes that a program leaves behind may keep writing its output.
const outputGrace = time.Second

// Program is a running program. Its user must call Wait once, and close Stdin and Stdout.
type Program struct {
	Stdin *os.File
	// Stdout ends soon after the program has exited, even if something else still has the pipe open.
	Stdout io.ReadCloser

	launcher   *Launcher
	supervisor *supervisor
	stopWatch  func() bool
	stdout     *output
	stderr     *output
	stderrTail tail
}

// Exit says how a program ended.
type Exit struct {
	// Code is the exit status, or -1 if the program was killed.
	Code int
	// Signal is the signal that killed the program, or 0.
	Signal syscall.Signal
}

func (e Exit) String() string {
	if e.Signal != 0 {
		return fmt.Sprintf("signal %d (%s)", int(e.Signal), e.Signal)
	}
	return fmt.Sprintf("status %d", e.Code)
}

// watch starts to collect standard error, and arranges for the program to be killed when ctx ends.
func (p *Program) watch(ctx context.Context) {
	p.stopWatch = context.AfterFunc(ctx, p.supervisor.stop)
	go func() {
		defer p.stderr.Close()
		_, _ = io.Copy(&p.stderrTail, p.stderr)
	}()
}

// Wait waits for the program to exit, and kills whatever it left behind. Stdout must be read meanwhile.
func (p *Program) Wait() Exit {
	report := p.supervisor.awaitExit()
	if report.LeftProcesses {
		// The end of the output may still be passing through a filter, such as tee.
		select {
		case <-p.stdout.ended:
		case <-p.supervisor.stopped:
		case <-time.After(outputGrace):
		}
	}
	if p.stopWatch() && !report.LeftProcesses {
		p.launcher.keep(p.supervisor)
	} else {
		p.supervisor.stop()
	}
	p.stdout.programEnded()
	p.stderr.programEnded()
	select {
	case <-p.stderr.ended:
	case <-time.After(outputGrace):
		p.stderr.Close()
	}
	return report.Exit
}

// Stderr returns the end of what the program has written to standard error so far. It may quote a task, so it is
// only for the operator.
func (p *Program) Stderr() string { return p.stderrTail.String() }

// output is the reading end of a program's pipe.
type output struct {
	pipe *os.File
	// ended is closed when the pipe has been read to its end.
	ended    chan struct{}
	end      func()
	orphaned atomic.Bool
}

func newOutput(pipe *os.File) *output {
	ended := make(chan struct{})
	return &output{pipe: pipe, ended: ended, end: sync.OnceFunc(func() { close(ended) })}
}

// programEnded bounds each later read. A process beyond our reach, such as a daemon that was handed the pipe, could
// otherwise keep it open for ever.
func (o *output) programEnded() {
	o.orphaned.Store(true)
	_ = o.pipe.SetReadDeadline(time.Now().Add(outputGrace))
}

func (o *output) Read(buffer []byte) (int, error) {
	if o.orphaned.Load() {
		_ = o.pipe.SetReadDeadline(time.Now().Add(outputGrace))
	}
	n, err := o.pipe.Read(buffer)
	if err != nil {
		o.end()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n, io.EOF
	}
	return n, err
}

func (o *output) Close() error {
	o.end()
	return o.pipe.Close()
}

// tail keeps the last backend.MaxCause bytes that are written to it.
type tail struct {
	mu   sync.Mutex
	kept []byte
}

func (t *tail) Write(written []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, written...)
	if excess := len(t.kept) - backend.MaxCause; excess > 0 {
		t.kept = append(t.kept[:0], t.kept[excess:]...)
	}
	return len(written), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.TrimSpace(strings.ToValidUTF8(string(t.kept), ""))
}
