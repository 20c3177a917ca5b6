//go:build integration

package e2e

import (
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDemoKeepPrintsCommandsThatWork(t *testing.T) {
	t.Parallel()
	out, interrupt := startDemo(t, "  Files  ", "--keep")
	shell := func(script string) string {
		answer, err := exec.Command("sh", "-ec", script).CombinedOutput()
		require.NoError(t, err, "%s\n%s", script, answer)
		return string(answer)
	}
	assert.Regexp(t, `Console  http://127\.0\.0\.1:\d+/console/\n`, out)
	token := strings.TrimSpace(shell(regexp.MustCompile(`prints: (cat .*)`).FindStringSubmatch(out)[1]))
	assert.Greater(t, len(token), 32)
	assert.NotContains(t, out, token)

	commands := regexp.MustCompile(`curl (?:.*\\\n)*.*`).FindAllString(out, -1)
	wants := []string{
		`"capability_id":"policy_conversion"`,
		`"allowed":true`,
		`"arn:aws:s3:::reports/*"`,
		`"status":"PENDING"`,
		`"reason_code":"NO_RULE"`,
	}
	require.Len(t, commands, len(wants))
	for i, command := range commands {
		assert.Contains(t, shell(command), wants[i])
	}
	assert.Equal(t, 0, interrupt(syscall.SIGINT))
}
