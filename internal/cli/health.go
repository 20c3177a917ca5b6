package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"imdp/internal/platform/config"
)

// healthTimeout is shorter than the image's HEALTHCHECK timeout, so the command has time to print why it failed.
const healthTimeout = 3 * time.Second

func newHealthCommand() *cobra.Command {
	var path, address string
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit with 0 if a sidecar or the governance server is ready",
		Long: "Ask /readyz, for a container that has no other HTTP client. The exit status is 0 if it is ready, " +
			"and 1 if not.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			ca := os.Getenv("IMDP_TLS_CA")
			if address == "" {
				if path == "" {
					return errors.New("say which server to ask: give --config FILE or --url URL, or set IMDP_CONFIG")
				}
				address, _, ca, err = config.LoadLocal(path, "")
				if err != nil {
					return err
				}
			}
			client, err := newClient(strings.TrimRight(address, "/"), "", ca)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), healthTimeout)
			defer cancel()
			response, err := client.Do(ctx, http.MethodGet, "/readyz", nil, nil)
			if err != nil {
				return fmt.Errorf("not ready: %w", err)
			}
			fmt.Fprintln(cmd.OutOrStdout(), "ready")
			return response.Body.Close()
		},
	}
	cmd.Flags().StringVarP(&path, "config", "c", os.Getenv("IMDP_CONFIG"),
		"the config `FILE` of the server to ask (or IMDP_CONFIG)")
	cmd.Flags().StringVar(&address, "url", "", "the `URL` of a listener, in place of a config")
	cmd.MarkFlagsMutuallyExclusive("config", "url")
	return cmd
}
