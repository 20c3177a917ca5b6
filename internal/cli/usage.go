package cli

import (
	"context"
	"fmt"
	"net/url"
	"time"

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
		query := c.query()
		for _, name := range []string{"since", "until"} {
			if !query.Has(name) {
				continue
			}
			moment, ok := parseMoment(query.Get(name))
			if !ok {
				return fmt.Errorf("--%s must be a date (2027-01-31), a time (2027-01-31T09:00:00Z) or how long ago "+
					"(24h)", name)
			}
			query.Set(name, moment.UTC().Format(time.RFC3339))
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
	none := cobra.NoFileCompletions
	c.filter("by", "by", "the `GROUP` of each row: originator (the default), delegate, capability or user",
		oneOf("originator", "delegate", "capability", "user"))
	c.filter("since", "since", "from this `TIME`: a date in UTC, an RFC 3339 time, or how long ago, such as 24h", none)
	c.filter("until", "until", "up to this `TIME`", none)
	c.filter("originator", "originator", "only chains that this `APP` started", none)
	c.filter("delegate", "delegate", "only work sent to this `APP`", none)
	c.filter("capability", "capability_id", "only this `CAPABILITY`", none)
	c.filter("user", "user_id", "only work done for the user with this `ID`", none)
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

func parseMoment(text string) (time.Time, bool) {
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if moment, err := time.Parse(layout, text); err == nil {
			return moment, true
		}
	}
	ago, err := time.ParseDuration(text)
	return time.Now().Add(-ago), err == nil && ago >= 0
}
