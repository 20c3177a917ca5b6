package meshtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
)

// SkewClock makes the node's wall clock wrong by the given amount, from its next start.
//
// A process cannot have a wall clock of its own, so the node runs a build whose time.Now adds an offset. The first
// such build compiles every package again, so use this only in integration tests.
func (n *Node) SkewClock(skew time.Duration) {
	n.mesh.t.Helper()
	binary, err := buildWithSkewedClock()
	require.NoError(n.mesh.t, err)
	n.Binary = binary
	n.Env = append(n.Env, fmt.Sprint("MESHTEST_CLOCK_SKEW=", int64(skew.Seconds())))
}

// readClock is the line of time.Now that reads the system's clock, and readSkew is added to its file.
const (
	readClock = "func Now() Time {\n\tsec, nsec, mono := runtimeNow()\n"
	readSkew  = `
var skewSeconds = func() int64 {
	text, _ := syscall.Getenv("MESHTEST_CLOCK_SKEW")
	seconds, _ := atoi(text)
	return int64(seconds)
}()
`
)

var buildWithSkewedClock = sync.OnceValues(func() (string, error) {
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return "", err
	}
	original := filepath.Join(strings.TrimSpace(string(goRoot)), "src/time/time.go")
	source, err := os.ReadFile(original)
	if err != nil {
		return "", err
	}
	if !strings.Contains(string(source), readClock) {
		return "", errors.New("time.Now has changed in this version of Go: update readClock")
	}
	skewed := strings.NewReplacer(readClock, readClock+"\tsec += skewSeconds\n", "\npackage time\n",
		"\npackage time\nimport \"syscall\"\n").Replace(string(source)) + readSkew

	if err := makeBuildDir(); err != nil {
		return "", err
	}
	replacement, overlay := filepath.Join(buildDir, "time.go"), filepath.Join(buildDir, "overlay.json")
	err = errors.Join(os.WriteFile(replacement, []byte(skewed), 0o600),
		os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace": {%q: %q}}`, original, replacement), 0o600))
	if err != nil {
		return "", err
	}
	return goBuild("imdp-skewed", "-overlay", overlay)
})
