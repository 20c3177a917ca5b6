package backend_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/meshtest"
)

// echoScript answers with the whole task.
const echoScript = `printf '{"data":'; cat; printf '}'`

func script(t testing.TB, dir, text string) backend.Backend {
	return open(t, manifest.Run{Command: []string{"sh", "-c", text}, Dir: dir, Env: []string{"GIVEN=yes"}})
}

func awaitExit(t testing.TB, pid string) {
	t.Helper()
	meshtest.Eventually(t, "process "+pid+" has gone", func() bool {
		if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil {
			return strings.Contains(string(stat), ") Z ")
		}
		return exec.Command("sh", "-c", "kill -0 "+pid).Run() != nil
	})
}

func TestCommandKeepsValues(t *testing.T) {
	assert.Contains(t, data(t, script(t, "", echoScript), awkward), `"context":`+awkward)
}

func TestCommandIsToldTheCA(t *testing.T) {
	for want, env := range map[string][]string{"/mesh/ca.pem": nil, "own.pem": {"IMDP_TLS_CA=own.pem"}} {
		run := manifest.Run{Command: []string{"sh", "-c", `echo "{\"data\":\"$IMDP_TLS_CA\"}"`}, Env: env}
		assert.Equal(t, want, text(t, backend.New(&manifest.Capability{Run: run}, backend.Options{MaxAnswer: maxAnswer, CA: "/mesh/ca.pem"}), `{}`))
	}
}

func TestCommandEnvironment(t *testing.T) {
	t.Setenv("IMDP_LOCAL_TOKEN", "the-sidecar's-secret")
	t.Setenv("IMDP_TOKEN", "the-app's-token")
	got := data(t, script(t, "", `echo "{\"data\":\"$GIVEN,$IMDP_LOCAL_TOKEN,$IMDP_URL,$IMDP_TOKEN\"}"`), `{}`)
	assert.Equal(t, `"yes,,http://127.0.0.1:1,task-token"`, got)
}

func TestCommandIsRelativeToTheManifestAndHasNoShell(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "agent"), []byte("#!/bin/sh\necho \"{\\\"data\\\":\\\"$1\\\"}\"\n"), 0o700))
	assert.Equal(t, `"$HOME; *"`, data(t, open(t, manifest.Run{Command: []string{"./agent", "$HOME; *"}, Dir: dir}), `{}`))
}

func TestCommandThatCannotStartSaysWhy(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"crlf": "#!/bin/sh\r\n", "bare": "echo\n"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700))
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "plain"), nil, 0o600))
	for program, why := range map[string]string{
		"no-such-program": "PATH", "./absent": "does not exist", "./crlf": "CRLF", "./bare": "starts with #!", "./plain": "not executable",
	} {
		fails(t, open(t, manifest.Run{Command: []string{program}, Dir: dir}), `{}`, protocol.CodeAgentError, why)
	}
}

func TestCommandEndings(t *testing.T) {
	answer := fails(t, script(t, "", `echo secret >&2; echo '{"data":1}'; exit 3`), `{}`, protocol.CodeAgentError, "status 3")
	assert.NotContains(t, answer.Error.Message, "secret")
	fails(t, script(t, "", `echo '{"status":"FAILED","error":{"code":"MINE","message":"no luck"}}'; exit 1`), `{}`, "MINE", "no luck")
	fails(t, script(t, "", `echo hello`), `{}`, protocol.CodeResultInvalid, "not a JSON object")
	fails(t, script(t, "", `yes`), `{}`, protocol.CodeResultInvalid, "limits.max_body")
	interrupted(t, script(t, "", `kill -9 $$`), `{}`)
}

func TestCommandNeedNotReadAndMayShout(t *testing.T) {
	assert.Equal(t, "1", data(t, script(t, "", `head -c 3000000 /dev/zero >&2; echo '{"data":1}'`), records(1<<20)))
}

func TestGrandchildHoldingThePipesIsKilled(t *testing.T) {
	t.Parallel()
	awaitExit(t, data(t, script(t, "", `exec 3<&0; sleep 600 <&3 & echo "{\"data\":$!}"`), records(1<<20)))
}

func TestCancelKillsTheGroup(t *testing.T) {
	dir := t.TempDir()
	runner := script(t, dir, `trap '' TERM; sleep 600 & echo $! > pid; wait`)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := runner.Run(ctx, taskOf(`{}`), nil)
		ended <- err
	}()
	pid := awaitFile(t, filepath.Join(dir, "pid"))
	cancel()
	require.Error(t, <-ended)
	awaitExit(t, pid)
}
