package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"imdp/internal/cli/render"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/async"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

const exampleSuspension = "sus-k3v7q2mzx5"

func newSuspendCommand() *cobra.Command {
	var request decision.SuspendRequest
	var lasts string
	c := newClientCommand(&cobra.Command{
		Use:   "suspend",
		Short: "Deny new work and stop open work, for an app, a capability, a user or all",
		Long: `Deny the new work that matches, and stop the open work that matches with all below it.
It takes the governance server's config, and prints the suspension's id.

An app matches anywhere in a chain. If you give several of --app, --capability and --user,
only the work that agrees with all of them is suspended.`,
		Example: `  imdp suspend --app refunds --reason "pays out twice" --for 2h --config governance.yaml`,
		Args:    cobra.NoArgs,
	}, func(ctx context.Context, c *clientCommand, _ []string) error {
		named := request.App != "" || request.CapabilityID != "" || request.UserID != ""
		if named == request.All {
			return errors.New("say what to suspend: either --all, or some of --app, --capability and --user")
		}
		if lasts != "" {
			duration, ok := parseSeconds(lasts, decision.MaxSuspensionSeconds*time.Second)
			if !ok {
				return errors.New("--for must be from 1s to 8784h (366 days), written like 90, 30m or 48h")
			}
			request.Seconds = new(int64(async.Seconds(duration)))
		}
		answer, err := localclient.Post[decision.Suspended](ctx, c.client, govapi.PathSuspensions, request)
		if err != nil {
			return c.actionFault(err)
		}
		c.show(answer, func() {
			fmt.Fprintln(c.out, plain.Line(answer.ID))
			fmt.Fprintf(c.remarks, "Suspended %s, and stopped %s.\nTo lift it: %s\n", plain.Line(answer.Describe()),
				openDelegations(answer.Stopped), c.suggest("resume", protocol.ID(answer.ID)))
		})
		for _, warning := range answer.Warnings {
			fmt.Fprintln(c.remarks, "Warning:", plain.Line(warning))
		}
		return nil
	})
	c.singleFlag(&request.App, "app", "work in whose chain this `APP` is")
	c.singleFlag(&request.CapabilityID, "capability", "work for this `CAPABILITY`")
	c.singleFlag(&request.UserID, "user", "work done for the user with this `ID`")
	c.Flags().BoolVar(&request.All, "all", false, "all work")
	c.singleFlag(&lasts, "for", "lift it after this `TIME`, such as 30m (default: when you run imdp resume)")
	c.singleFlag(&request.Reason, "reason", reasonUsage+" (required)")
	return c.Command
}

func newResumeCommand() *cobra.Command {
	c := newClientCommand(&cobra.Command{
		Use:   "resume ID",
		Short: "Lift a suspension",
		Long: `Lift a suspension, so that new work is allowed again. Work that was stopped stays so.
It takes the governance server's config.`,
		Example: "  imdp resume " + exampleSuspension + " --config governance.yaml",
		Args:    oneArgument("the id of one suspension"),
	}, func(ctx context.Context, c *clientCommand, args []string) error {
		path := govapi.PathSuspensions + "/" + url.PathEscape(args[0]) + "?" + c.query().Encode()
		lifted, err := localclient.Delete[ledger.Suspension](ctx, c.client, path)
		if err != nil {
			return c.actionFault(err)
		}
		c.show(lifted, func() { fmt.Fprintf(c.out, "Resumed %s.\n", plain.Line(lifted.Describe())) })
		// Another suspension may cover the same work, and the operator would wonder why it is still denied.
		if left, err := readSuspensions(ctx, c.client); err == nil && len(left.Suspensions) > 0 {
			fmt.Fprintf(c.remarks, "%s still in force: %s\n",
				english.Plural(len(left.Suspensions), "suspension is", "suspensions are"), c.suggest("suspensions", ""))
		}
		return nil
	})
	c.filter("reason", "reason", reasonUsage, cobra.NoFileCompletions)
	c.ValidArgsFunction = firstArgument(c.completer(suspensionIDs))
	return c.Command
}

func newSuspensionsCommand() *cobra.Command {
	return newClientCommand(&cobra.Command{
		Use:     "suspensions",
		Short:   "List the suspensions in force",
		Example: "  imdp suspensions --config governance.yaml",
		Args:    cobra.NoArgs,
	}, func(ctx context.Context, c *clientCommand, _ []string) error {
		list, err := readSuspensions(ctx, c.client)
		if err != nil {
			return c.actionFault(err)
		}
		c.show(list, func() { showPage(c, list.Suspensions, "", "suspensions", render.Suspensions) })
		return nil
	}).Command
}

func readSuspensions(ctx context.Context, client *localclient.Client) (*govapi.SuspensionList, error) {
	return localclient.Get[govapi.SuspensionList](ctx, client, govapi.PathSuspensions)
}

func suspensionIDs(ctx context.Context, client *localclient.Client, _ []string) (found []candidate) {
	for _, s := range readOrEmpty[govapi.SuspensionList](ctx, client, govapi.PathSuspensions).Suspensions {
		found = append(found, candidate{s.ID, s.Describe()})
	}
	return found
}
