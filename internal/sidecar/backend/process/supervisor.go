package process

import (
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// This file is the sidecar's end of the connection to a supervisor; supervise.go is the other end. For each program
// the sidecar sends one byte that carries the three pipes, and then an order. The supervisor answers with the errno
// of the start, which is 0 on success, and later with an exitReport.

// supervisorName is the first argument of a supervisor, by which the binary knows that it is one.
const supervisorName = "imdp-supervisor"

var errSupervisorLost = errors.New("the process that supervises the agent's program has died")

// order tells a supervisor which program to start.
type order struct {
	Path string
	Args []string
	Env  []string
	Dir  string
}

type exitReport struct {
	Exit Exit
	// LeftProcesses is true if a process that the program started may still be running.
	LeftProcesses bool
}

type supervisor struct {
	connection *net.UnixConn
	orders     *gob.Encoder
	reports    *gob.Decoder
	// stop makes the supervisor kill everything below it and exit, and waits for that. It then closes stopped.
	stop    func()
	stopped chan struct{}
	// expiry stops a supervisor that stays idle.
	expiry *time.Timer
}

func startSupervisor() (*supervisor, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	defer theirs.Close()
	connection, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	command := &exec.Cmd{
		Path:  ownBinary(),
		Args:  []string{supervisorName},
		Env:   []string{"GOMAXPROCS=1", "GORACE=atexit_sleep_ms=0"},
		Stdin: theirs,
		// In a group of its own, the supervisor survives a signal to the sidecar's group, and can clean up.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := command.Start(); err != nil {
		connection.Close()
		// The cause is not wrapped, so that it is not taken for a fault of the agent's program.
		return nil, fmt.Errorf("starting a supervisor for the agent's program: %s", err.Error())
	}
	s := &supervisor{
		connection: connection.(*net.UnixConn),
		orders:     gob.NewEncoder(connection),
		reports:    gob.NewDecoder(connection),
		stopped:    make(chan struct{}),
	}
	s.stop = sync.OnceFunc(func() {
		connection.Close()
		// As process 1 we may have reaped the supervisor already, so an error means nothing here.
		_ = command.Wait()
		close(s.stopped)
	})
	return s, nil
}

func socketPair() (ours, theirs *os.File, err error) {
	// The lock keeps another goroutine from starting a process that would inherit the sockets.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	return os.NewFile(uintptr(ends[0]), "supervisor"), os.NewFile(uintptr(ends[1]), "sidecar"), nil
}

// run has the supervisor start a program with the given standard input, output and error.
func (s *supervisor) run(order order, pipes []*os.File) error {
	var descriptors []int
	for _, pipe := range pipes {
		descriptors = append(descriptors, int(pipe.Fd()))
	}
	if _, _, err := s.connection.WriteMsgUnix([]byte{0}, syscall.UnixRights(descriptors...), nil); err != nil {
		return err
	}
	if err := s.orders.Encode(order); err != nil {
		return err
	}
	var errno syscall.Errno
	if s.reports.Decode(&errno) != nil {
		return errSupervisorLost
	}
	if errno != 0 {
		return errno
	}
	return nil
}

// awaitExit waits for the program to exit. If the supervisor is stopped or dies first, the program is killed.
func (s *supervisor) awaitExit() exitReport {
	var report exitReport
	if s.reports.Decode(&report) != nil {
		return exitReport{Exit: Exit{Code: -1, Signal: syscall.SIGKILL}, LeftProcesses: true}
	}
	return report
}
