package process_test

import (
	"bufio"
	"context"
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/sidecar/backend/process"
	"imdp/internal/test/kit/backendtest"
)

// daemon starts a grandchild that has a session of its own, no parent, no environment and none of our pipes. It
// prints that process's id.
const daemon = `echo $(env -i setsid sh -c 'sleep 120 </dev/null >/dev/null 2>&1 & echo $!');`

// start runs a shell script, and returns the first line of its output.
func start(ctx context.Context, t *testing.T, launcher *process.Launcher, script string) (*process.Program, string) {
	program, err := launcher.Start(ctx, []string{"sh", "-c", script}, "", nil)
	require.NoError(t, err)
	t.Cleanup(func() {
		program.Stdin.Close()
		program.Stdout.Close()
	})
	line, err := bufio.NewReader(program.Stdout).ReadString('\n')
	require.NoError(t, err)
	go func() { _, _ = io.Copy(io.Discard, program.Stdout) }()
	return program, strings.TrimSpace(line)
}

func newLauncher(t *testing.T) *process.Launcher {
	launcher := &process.Launcher{}
	t.Cleanup(launcher.Close)
	return launcher
}

func TestADaemonEndsWithItsOwnProgramOnly(t *testing.T) {
	launcher := newLauncher(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	running, itsDaemon := start(ctx, t, launcher, daemon+`read -r line`)

	finished, otherDaemon := start(t.Context(), t, launcher, daemon+`exit 4`)
	assert.Equal(t, process.Exit{Code: 4}, finished.Wait())
	assert.NoDirExists(t, "/proc/"+otherDaemon, "it is killed, and leaves no zombie")
	assert.True(t, backendtest.IsRunning(itsDaemon))

	cancel()
	assert.Equal(t, syscall.SIGKILL, running.Wait().Signal)
	assert.NoDirExists(t, "/proc/"+itsDaemon)
}

func TestASupervisorIsReusedUntilTheLauncherIsClosed(t *testing.T) {
	launcher := newLauncher(t)
	var supervisors []string
	for range 2 {
		program, supervisor := start(t.Context(), t, launcher, `echo $PPID`)
		assert.Equal(t, process.Exit{}, program.Wait())
		supervisors = append(supervisors, supervisor)
	}
	assert.Equal(t, supervisors[0], supervisors[1])
	launcher.Close()
	assert.NoDirExists(t, "/proc/"+supervisors[0])
}

func TestAProgramCannotReachTheSupervisorsConnection(t *testing.T) {
	launcher := newLauncher(t)
	program, line := start(t.Context(), t, launcher, `echo $(readlink /proc/$PPID/fd/0 /proc/$$/fd/*)`)
	program.Wait()
	socket, own, _ := strings.Cut(line, " ")
	assert.Contains(t, socket, "socket:")
	assert.NotContains(t, own, socket)
}

func TestAProgramDiesWithAKilledSupervisor(t *testing.T) {
	program, line := start(t.Context(), t, newLauncher(t), `sleep 120 & echo $PPID $!; wait`)
	supervisor, child, _ := strings.Cut(line, " ")
	pid, err := strconv.Atoi(supervisor)
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	assert.Equal(t, syscall.SIGKILL, program.Wait().Signal)
	backendtest.AwaitExit(t, child)
}
