//go:build integration

package identity

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnotherImplementationDerivesTheManualsVectors(t *testing.T) {
	for _, v := range vectors(t) {
		args := []string{"testdata/derive.py", v.ids[0], v.privates[0], v.ids[1], v.privates[1]}
		out, err := exec.CommandContext(t.Context(), "python3", args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		assert.Equal(t, []string{v.publics[0], v.publics[1], v.secret, v.key}, strings.Fields(string(out)))
	}
}
