package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "token",
		Short:   "Print a config's local.token",
		Long:    "Print a config's local.token, for a container that has no other way to show a file.",
		Example: "  docker compose exec governance imdp token",
		Args:    cobra.NoArgs,
	}
	connection := addConnection(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := connection.client()
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), client.Token)
		}
		return err
	}
	return cmd
}
