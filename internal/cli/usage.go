package cli

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/spf13/cobra"

	"imdp/internal/cli/render"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
)

func newUsageCommand() *cobra.Command {
	var asCSV, withCharts bool
	c := newClientCommand(&cobra.Command{
		Use:   "usage",
		Short: "Sum up delegations, tokens and money, from the governance server",
		Long: `Sum up delegations, tokens and money. It takes the governance server's config.

TOKENS were reported by agents, METERED were counted by sidecars, ASSUMED were charged
for work that reported none, and RESERVED are held for work under way. USD is the cost
of them all. A period is widened to whole hours.

Under a policy with prices or budgets, charts follow the table: of the groups, of the
days, and of how full each budget is now.`,
		Example: `  imdp usage --config mesh/governance.yaml --by capability --since 24h
  imdp usage --config mesh/governance.yaml --by label:team --since 30d --csv > teams.csv`,
		Args: cobra.NoArgs,
	}, func(ctx context.Context, c *clientCommand, _ []string) error {
		query, err := c.periodQuery()
		if err != nil {
			return err
		}
		usage, err := readUsage(ctx, c.client, query)
		switch {
		case isNotFound(err):
			return fmt.Errorf("%s is not the governance server; give this command that server's config", c.client.URL)
		case err != nil:
			return err
		case asCSV:
			govapi.WriteCSV(c.out, &usage.Usage)
			return nil
		}
		c.show(usage, func() { render.Usage(c.out, &usage.Usage) })
		named := slices.ContainsFunc(usage.Budgets, func(b decision.BudgetUse) bool { return b.ID != "" })
		if withCharts || !c.asJSON && !c.Flags().Changed("chart") && (named || usage.Total.USD > 0) {
			return drawUsage(ctx, c, query, usage)
		}
		return nil
	})
	c.filter("by", "by",
		"the `GROUP` of each row: originator (the default), delegate, capability, user, model, label:NAME, day or hour",
		oneOf("originator", "delegate", "capability", "user", "model", "label:", "day", "hour"))
	c.Flags().BoolVar(&asCSV, "csv", false, "print CSV, for a spreadsheet")
	c.Flags().BoolVar(&withCharts, "chart", false, "draw the charts even if there is no money; =false leaves them out")
	c.MarkFlagsMutuallyExclusive("csv", "chart", "json")
	c.addLedgerFilters()
	c.AddCommand(newCorrectCommand())
	return c.Command
}

// drawUsage draws the groups, then the days unless the groups are periods already, and then the budgets.
func drawUsage(ctx context.Context, c *clientCommand, query url.Values, usage *govapi.Usage) error {
	render.UsageChart(c.out, &usage.Usage)
	if !usage.By.IsTime() {
		query.Set("by", string(ledger.ByDay))
		days, err := readUsage(ctx, c.client, query)
		if err != nil {
			return err
		}
		render.UsageChart(c.out, &days.Usage)
	}
	render.Budgets(c.out, usage.Budgets)
	return nil
}

// readUsage reads every page of usage, and joins their groups.
func readUsage(ctx context.Context, client *localclient.Client, query url.Values) (*govapi.Usage, error) {
	defer query.Del("after")
	var earlier []ledger.Group
	for {
		page, err := localclient.Get[govapi.Usage](ctx, client, govapi.PathUsage+"?"+query.Encode())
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
