// Package process starts an agent's program, and makes sure that it and all that it starts come to an end. The sidecar
// does not start the program itself, but asks a second process to; see package supervisor.
package process

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/backend/process/supervisor"
)

// outputGrace is how long the processes that a program leaves behind may keep writing its output.
const outputGrace = time.Second

// Program is a running program. Its user must call Wait once, and close Stdin and Stdout.
type Program struct {
	Stdin *os.File
	// Stdout ends soon after the program has exited, even if something else still has the pipe open.
	Stdout io.ReadCloser

	launcher   *Launcher
	connection *connection
	// cancelled is closed when the program must be killed, and stopWatch ends the wait for that.
	cancelled  <-chan struct{}
	stopWatch  func() bool
	stdout     *output
	stderr     *os.File
	stderrTail tail
	// copying waits for standard error to be copied to stderrTail.
	copying sync.WaitGroup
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

// Wait waits for the program to exit, and kills whatever it left behind. Stdout must be read meanwhile.
func (p *Program) Wait() Exit {
	// If the supervisor is stopped or dies before it reports, the program has been killed.
	exit := Exit{Code: -1, Signal: syscall.SIGKILL}
	var report supervisor.Report
	reported := p.connection.reports.Decode(&report) == nil
	if reported {
		exit = Exit{Code: report.Status.ExitStatus(), Signal: max(report.Status.Signal(), 0)}
	}
	if report.LeftProcesses {
		// The end of the output may still be passing through a filter, such as tee.
		select {
		case <-p.stdout.ended:
		case <-p.cancelled:
		case <-time.After(outputGrace):
		}
	}
	if p.stopWatch() && reported && !report.LeftProcesses {
		p.launcher.keep(p.connection)
	} else {
		p.connection.stop()
	}
	p.stdout.programEnded()
	_ = p.stderr.SetReadDeadline(time.Now().Add(outputGrace))
	p.copying.Wait()
	p.stderr.Close()
	return exit
}

// Stderr returns the end of what the program has written to standard error so far. It may quote a task, so it is
// only for the operator.
func (p *Program) Stderr() string { return p.stderrTail.String() }

// output is the reading end of a program's standard output.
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
	t.kept = t.kept[max(len(t.kept)-backend.MaxCause, 0):]
	return len(written), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return backend.Excerpt(t.kept)
}
