package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"imdp/internal/cli/launch"
	"imdp/internal/governance"
	"imdp/internal/platform/config"
	"imdp/internal/platform/daemon"
	"imdp/internal/platform/memory"
	"imdp/internal/platform/timerslack"
	"imdp/internal/sidecar"
)

func newServeCommand() *cobra.Command {
	return daemonCommand("serve", "Run a sidecar beside an agent", sidecar.Start)
}

func newGovernanceCommand() *cobra.Command {
	return daemonCommand("governance", "Run the governance server", governance.Start)
}

func daemonCommand(name, short string, start launch.Starter) *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   name + " --config FILE",
		Short: short,
		Long: short + ".\n\nSIGHUP, or a change to one of its files, " +
			"reloads it. SIGTERM drains it for shutdown_grace; a second cuts that short.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if path == "" {
				return errors.New("name the config file with --config or IMDP_CONFIG; `imdp init` writes one")
			}
			return supervise(cmd.Context(), func() (launch.Set, error) {
				d, err := start(cmd.Context(), path,
					daemon.Env{Version: version(), LogTo: cmd.ErrOrStderr(), Flags: cmd.Flags()})
				return launch.Set{d}, err
			})
		},
	}
	cmd.Flags().StringVarP(&path, "config", "c", os.Getenv("IMDP_CONFIG"), "the config file (or IMDP_CONFIG)")
	config.AddFlags(cmd.Flags())
	return cmd
}

// supervise runs daemons until ctx ends, and passes signals on to them.
func supervise(ctx context.Context, start func() (launch.Set, error)) error {
	// SIGHUP is caught before the daemons start, because by default it would end the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	daemons, err := start()
	if err != nil {
		return err
	}
	defer memory.ReleaseWhenIdle()()
	timerslack.Relax()
	for {
		select {
		case <-hangups:
			for _, d := range daemons {
				d.Reload()
			}
		case <-ctx.Done():
			untilSecondSignal, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			daemons.Stop(untilSecondSignal)
			return nil
		}
	}
}
