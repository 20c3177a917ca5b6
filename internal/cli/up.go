package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"imdp/internal/config"
	"imdp/internal/daemon"
	"imdp/internal/mesh"
)

func newUpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up DIR",
		Short: "Run a folder's governance server and sidecars in one process, for development",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			layout, err := mesh.Discover(args[0])
			if err != nil {
				return err
			}
			if !cmd.Flags().Changed("log-format") {
				if err := cmd.Flags().Set("log-format", "text"); err != nil {
					return err
				}
			}
			return supervise(cmd.Context(), func() (daemon.Set, error) {
				env := daemon.Env{Version: version(), LogTo: cmd.ErrOrStderr(), Flags: cmd.Flags()}
				set, err := daemon.StartSet(cmd.Context(), layout.Governance, layout.Sidecars, env)
				if err == nil {
					fmt.Fprintf(cmd.OutOrStdout(), "The mesh is up, and reloads its files when you edit them. Ctrl-C stops it.\n")
				}
				return set, err
			})
		},
	}
	config.AddLogFlags(cmd.Flags())
	return cmd
}
