package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/operator"
	"imdp/internal/platform/plain"
)

func newWhoAmICommand() *cobra.Command {
	return newClientCommand(&cobra.Command{
		Use:     "whoami",
		Short:   "Show the name, roles and groups that governance gives your token",
		Example: "  IMDP_URL=http://127.0.0.1:8710 IMDP_TOKEN=$(cat my.token) imdp whoami",
		Args:    cobra.NoArgs,
	}, func(ctx context.Context, c *clientCommand, _ []string) error {
		me, err := localclient.Get[operator.Operator](ctx, c.client, govapi.PathWhoAmI)
		if isNotFound(err) {
			return fmt.Errorf("%s has no operators: it is a sidecar, or an older governance server", c.client.URL)
		}
		if err != nil {
			return err
		}
		c.show(me, func() {
			fmt.Fprintf(c.out, "name:    %s\nroles:   %s\ngroups:  %s\n",
				plain.Line(me.Name), listOrNone(me.Roles), listOrNone(me.Groups))
		})
		return nil
	}).Command
}

func listOrNone[T ~string](items []T) string {
	if len(items) == 0 {
		return "none"
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = plain.Line(string(item))
	}
	return strings.Join(texts, ", ")
}
