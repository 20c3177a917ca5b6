// Package supervisor is the process that starts an agent's program for the sidecar, and kills all that the program
// leaves behind. It is a second copy of the running binary, and runs one program at a time. On Linux every orphan below
// it becomes its child, even one in another session, so it knows exactly what to kill. It does so when its connection
// to the sidecar closes, which also happens when the sidecar is killed.
//
// For each program the sidecar sends one byte that carries the three standard pipes, and then an Order. The supervisor
// answers with the errno of the start, which is 0 on success, and later with a Report.
//
// Keep the imports few, and leave out net. Go then runs this package's init before those of the large libraries,
// which take most of the binary's start-up time.
package supervisor

import (
	"encoding/gob"
	"errors"
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"imdp/internal/platform/timerslack"
)

// Name is the first argument of a supervisor, by which the binary knows that it is one.
const Name = "imdp-supervisor"

// Order tells a supervisor which program to start.
type Order struct {
	Path string
	Args []string
	Env  []string
	Dir  string
}

// Report says how a program ended.
type Report struct {
	Status syscall.WaitStatus
	// LeftProcesses is true if a process that the program started may still be running.
	LeftProcesses bool
}

// killTime is how long a supervisor keeps trying to kill what a program left. It cannot kill a process of another
// user, or one that is stuck in the kernel.
const killTime = 3 * time.Second

// The check is made here and not in main, so that every binary that uses this package, such as a test, can serve as
// its own supervisor.
func init() {
	if len(os.Args) == 1 && os.Args[0] == Name {
		supervise()
		os.Exit(0)
	}
}

// supervise is the life of a supervisor process. Its standard input is the connection to the sidecar.
func supervise() {
	adoptOrphans()
	timerslack.Reset()
	killOnDeath, err := newKillSwitch()
	if err != nil {
		return
	}
	// Only the sidecar decides when to stop. The signals are caught, since programs would inherit ignored ones.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)

	s := &supervisor{orders: gob.NewDecoder(os.Stdin), reports: gob.NewEncoder(os.Stdin), killOnDeath: killOnDeath}
	for s.startNext() == nil {
	}
	if group := s.group.Load(); group != 0 {
		_ = syscall.Kill(-int(group), syscall.SIGKILL)
	}
	killChildren()
}

type supervisor struct {
	orders      *gob.Decoder
	reports     *gob.Encoder
	killOnDeath func(group int)
	// group is the process group of the current program, or 0 when that has no members.
	group atomic.Int64
}

// startNext waits for an order and starts its program. An error means that the supervisor must end.
func (s *supervisor) startNext() error {
	pipes, err := receivePipes()
	if err != nil {
		return err
	}
	var order Order
	if err := s.orders.Decode(&order); err != nil {
		return err
	}
	pid, err := syscall.ForkExec(order.Path, order.Args, &syscall.ProcAttr{
		Dir: order.Dir, Env: order.Env, Files: pipes, Sys: &syscall.SysProcAttr{Setpgid: true},
	})
	for _, pipe := range pipes {
		_ = syscall.Close(int(pipe))
	}
	if errno, failed := errors.AsType[syscall.Errno](err); failed {
		return s.reports.Encode(errno)
	}
	s.group.Store(int64(pid))
	s.killOnDeath(pid)
	err = s.reports.Encode(syscall.Errno(0))
	go s.reportExit(pid)
	return err
}

func receivePipes() ([]uintptr, error) {
	control := make([]byte, syscall.CmsgSpace(3*4))
	_, size, _, _, err := syscall.Recvmsg(syscall.Stdin, make([]byte, 1), control, 0)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) != 1 {
		return nil, errors.New("the sidecar sent no pipes")
	}
	descriptors, err := syscall.ParseUnixRights(&messages[0])
	var pipes []uintptr
	for _, descriptor := range descriptors {
		syscall.CloseOnExec(descriptor)
		pipes = append(pipes, uintptr(descriptor))
	}
	return pipes, err
}

// reportExit waits for the program, and meanwhile reaps the orphans that exit.
func (s *supervisor) reportExit(pid int) {
	var status syscall.WaitStatus
	for {
		reaped, err := syscall.Wait4(-1, &status, 0, nil)
		if reaped == pid {
			break
		}
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return
		}
	}
	groupIsEmpty := errors.Is(syscall.Kill(-pid, 0), syscall.ESRCH)
	if groupIsEmpty {
		s.group.Store(0)
	}
	_ = s.reports.Encode(Report{Status: status, LeftProcesses: reapExited() || !groupIsEmpty})
}

// reapExited reaps all children that have exited, and reports whether any child is still running.
func reapExited() (running bool) {
	for {
		pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
		if pid <= 0 && !errors.Is(err, syscall.EINTR) {
			return err == nil
		}
	}
}

// killChildren kills this process's children until it has none. The children of a killed child become ours in turn.
func killChildren() {
	for deadline := time.Now().Add(killTime); reapExited() && time.Now().Before(deadline); {
		processes, _ := os.ReadDir("/proc")
		for _, process := range processes {
			pid, err := strconv.Atoi(process.Name())
			if err != nil {
				continue
			}
			// The wait returns 0 only for a running child of ours, so no other process is ever signalled.
			if exited, err := syscall.Wait4(pid, nil, syscall.WNOHANG, nil); err == nil && exited == 0 {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		time.Sleep(time.Millisecond)
	}
}

// ReapAsInit makes this process reap orphans if it is process 1, as in a container, where nothing else would. It
// takes the exit status of every child, so the binary must start programs only through a supervisor.
func ReapAsInit() {
	if os.Getpid() != 1 {
		return
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for {
			reapExited()
			<-exits
		}
	}()
}
