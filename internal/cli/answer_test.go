package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
)

func TestTheSuggestedAnswerIsForTheSameUser(t *testing.T) {
	for user, want := range map[string]string{"-k3v7": "--user -k3v7\n", "a b": "--user 'a b'\n"} {
		var remarks strings.Builder
		c := newClientCommand(&cobra.Command{}, nil)
		c.remarks = &remarks
		new(turnFlags).addTo(c)
		require.NoError(t, c.Flags().Set("user", user))
		suggestAnswer(c, &agentapi.Delegation{})
		assert.Contains(t, remarks.String(), want)
	}
}
