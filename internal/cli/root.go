// Package cli holds the commands of the imdp binary.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// exitError ends the program with a code of its own, after the command has said all there is to say.
type exitError int

func (e exitError) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "imdp",
		Short:         "Let AI agents hand work to one another safely",
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(
		newServeCommand(),

		newGovernanceCommand(),

		newUpCommand(),
		newDemoCommand(),
		newHealthCommand(),
		newTokenCommand(),
		newBackupCommand(),

		newInitCommand(),
		newCheckCommand(),
		newAuditCommand(),
		newEchoAgentCommand(),

		newDelegateCommand(),
		newGetCommand(),
		newListCommand(),
		newCancelCommand(),
		newExplainCommand(),
		newCapabilitiesCommand(),
		newPeersCommand(),
		newUsageCommand(),
		newMCPCommand(),

		newVersionCommand(),
	)
	groupCommands(root)
	return root
}

// Main runs the command line and returns the exit code. A command's context ends at the first SIGINT or SIGTERM.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := newRootCommand().ExecuteContext(ctx)
	if code, ok := errors.AsType[exitError](err); ok {
		return int(code)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "imdp:", err)
		return 1
	}
	return 0
}
