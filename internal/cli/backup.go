package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"imdp/internal/cli/render"
	"imdp/internal/platform/config"
	"imdp/internal/platform/plain"
	"imdp/internal/platform/sqldb"
)

func newBackupCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy a SQLite store, even while it is in use",
		Long: "Write a consistent copy of the SQLite store of a sidecar or of the governance server, which may be\n" +
			"running. FILE must be new, and only its owner can read it. A FILE of - means standard output.",
		Example: "  imdp backup --config planner.yaml planner.backup",
		Args:    oneArgument("one new file for the copy, or - for standard output"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if path == "" {
				return errors.New("say which store to copy: give --config FILE, or set IMDP_CONFIG")
			}
			store, err := config.LoadStore(path)
			if err != nil {
				return err
			}
			return backUp(cmd, store, args[0])
		},
	}
	cmd.Flags().StringVarP(&path, "config", "c", os.Getenv("IMDP_CONFIG"),
		"the config `FILE` that names the store (or IMDP_CONFIG)")
	return cmd
}

func backUp(cmd *cobra.Command, store, target string) error {
	out := cmd.OutOrStdout()
	if target == "-" {
		if render.IsTerminal(out) {
			return errors.New("a backup cannot go to a terminal: redirect it, and give `docker compose exec` -T")
		}
		return sqldb.BackupTo(cmd.Context(), store, out)
	}
	if err := sqldb.Backup(cmd.Context(), store, target); err != nil {
		return err
	}
	fmt.Fprintf(out, "Copied %s to %s\n", plain.Line(store), plain.Line(target))
	return nil
}
