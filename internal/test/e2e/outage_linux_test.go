package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"imdp/internal/test/kit/meshtest"
)

func TestAFullDiskAcknowledgesNothingAndHeals(t *testing.T) {
	t.Parallel()
	checkOutages(t, func(t *testing.T, _ string) (*pairMesh, storeOutage) {
		// With a file size limit of zero, every write by the process fails.
		return startPair(t, outageSpec), func(n *meshtest.Node) func() {
			var was unix.Rlimit
			require.NoError(t, unix.Prlimit(n.PID(), unix.RLIMIT_FSIZE, nil, &was))
			require.NoError(t, unix.Prlimit(n.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Max: was.Max}, nil))
			return func() { require.NoError(t, unix.Prlimit(n.PID(), unix.RLIMIT_FSIZE, &was, nil)) }
		}
	})
}
