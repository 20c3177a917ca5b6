package bench

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

// process is a process that the benchmark started, with its children.
type process struct {
	name string
	pid  int
}

var self = os.Getpid()

// cpuClock returns the CPU time of all threads of a process, or zero if it has exited. It reads the process's clock,
// because /proc counts only hundredths of a second.
func cpuClock(pid int) time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|2), &used) // The id that clock_getcpuclockid(3) gives.
	return time.Duration(used.Nano())
}

// family is the process and its living children.
func (p process) family(t testing.TB) (family []procfs.Proc) {
	all, err := procfs.AllProcs()
	require.NoError(t, err)
	for _, other := range all {
		if stat, err := other.Stat(); err == nil && (stat.PID == p.pid || stat.PPID == p.pid) {
			family = append(family, other)
		}
	}
	require.NotEmpty(t, family, "%s has exited", p.name)
	return family
}

// cpuTimes returns the CPU time of each process, including that of its running and exited children.
func cpuTimes(t testing.TB, processes []process) []time.Duration {
	const tick = 10 * time.Millisecond
	times := make([]time.Duration, len(processes))
	for i, p := range processes {
		for _, member := range p.family(t) {
			stat, _ := member.Stat()
			times[i] += cpuClock(member.PID) + time.Duration(stat.CUTime+stat.CSTime)*tick
		}
	}
	return times
}

func (p process) status(t testing.TB) procfs.ProcStatus {
	proc, err := procfs.NewProc(p.pid)
	require.NoError(t, err)
	status, err := proc.NewStatus()
	require.NoError(t, err)
	return status
}

// rss returns the resident memory of the process and its children, in MiB. A page that they share counts once.
func (p process) rss(t testing.TB) (total float64) {
	family := p.family(t)
	if len(family) == 1 {
		return float64(p.status(t).VmRSS) / mib
	}
	for _, member := range family {
		memory, _ := member.ProcSMapsRollup()
		total += float64(memory.Pss) / mib
	}
	return total
}

// peak is the kernel's high-water mark of the RSS, in MiB.
func (p process) peak(t testing.TB) float64 { return float64(p.status(t).VmHWM) / mib }

// private returns the resident memory that is not mapped from a file, such as the binary, in MiB.
func (p process) private(t testing.TB) float64 { return float64(p.status(t).RssAnon) / mib }

// programs is the folder that holds the binaries built from ./cmd.
var programs string

// buildPrograms builds each server as a separate static binary, so that its memory can be measured alone.
func buildPrograms() error {
	build := exec.Command("go", "build", "-ldflags=-s -w", "-trimpath", "-o", programs+"/", "./cmd/...")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

// server is a running program of ./cmd.
type server struct {
	process
	address string
}

func (s server) url(path string) string { return "http://" + s.address + path }

func freeAddress(t testing.TB) string { return ports.Address(ports.Reserve(t, 1)) }

// serve runs a program until the scenario ends.
func serve(t testing.TB, program, address string, args ...string) server {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.Command(filepath.Join(programs, program), append([]string{"-listen", address}, args...)...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if said, _ := os.ReadFile(log.Name()); t.Failed() && len(said) > 0 {
			t.Logf("the end of the log of %s:\n%s", program, said[max(len(said)-2000, 0):])
		}
	})
	meshtest.Eventually(t, program+" listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return server{process{program, cmd.Process.Pid}, address}
}

func postmaster(t testing.TB, pg *dbtest.Postgres) process {
	file, err := os.ReadFile(filepath.Join(pg.Dir(), "postmaster.pid"))
	require.NoError(t, err)
	line, _, _ := strings.Cut(string(file), "\n")
	pid, err := strconv.Atoi(line)
	require.NoError(t, err)
	return process{"PostgreSQL", pid}
}
