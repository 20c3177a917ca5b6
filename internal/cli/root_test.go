package cli

import (
	"bytes"
	"strings"

	"github.com/spf13/cobra"
)

// runAlone runs one command, without the root, and returns its standard output.
func runAlone(cmd *cobra.Command, stdin string, args ...string) (string, error) {
	var out bytes.Buffer
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&out)
	cmd.SetArgs(append([]string{}, args...))
	err := cmd.Execute()
	return out.String(), err
}
