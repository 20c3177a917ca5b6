package cli

import (
	"fmt"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"imdp/internal/platform/yamlfile"
)

// addLedgerFilters defines the flags that select delegations at governance. Read them with periodQuery.
func (c *clientCommand) addLedgerFilters() {
	none := cobra.NoFileCompletions
	c.filter("since", "since", "from this `TIME`: a date in UTC, an RFC 3339 time, or how long ago, such as 7d", none)
	c.filter("until", "until", "up to this `TIME`", none)
	c.filter("originator", "originator", "only chains that this `APP` started", none)
	c.filter("delegate", "delegate", "only work sent to this `APP`", none)
	c.filter("capability", "capability_id", "only this `CAPABILITY`", none)
	c.filter("user", "user_id", "only work done for the user with this `ID`", none)
}

// periodQuery is query, with --since and --until in the form that governance reads.
func (c *clientCommand) periodQuery() (url.Values, error) {
	query := c.query()
	for _, name := range []string{"since", "until"} {
		if !query.Has(name) {
			continue
		}
		moment, ok := parseMoment(query.Get(name))
		if !ok {
			return nil, fmt.Errorf(
				"--%s must be a date (2027-01-31), a time (2027-01-31T09:00:00Z) or how long ago (24h, 7d)", name)
		}
		query.Set(name, moment.UTC().Format(time.RFC3339))
	}
	return query, nil
}

func parseMoment(text string) (time.Time, bool) {
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if moment, err := time.Parse(layout, text); err == nil {
			return moment, true
		}
	}
	ago, err := yamlfile.ParseDuration(text)
	return time.Now().Add(-ago), err == nil && ago >= 0
}
