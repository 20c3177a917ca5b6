package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"imdp/internal/cli/check"
	"imdp/internal/cli/launch"
	"imdp/internal/platform/config"
	"imdp/internal/platform/daemon"
)

func newUpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up DIR",
		Short: "Run a folder's governance server and sidecars in one process, for development",
		Long: `Run a folder's governance server and sidecars in one process, for development.
Edits to their files are reloaded. An app that is added to the folder starts at the next up.`,
		Example:           "  imdp up mesh",
		Args:              oneArgument("the folder of a mesh"),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, args []string) error {
			layout, err := check.Discover(args[0])
			if err != nil {
				return err
			}
			if !cmd.Flags().Changed("log-format") {
				_ = cmd.Flags().Set("log-format", "text") // It fails only on a missing flag.
			}
			return supervise(cmd.Context(), func() (launch.Set, error) {
				env := daemon.Env{Version: version(), LogTo: cmd.ErrOrStderr(), Flags: cmd.Flags()}
				set, err := launch.StartSet(cmd.Context(), layout.Governance, layout.Sidecars, env)
				if err == nil {
					printUp(cmd.OutOrStdout(), layout)
				}
				return set, err
			})
		},
	}
	config.AddLogFlags(cmd.Flags())
	return cmd
}

func printUp(w io.Writer, layout check.Layout) {
	fmt.Fprintln(w, "The mesh is up, and reloads its files when you edit them. Ctrl-C stops it.")
	if len(layout.Sidecars) > 0 {
		fmt.Fprintf(w, "In another terminal, try: imdp capabilities --config %s\n", shellWord(layout.Sidecars[0]))
	}
}
