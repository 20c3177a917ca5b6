// Package pagetest runs the commands of a page of the manual, and compares what they print with the page.
package pagetest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

// reader does what a page says, in an empty folder.
type reader struct {
	t   *testing.T
	dir string
	env []string
	// logs are those of the commands that were left running.
	logs []string
}

// Follow runs each sh block, and expects the last one's output to end with each text block. The word after a
// block's language may be background, reloads (a running mesh will reload), exit=CODE or file=NAME.
func Follow(t *testing.T, binary, page string) {
	bin, port := t.TempDir(), ports.Reserve(t, 15)
	require.NoError(t, os.Symlink(binary, filepath.Join(bin, "imdp")))
	r := &reader{
		t:   t,
		dir: t.TempDir(),
		env: append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"),
			"VARIABLES="+filepath.Join(bin, "variables")),
	}
	page = regexp.MustCompile(`(?m)^imdp init .*`).ReplaceAllString(page, "$0 --base-port "+strconv.Itoa(port))
	page = regexp.MustCompile(`\b9000\b`).ReplaceAllString(page, strconv.Itoa(port+14))

	blocks := regexp.MustCompile("(?ms)^```(\\w*) ?(\\w*)=?(\\S*)\n(.*?)^```$").FindAllStringSubmatch(page, -1)
	require.NotEmpty(t, blocks)
	var output string
	for _, block := range blocks {
		switch language, how, value, text := block[1], block[2], block[3], block[4]; {
		case language == "text":
			got, want := maskVarying(output), maskVarying(text)
			assert.Equal(t, want, got[max(len(got)-len(want), 0):])
		case how == "file":
			require.NoError(t, os.WriteFile(filepath.Join(r.dir, value), []byte(text), 0o600))
		case language != "sh":
			t.Fatalf("nothing tests this block:\n%s", block[0])
		case how == "background":
			r.leaveRunning(text)
		case how == "reloads":
			before := r.reloads()
			output = r.run(text, 0)
			meshtest.Eventually(t, "the mesh reloads", func() bool { return r.reloads() > before })
		default:
			code, _ := strconv.Atoi(value)
			output = r.run(text, code)
		}
	}
}

// maskVarying replaces what differs from run to run: ids and durations.
func maskVarying(text string) string {
	return regexp.MustCompile(`del-\d+-\w+|~\w{16}\b|, [\d.]+m?s\b`).ReplaceAllString(text, "*")
}

// run keeps shell variables from one block to the next, as a terminal does.
func (r *reader) run(script string, wantCode int) string {
	const keepVariables = `set -a; [ ! -f "$VARIABLES" ] || . "$VARIABLES"; trap 'export -p > "$VARIABLES"' EXIT`
	cmd := exec.CommandContext(r.t.Context(), "sh", "-ec", keepVariables+"\n"+script)
	cmd.Dir, cmd.Env = r.dir, r.env
	output, _ := cmd.CombinedOutput()
	require.Equal(r.t, wantCode, cmd.ProcessState.ExitCode(), "%s\n%s", script, output)
	return string(output)
}

func (r *reader) leaveRunning(command string) {
	log, err := os.Create(filepath.Join(r.t.TempDir(), "log"))
	require.NoError(r.t, err)
	defer log.Close()
	cmd := exec.Command("sh", "-c", "exec "+command)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = r.dir, r.env, log, log
	require.NoError(r.t, cmd.Start())
	r.logs = append(r.logs, log.Name())
	r.t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if err := cmd.Wait(); strings.HasPrefix(command, "imdp") {
			assert.NoError(r.t, err)
		}
		if r.t.Failed() {
			r.t.Log(command, filetest.Read(r.t, log.Name()))
		}
	})
	meshtest.Eventually(r.t, fmt.Sprintf("%q is up", command), func() bool {
		return strings.Contains(filetest.Read(r.t, log.Name()), " is up")
	})
}

func (r *reader) reloads() int {
	return strings.Count(filetest.Read(r.t, r.logs[0]), " reloaded ")
}
