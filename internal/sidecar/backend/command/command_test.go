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
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/backend/command"
	"imdp/internal/test/kit/backendtest"
)

func shell(text string) manifest.Run { return manifest.Run{Command: []string{"sh", "-c", text}} }

func script(t testing.TB, text string) backend.Backend { return backendtest.Open(t, shell(text)) }

func TestValuesAreUnchanged(t *testing.T) {
	task := backendtest.Data(t, script(t, backendtest.EchoScript), backendtest.Awkward)
	assert.Contains(t, task, `"context":`+backendtest.Awkward)
}

func TestTheProgramIsToldTheCA(t *testing.T) {
	for want, env := range map[string][]string{"/mesh/ca.pem": nil, "own.pem": {"IMDP_TLS_CA=own.pem"}} {
		run := shell(`echo "{\"data\":\"$IMDP_TLS_CA\"}"`)
		run.Env = env
		opts := backend.Options{MaxAnswer: backendtest.MaxAnswer, CA: "/mesh/ca.pem"}
		runner := command.New(&manifest.Capability{Run: run}, opts)
		assert.Equal(t, want, backendtest.Text(t, runner, `{}`))
		runner.Close()
	}
}

func TestTheProgramGetsNoSecretOfTheSidecar(t *testing.T) {
	t.Setenv("IMDP_LOCAL_TOKEN", "the-sidecar's-secret")
	t.Setenv("IMDP_TOKEN", "the-app's-token")
	t.Setenv("IMDP_USER_TOKEN", "a-user's-token")
	run := shell(`echo "{\"data\":\"$GIVEN,$IMDP_LOCAL_TOKEN$IMDP_USER_TOKEN,$IMDP_URL,$IMDP_TOKEN\"}"`)
	run.Env = []string{"GIVEN=yes"}
	assert.Equal(t, "yes,,http://127.0.0.1:1,task-token", backendtest.Text(t, backendtest.Open(t, run), `{}`))
}

func TestTheProgramIsRelativeToTheManifestAndHasNoShell(t *testing.T) {
	run := manifest.Run{Command: []string{"./agent", "$HOME; *"}, Dir: t.TempDir()}
	const program = "#!/bin/sh\n" + `echo "{\"data\":\"$1\"}"`
	require.NoError(t, os.WriteFile(filepath.Join(run.Dir, "agent"), []byte(program), 0o700))
	assert.Equal(t, "$HOME; *", backendtest.Text(t, backendtest.Open(t, run), `{}`))
}

func TestAProgramThatCannotStartSaysWhy(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"crlf": "#!/bin/sh\r\n", "bare": "echo\n"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700))
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "plain"), nil, 0o600))
	for program, why := range map[string]string{
		"no-such-program": "PATH",
		"./absent":        "does not exist",
		"./crlf":          "CRLF",
		"./bare":          "starts with #!",
		"./plain":         "not executable",
	} {
		runner := backendtest.Open(t, manifest.Run{Command: []string{program}, Dir: dir})
		backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, why)
	}
}

func TestStandardErrorIsOnlyForTheOperator(t *testing.T) {
	runner := script(t, `echo secret >&2; echo '{"data":1}'; exit 2`)
	answer := backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, "status 2")
	assert.NotContains(t, answer.Error.Message, "secret")
	assert.Equal(t, "secret", answer.Cause)

	answer = backendtest.Fails(t, script(t, `echo no such model; exit 2`), `{}`, protocol.CodeAgentError, "status 2")
	assert.Equal(t, "no such model", answer.Cause, "standard output stands in for an empty standard error")

	_, err := backendtest.Try(t, script(t, `echo out of memory >&2; kill -9 $$`), `{}`)
	require.ErrorContains(t, err, "out of memory")
}

func TestTheValuesOfTheEnvironmentAreNeverQuoted(t *testing.T) {
	run := shell(`echo "no $KEY" >&2; echo '{"status":"FAILED","error":{"code":"MINE","message":"bad '$KEY'"}}'`)
	run.Env = []string{"KEY=sk-secret"}
	answer := backendtest.Fails(t, backendtest.Open(t, run), `{}`, "MINE", "bad [hidden]")
	assert.Equal(t, "no [hidden]", answer.Cause)

	run.Command[2] = `echo '{"status":"FAILED","error":{"code":"MINE","details":` +
		`[{"path":"/'$KEY'","message":"bad '$KEY'"}]}}'`
	answer = backendtest.Fails(t, backendtest.Open(t, run), `{}`, "MINE", "")
	assert.EqualValues(t, []protocol.Detail{{Path: "/[hidden]", Message: "bad [hidden]"}}, answer.Error.Details)
}

func TestHowAProgramEnds(t *testing.T) {
	const ownFailure = `echo '{"status":"FAILED","error":{"code":"MINE","message":"no luck"}}'`
	backendtest.Fails(t, script(t, `echo starting; `+ownFailure+`; exit 1`), `{}`, "MINE", "no luck")
	backendtest.Fails(t, script(t, `echo hello; exit 3`), `{}`, protocol.CodeAgentError, "status 3")
	backendtest.Fails(t, script(t, `echo hello`), `{}`, protocol.CodeResultInvalid, "not a JSON object")
	backendtest.Fails(t, script(t, `yes`), `{}`, protocol.CodeResultInvalid, "limits.max_body")
	backendtest.Interrupted(t, script(t, `kill -9 $$`), `{}`)
}

func TestAnUnfinishedLineOfOutputIsBlamedUnlessTheProgramCrashed(t *testing.T) {
	const unfinished = `echo '{"data":1}'; printf '{"imdp_output": "a'`
	backendtest.Fails(t, script(t, unfinished), `{}`, protocol.CodeResultInvalid, "imdp_output")
	backendtest.Fails(t, script(t, unfinished+`; exit 3`), `{}`, protocol.CodeAgentError, "status 3")
	backendtest.Interrupted(t, script(t, unfinished+`; kill -9 $$`), `{}`)
}

func TestAProgramMayLogBeforeItsAnswer(t *testing.T) {
	assert.Equal(t, "1", backendtest.Data(t, script(t, `echo loading; echo '{"data":1}'`), `{}`))
}

func TestAProgramNeedNotReadAndMayLogALot(t *testing.T) {
	runner := script(t, `head -c 3000000 /dev/zero >&2; echo '{"data":1}'`)
	assert.Equal(t, "1", backendtest.Data(t, runner, backendtest.Records(1<<20)))
}

func TestAnAnswerThatComesJustAfterTheExitIsTaken(t *testing.T) {
	assert.Equal(t, "1", backendtest.Data(t, script(t, `(sleep 0.05; echo '{"data":1}') &`), `{}`))
}

func TestAChildThatHoldsThePipesIsKilled(t *testing.T) {
	t.Parallel()
	runner := script(t, `exec 3<&0; sleep 120 <&3 & echo "{\"data\":$!}"`)
	backendtest.AwaitExit(t, backendtest.Data(t, runner, backendtest.Records(1<<20)))
}

func TestACancelKillsTheProgramAndItsChildren(t *testing.T) {
	run := shell(`trap '' TERM; sleep 120 & echo $! > pid; wait`)
	run.Dir = t.TempDir()
	runner := backendtest.Open(t, run)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := runner.Run(ctx, backendtest.AttemptOf(`{}`))
		ended <- err
	}()
	pid := backendtest.AwaitFile(t, filepath.Join(run.Dir, "pid"))
	cancel()
	require.Error(t, <-ended)
	backendtest.AwaitExit(t, pid)
}
