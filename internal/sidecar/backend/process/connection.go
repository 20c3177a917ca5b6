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

	"imdp/internal/sidecar/backend/process/supervisor"
)

var errSupervisorLost = errors.New("the process that supervises the agent's program has died")

// connection is the sidecar's end of the connection to one supervisor.
type connection struct {
	socket  *net.UnixConn
	orders  *gob.Encoder
	reports *gob.Decoder
	// stop makes the supervisor kill everything below it and exit, and waits for that.
	stop func()
	// expiry stops a supervisor that stays idle.
	expiry *time.Timer
}

func startSupervisor() (*connection, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	defer theirs.Close()
	socket, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	command := &exec.Cmd{
		Path: supervisor.Binary(),
		Args: []string{supervisor.Name},
		// One thread waits for orders, and one for the program.
		Env:   []string{"GOMAXPROCS=2", "GORACE=atexit_sleep_ms=0"},
		Stdin: theirs,
		// In a group of its own, the supervisor survives a signal to the sidecar's group, and can clean up.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := command.Start(); err != nil {
		socket.Close()
		// The cause is not wrapped, so that it is not taken for a fault of the agent's program.
		return nil, fmt.Errorf("starting a supervisor for the agent's program: %s", err.Error())
	}
	return &connection{
		socket:  socket.(*net.UnixConn),
		orders:  gob.NewEncoder(socket),
		reports: gob.NewDecoder(socket),
		stop: sync.OnceFunc(func() {
			socket.Close()
			// As process 1 we may have reaped the supervisor already, so an error means nothing here.
			_ = command.Wait()
		}),
	}, nil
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
func (c *connection) run(order supervisor.Order, pipes []*os.File) error {
	rights := syscall.UnixRights(int(pipes[0].Fd()), int(pipes[1].Fd()), int(pipes[2].Fd()))
	if _, _, err := c.socket.WriteMsgUnix([]byte{0}, rights, nil); err != nil {
		return err
	}
	if err := c.orders.Encode(order); err != nil {
		return err
	}
	var errno syscall.Errno
	if c.reports.Decode(&errno) != nil {
		return errSupervisorLost
	}
	if errno != 0 {
		return errno
	}
	return nil
}
