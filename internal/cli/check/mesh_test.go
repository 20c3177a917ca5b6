package check_test

import (
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/cli/check"
	"imdp/internal/cli/launch"
	"imdp/internal/cli/scaffold"
	"imdp/internal/platform/daemon"
	"imdp/internal/protocol/identity"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

// startMix runs a mesh in which a and b only share secrets, and `imdp init` has added c, d and e with identities.
func startMix(t *testing.T) string {
	dir, base := filetest.SharedSecretMesh(t), ports.Reserve(t, 16)
	for _, name := range []string{"governance.yaml", "a.yaml", "b.yaml"} {
		text := filetest.Read(t, filepath.Join(dir, name))
		filetest.Write(t, dir, name, regexp.MustCompile(`:87\d\d`).ReplaceAllStringFunc(text, func(old string) string {
			port, _ := strconv.Atoi(old[1:])
			return fmt.Sprint(":", base+port-scaffold.DefaultBasePort)
		}))
	}
	filetest.Write(t, dir, "keys/g.key", identity.Generate().Reveal())
	filetest.Replace(t, filepath.Join(dir, "governance.yaml"), "store:", "identity: [file:keys/g.key]\nstore:")
	_, err := scaffold.Init(dir, []string{"c", "d", "e"}, 0)
	require.NoError(t, err)
	layout, err := check.Discover(dir)
	require.NoError(t, err)
	set, err := launch.StartSet(t.Context(), layout.Governance, layout.Sidecars, daemon.Env{LogTo: io.Discard})
	require.NoError(t, err)
	t.Cleanup(func() { set.Stop(t.Context()) })
	return dir
}

func TestLiveFollowsTheDirectory(t *testing.T) {
	dir := startMix(t)
	// live returns the parties that each sidecar called, or nil if a call failed.
	live := func(path string) map[string][]string {
		report := check.Check(path)
		report.TryLive(t.Context(), "test")
		if !report.OK {
			return nil
		}
		called := map[string][]string{}
		for _, probe := range report.Live {
			called[probe.From] = append(called[probe.From], probe.To)
		}
		return called
	}
	var called map[string][]string
	meshtest.Eventually(t, "each sidecar has the directory", func() bool {
		called = live(dir)
		return called != nil
	})
	assert.Equal(t, map[string][]string{
		"a": {"governance", "b", "c", "d", "e"},
		"b": {"governance", "a", "c", "d", "e"},
		"c": {"governance", "a", "b", "d", "e"},
		"d": {"governance", "a", "b", "c"},
		"e": {"governance", "a", "b"},
	}, called)
	assert.Equal(t, []string{"governance", "a", "b", "c", "d"}, live(filepath.Join(dir, "e.yaml"))["e"])

	filetest.Write(t, dir, "keys/other.key", identity.Generate().Reveal())
	wrong := filetest.Write(t, dir, "wrong.yaml", filetest.Read(t, filepath.Join(dir, "e.yaml")))
	filetest.Replace(t, wrong, "keys/e.key", "keys/other.key")
	report := check.Check(wrong)
	report.TryLive(t.Context(), "test")
	assert.Equal(t, check.OutcomeWrongKey, report.Live[0].Outcome)
	assert.Contains(t, report.Live[0].Message, "`public_keys`")
}
