package process

import (
	"encoding/gob"
	"errors"
	"net"
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
)

// killTime is how long a supervisor keeps trying to kill what a program left. It cannot kill a process of another
// user, or one that is stuck in the kernel.
const killTime = 3 * time.Second

// The check is made here and not in main, so that every binary that uses this package, such as a test, can serve as
// its own supervisor.
func init() { //nolint:gochecknoinits // See above.
	if len(os.Args) == 1 && os.Args[0] == supervisorName {
		supervise()
		os.Exit(0)
	}
}

// supervise is the life of a supervisor process. Its standard input is the connection to the sidecar.
func supervise() {
	connection, err := net.FileConn(os.Stdin)
	if err != nil {
		return
	}
	adoptOrphans()
	// Only the sidecar decides when to stop. The signals are caught, since programs would inherit ignored ones.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)

	s := &supervision{
		connection: connection.(*net.UnixConn),
		orders:     gob.NewDecoder(connection),
		reports:    gob.NewEncoder(connection),
	}
	for s.startNext() == nil {
	}
	if group := s.group.Load(); group != 0 {
		_ = syscall.Kill(-int(group), syscall.SIGKILL)
	}
	killChildren()
}

type supervision struct {
	connection *net.UnixConn
	orders     *gob.Decoder
	reports    *gob.Encoder
	// group is the process group of the current program, or 0 when that has no members.
	group atomic.Int64
}

// startNext waits for an order and starts its program. An error means that the supervisor must end.
func (s *supervision) startNext() error {
	pipes, err := s.receivePipes()
	if err != nil {
		return err
	}
	var order order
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
	disarm, err := killGroupOnDeath(pid)
	if err != nil {
		return err
	}
	err = s.reports.Encode(syscall.Errno(0))
	go s.reportExit(pid, disarm)
	return err
}

func (s *supervision) receivePipes() ([]uintptr, error) {
	control := make([]byte, syscall.CmsgSpace(3*4))
	_, size, _, _, err := s.connection.ReadMsgUnix(make([]byte, 1), control)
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
		pipes = append(pipes, uintptr(descriptor))
	}
	return pipes, err
}

// reportExit waits for the program, and meanwhile reaps the orphans that exit.
func (s *supervision) reportExit(pid int, disarm func()) {
	var status syscall.WaitStatus
	for reaped := 0; reaped != pid; {
		var err error
		reaped, err = syscall.Wait4(-1, &status, 0, nil)
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return
		}
	}
	report := exitReport{Exit: Exit{Code: status.ExitStatus()}}
	if status.Signaled() {
		report.Exit.Signal = status.Signal()
	}
	groupIsEmpty := errors.Is(syscall.Kill(-pid, 0), syscall.ESRCH)
	if groupIsEmpty {
		s.group.Store(0)
		disarm()
	}
	report.LeftProcesses = reapExited() || !groupIsEmpty
	_ = s.reports.Encode(report)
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
// takes the exit status of every child, so the binary must start programs only through this package.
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
