package cli

import (
	"github.com/spf13/cobra"

	mcpapi "imdp/internal/sidecar/api/mcp"
)

func newMCPCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Offer the peers' capabilities as MCP tools on standard input and output",
		Long: "An MCP client starts this command, which passes each tool call to a running sidecar.\n" +
			"A client that speaks HTTP can use /mcp on the sidecar's local listener instead.",
		Args: cobra.NoArgs,
	}
	connection := addConnection(cmd)
	var userToken userTokenSource
	userToken.addFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := refuseEmptyFlags(cmd.Flags()); err != nil {
			return err
		}
		client, err := connection.client()
		if err != nil {
			return err
		}
		streams := mcpapi.Stdio{In: cmd.InOrStdin(), Out: cmd.OutOrStdout(), Log: cmd.ErrOrStderr()}
		return mcpapi.ServeStdio(cmd.Context(), client, userToken.read, version(), streams)
	}
	return cmd
}
