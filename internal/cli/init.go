package cli

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"imdp/internal/cli/scaffold"
)

func newInitCommand() *cobra.Command {
	var basePort uint16
	cmd := &cobra.Command{
		Use:   "init DIR APP...",
		Short: "Write a working mesh, or add apps to one",
		Long: `Write the configs, manifests, policy, keys and tokens of a mesh into DIR. Every app
has one key of its own, can reach the others, and offers a starter capability, echo,
that needs no agent.

Run it again with another name to add that app. Keys, edits and comments are kept,
and if anything stands in the way, nothing is changed.`,
		Example: "  imdp init mesh planner researcher",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 || args[0] == "" {
				return errors.New("give a folder and the names of the apps, as in `imdp init mesh planner researcher`")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("base-port") && basePort == 0 {
				return errors.New("--base-port must be from 1 to 65535")
			}
			dir := filepath.Clean(args[0])
			result, err := scaffold.Init(dir, args[1:], int(basePort))
			if err == nil {
				printInit(cmd.OutOrStdout(), dir, result)
			}
			return err
		},
	}
	cmd.Flags().Uint16Var(&basePort, "base-port", 0,
		fmt.Sprintf("governance's port; the apps take the ports after it (default %d)", scaffold.DefaultBasePort))
	return cmd
}

func printInit(w io.Writer, dir string, result *scaffold.Result) {
	for _, path := range result.Created {
		fmt.Fprintln(w, "created", path)
	}
	for _, path := range result.Changed {
		fmt.Fprintln(w, "changed", path)
	}
	if result.Secrets > 0 {
		fmt.Fprintf(w, "created %d secrets in %s, which git ignores\n", result.Secrets, filepath.Join(dir, "keys"))
	}
	if len(result.Kept) > 0 {
		fmt.Fprintln(w, "already in the mesh:", strings.Join(result.Kept, ", "))
	}
	grown := len(result.Added) > 0 && !slices.Contains(result.Created, filepath.Join(dir, "governance.yaml"))
	if strings.HasPrefix(dir, "-") {
		dir = "./" + dir // Otherwise it would be read as a flag.
	}
	dir = shellWord(dir)
	fmt.Fprintf(w, "\nNext:\n  imdp check %s\n  imdp up %s\n", dir, dir)
	if grown {
		fmt.Fprintln(w, "If the mesh is up already, stop it first: a running `imdp up` starts no new app.")
	}
	if result.Example != "" {
		fmt.Fprintf(w,
			"\nThen, in another terminal:\n  echo '{\"message\": {\"text\": \"hello\"}}' | imdp delegate echo "+
				"--config %s --context -\n",
			shellWord(result.Example))
	} else if len(result.Added) > 0 {
		fmt.Fprintf(w, "\nA delegation takes two apps. Add another with:\n  imdp init %s OTHER\n", dir)
	}
}
