package command_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
	"imdp/internal/sidecar"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/backendtest"
)

func script(t testing.TB, dir, text string) backend.Backend {
	return backendtest.Open(t, manifest.Run{Command: []string{"sh", "-c", text}, Dir: dir, Env: []string{"GIVEN=yes"}})
}

func TestCommandKeepsValues(t *testing.T) {
	assert.Contains(
		t,
		backendtest.Data(t, script(t, "", backendtest.EchoScript), backendtest.Awkward),
		`"context":`+backendtest.Awkward,
	)
}

func TestCommandIsToldTheCA(t *testing.T) {
	for want, env := range map[string][]string{"/mesh/ca.pem": nil, "own.pem": {"IMDP_TLS_CA=own.pem"}} {
		run := manifest.Run{Command: []string{"sh", "-c", `echo "{\"data\":\"$IMDP_TLS_CA\"}"`}, Env: env}
		assert.Equal(
			t,
			want,
			backendtest.Text(
				t,
				sidecar.NewBackend(
					&manifest.Capability{Run: run},
					backend.Options{MaxAnswer: backendtest.MaxAnswer, CA: "/mesh/ca.pem"},
				),
				`{}`,
			),
		)
	}
}

func TestCommandEnvironment(t *testing.T) {
	t.Setenv("IMDP_LOCAL_TOKEN", "the-sidecar's-secret")
	t.Setenv("IMDP_TOKEN", "the-app's-token")
	got := backendtest.Data(
		t,
		script(t, "", `echo "{\"data\":\"$GIVEN,$IMDP_LOCAL_TOKEN,$IMDP_URL,$IMDP_TOKEN\"}"`),
		`{}`,
	)
	assert.Equal(t, `"yes,,http://127.0.0.1:1,task-token"`, got)
}

func TestCommandIsRelativeToTheManifestAndHasNoShell(t *testing.T) {
	dir := t.TempDir()
	require.NoError(
		t,
		os.WriteFile(filepath.Join(dir, "agent"), []byte("#!/bin/sh\necho \"{\\\"data\\\":\\\"$1\\\"}\"\n"), 0o700),
	)
	assert.Equal(
		t,
		`"$HOME; *"`,
		backendtest.Data(
			t,
			backendtest.Open(t, manifest.Run{Command: []string{"./agent", "$HOME; *"}, Dir: dir}),
			`{}`,
		),
	)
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
		backendtest.Fails(
			t,
			backendtest.Open(t, manifest.Run{Command: []string{program}, Dir: dir}),
			`{}`,
			protocol.CodeAgentError,
			why,
		)
	}
}

func TestCommandEndings(t *testing.T) {
	answer := backendtest.Fails(
		t,
		script(t, "", `echo secret >&2; echo '{"data":1}'; exit 3`),
		`{}`,
		protocol.CodeAgentError,
		"status 3",
	)
	assert.NotContains(t, answer.Error.Message, "secret")
	backendtest.Fails(
		t,
		script(t, "", `echo '{"status":"FAILED","error":{"code":"MINE","message":"no luck"}}'; exit 1`),
		`{}`,
		"MINE",
		"no luck",
	)
	backendtest.Fails(t, script(t, "", `echo hello`), `{}`, protocol.CodeResultInvalid, "not a JSON object")
	backendtest.Fails(t, script(t, "", `yes`), `{}`, protocol.CodeResultInvalid, "limits.max_body")
	backendtest.Interrupted(t, script(t, "", `kill -9 $$`), `{}`)
}

func TestCommandNeedNotReadAndMayShout(t *testing.T) {
	assert.Equal(
		t,
		"1",
		backendtest.Data(
			t,
			script(t, "", `head -c 3000000 /dev/zero >&2; echo '{"data":1}'`),
			backendtest.Records(1<<20),
		),
	)
}

func TestGrandchildHoldingThePipesIsKilled(t *testing.T) {
	t.Parallel()
	backendtest.AwaitExit(
		t,
		backendtest.Data(
			t,
			script(t, "", `exec 3<&0; sleep 600 <&3 & echo "{\"data\":$!}"`),
			backendtest.Records(1<<20),
		),
	)
}

func TestCancelKillsTheGroup(t *testing.T) {
	dir := t.TempDir()
	runner := script(t, dir, `trap '' TERM; sleep 600 & echo $! > pid; wait`)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := runner.Run(ctx, &backend.Attempt{Task: backendtest.TaskOf(`{}`), Progress: nil})
		ended <- err
	}()
	pid := backendtest.AwaitFile(t, filepath.Join(dir, "pid"))
	cancel()
	require.Error(t, <-ended)
	backendtest.AwaitExit(t, pid)
}
