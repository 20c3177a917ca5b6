package cli

import (
	"context"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"imdp/internal/cli/render"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/ledger"
)

func newUsageCommand() *cobra.Command {
	c := newClientCommand(&cobra.Command{
		Use:   "usage",
		Short: "Sum up delegations and tokens, from the governance server",
		Long: `Sum up delegations and tokens. It takes the governance server's config.

TOKENS were reported by agents, ASSUMED were charged for work that reported none,
and RESERVED are held for work under way. A period is widened to whole hours.`,
		Example: "  imdp usage --config mesh/governance.yaml --by capability --since 24h",
		Args:    cobra.NoArgs,
	}, func(ctx context.Context, c *clientCommand, _ []string) error {
		query, err := c.periodQuery()
		if err != nil {
			return err
		}
		usage, err := readUsage(ctx, c.client, query)
		if isNotFound(err) {
			return fmt.Errorf("%s is not the governance server; give this command that server's config", c.client.URL)
		}
		if err == nil {
			c.show(usage, func() { render.Usage(c.out, usage) })
		}
		return err
	})
	c.filter("by", "by", "the `GROUP` of each row: originator (the default), delegate, capability or user",
		oneOf("originator", "delegate", "capability", "user"))
	c.addLedgerFilters()
	c.AddCommand(newCorrectCommand())
	return c.Command
}

// readUsage reads every page of usage, and joins their groups.
func readUsage(ctx context.Context, client *localclient.Client, query url.Values) (*ledger.Usage, error) {
	var earlier []ledger.Group
	for {
		page, err := localclient.Get[ledger.Usage](ctx, client, govapi.PathUsage+"?"+query.Encode())
		if err != nil {
			return nil, err
		}
		page.Groups = append(earlier, page.Groups...)
		if page.Next == "" {
			return page, nil
		}
		earlier = page.Groups
		query.Set("after", page.Next)
	}
}
