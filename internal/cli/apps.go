package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"imdp/internal/cli/render"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/ledger"
)

func newAppsCommand() *cobra.Command {
	return newClientCommand(&cobra.Command{
		Use:   "apps",
		Short: "List the apps of the directory, and which of them are connected",
		Long: `List the apps of the directory, and which of them are connected. It takes the governance server's config.

DIRECTORY is "current" once every connected process of the app has the latest directory.
STARTED counts the open delegations in chains that the app began, and RECEIVED those sent to it.`,
		Example: "  imdp apps --config mesh/governance.yaml",
		Args:    cobra.NoArgs,
	}, func(ctx context.Context, c *clientCommand, _ []string) error {
		fleet, err := localclient.Get[ledger.Fleet](ctx, c.client, govapi.PathApps)
		if isNotFound(err) {
			return fmt.Errorf("%s has no directory: it is a sidecar, or an older governance server", c.client.URL)
		}
		if err == nil {
			c.show(fleet, func() { render.Apps(c.out, fleet) })
		}
		return err
	}).Command
}
