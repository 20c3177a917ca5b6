// Package cli holds the commands of the imdp binary. They read flags and print answers. The work is done by the
// packages below this one, by a daemon that a command starts, or by a running daemon that it calls.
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

// exitError ends the program with a given exit code. The command has printed its message already.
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
	addGroup(root, "Get started:",
		newDemoCommand(), newInitCommand(), newAddCommand(), newKeygenCommand(), newCheckCommand(), newUpCommand())
	addGroup(root, "Delegate:",
		newDelegateCommand(), newAnswerCommand(), newGetCommand(), newListCommand(), newCancelCommand(),
		newExplainCommand(), newCapabilitiesCommand(), newMCPCommand())
	addGroup(root, "Operate:",
		newServeCommand(), newGovernanceCommand(), newHealthCommand(), newPeersCommand(), newUsageCommand(),
		newPolicyCommand(), newAuditCommand(), newBackupCommand(), newTokenCommand(), newWhoAmICommand(),
		newAppsCommand())
	addGroup(root, "Approve work:", newApprovalsCommand(), newApproveCommand(), newDenyCommand())
	addGroup(root, "Stop work:", newSuspendCommand(), newResumeCommand(), newSuspensionsCommand())
	root.AddCommand(newEchoAgentCommand(), newVersionCommand())
	return root
}

// addGroup adds commands that the help text lists together under a title.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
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
