package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"imdp/configs/compose"
	"imdp/internal/cli/demo"
	"imdp/internal/cli/demo/agents"
	"imdp/internal/cli/render"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/telemetry"
)

func newDemoCommand() *cobra.Command {
	opts := demo.Options{Version: version(), Quote: shellWord}
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch three agents delegate, and five anti-patterns get stopped",
		Long: `Start governance and three example agents with their sidecars, on free loopback ports
and in a temporary folder. One agent has another convert access policies to IAM policy
documents, and each step is shown. Then each anti-pattern is tried. A policy
allows one refund, denies another, and has a third wait for approval. An agent is refused
a model that it may not use, and calls beyond its budget. Last, an agent that does not
stop is suspended.

The exit status is 1 if any of this does not go as it should.`,
		Example: "  imdp demo\n  imdp demo --keep\n  imdp demo --input policies.yaml --output documents.json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("input") && opts.Input == "" {
				return errors.New("--input is empty; give a file of access policies")
			}
			// IMDP_* variables are meant for a real sidecar, and would make the demo use that sidecar's store or
			// governance.
			for _, variable := range os.Environ() {
				if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "IMDP_") {
					os.Unsetenv(name)
				}
			}
			// Neither a closed pipe nor a closed terminal may end the process before it has cleaned up.
			signal.Ignore(syscall.SIGPIPE)
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
			defer stop()
			opts.Out = cmd.OutOrStdout()
			opts.Colour = render.IsTerminal(opts.Out) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
			err := demo.Run(ctx, opts)
			if err != nil && ctx.Err() != nil {
				return exitInterrupted
			}
			return err
		},
	}
	cmd.Flags().StringVar(&opts.Input, "input", "",
		"a YAML or JSON file of access policies, in place of the shipped one")
	cmd.Flags().StringVar(&opts.Output, "output", "", "a new file for the documents and findings, as JSON")
	cmd.Flags().BoolVar(&opts.Keep, "keep", false, "leave the mesh up, and print things to try")
	cmd.AddCommand(newDemoKeysCommand(), newDemoAgentCommand())
	return cmd
}

// newDemoKeysCommand is the first container of compose.yaml.
func newDemoKeysCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "keys DIR",
		Short:  "Write the example mesh's keys and tokens that do not exist yet, in a folder for each party",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		// Only root can write to a new volume. The files are readable by their group, so that the other containers can
		// read them.
		RunE: func(_ *cobra.Command, args []string) error { return demo.WriteKeys(args[0], 0o640) },
	}
}

// newDemoAgentCommand runs each agent of compose.yaml.
func newDemoAgentCommand() *cobra.Command {
	var listen, tokenFile, sidecarURL string
	cmd := &cobra.Command{
		Use:       "agent NAME",
		Short:     "Run one example agent",
		Hidden:    true,
		ValidArgs: []string{demo.IdentityAgent, demo.AnalyticsAgent, demo.RunbookAgent},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			if (args[0] == demo.IdentityAgent) != (sidecarURL != "") {
				return fmt.Errorf("--sidecar is for %s, which needs it", demo.IdentityAgent)
			}
			secret, err := os.ReadFile(tokenFile)
			if err != nil {
				return err
			}
			listener, err := net.Listen("tcp", listen)
			if err != nil {
				return err
			}
			token := strings.TrimSpace(string(secret))
			transport := httpx.NewOutbound(nil, time.Minute, version())
			identity := agents.Identity{
				Sidecar: &localclient.Client{URL: sidecarURL, Token: token, Transport: transport},
			}
			handler := map[string]http.Handler{
				demo.IdentityAgent:  identity.Handler(),
				demo.AnalyticsAgent: agents.Serve(token, agents.Analytics(transport)),
				demo.RunbookAgent:   agents.Serve(token, agents.Runbooks),
			}[args[0]]
			log := telemetry.NewLogger(cmd.ErrOrStderr(), "info", "text")
			server := httpx.StartServer(listener, handler, httpx.ServerOptions{ReadTimeout: time.Minute, Log: log})
			log.Info().Stringer("listen", listener.Addr()).Msg("ready")
			// One conversion at the start gives the logs and the console something to show.
			if sidecarURL != "" {
				if reply, err := identity.Convert(cmd.Context(), compose.AccessPolicies); err != nil {
					log.Error().Err(err).Msg("could not delegate")
				} else {
					log.Info().
						Str("delegation_id", string(reply.DelegationID)).
						Str("status", string(reply.Status)).
						Msg(reply.Summary)
				}
			}
			<-cmd.Context().Done()
			grace, cancel := context.WithTimeout(context.Background(), 5*time.Second)
			defer cancel()
			server.Close(grace)
			return nil
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "", "HOST:PORT")
	cmd.Flags().StringVar(&tokenFile, "token-file", "", "the file of the token that callers must send")
	cmd.Flags().StringVar(&sidecarURL, "sidecar", "", "the URL of the sidecar's local API")
	// These fail only on a flag that does not exist.
	_ = cmd.MarkFlagRequired("listen")
	_ = cmd.MarkFlagRequired("token-file")
	return cmd
}
