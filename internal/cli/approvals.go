package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"imdp/internal/cli/render"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/decision"
)

const exampleApproval = "apr-k3v7q2mzx5d4wn6b"

func newApprovalsCommand() *cobra.Command {
	c := newClientCommand(&cobra.Command{
		Use:   "approvals [ID]",
		Short: "List the delegations that wait for approval, or show one approval",
		Long: `List the delegations that wait for approval, oldest first, with all their facts.
With an id, show that approval, also after it has been decided. It takes the governance server's config.`,
		Example: "  imdp approvals --config governance.yaml",
		Args:    cobra.MaximumNArgs(1),
	}, func(ctx context.Context, c *clientCommand, args []string) error {
		switch {
		case len(args) == 0:
			return listApprovals(ctx, c)
		case args[0] == "" || len(c.query()) > 0:
			return errors.New("give either the id of one approval, or flags that choose from the list")
		}
		approval, err := localclient.Get[decision.Approval](ctx, c.client, approvalPath(args[0]))
		if err != nil {
			return c.actionFault(err)
		}
		c.show(approval, func() { render.Approval(c.out, approval) })
		return nil
	})
	c.filter("originator", "originator", "only in chains that this `APP` began", cobra.NoFileCompletions)
	c.filter("delegation", "delegation_id", "only the delegation with this `ID`, and its chain",
		cobra.NoFileCompletions)
	c.filter("limit", "limit", "list at most `N` (default 100)", cobra.NoFileCompletions)
	c.filter("after", "after", "go on from this `POSITION`, which the page before names", cobra.NoFileCompletions)
	c.ValidArgsFunction = firstArgument(c.completer(approvalIDs))
	return c.Command
}

func approvalPath(id string) string { return govapi.PathApprovals + "/" + url.PathEscape(id) }

func listApprovals(ctx context.Context, c *clientCommand) error {
	list, err := localclient.Get[decision.ApprovalList](ctx, c.client, govapi.PathApprovals+"?"+c.query().Encode())
	if err != nil {
		return c.actionFault(err)
	}
	c.show(list, func() {
		showPage(c, list.Approvals, "", "waiting approvals", render.Approvals)
		if list.Next != 0 {
			fmt.Fprintf(c.remarks, "These are %d of the %d that wait. For the next ones, add --after %d\n",
				len(list.Approvals), list.Waiting, list.Next)
		}
	})
	return nil
}

func newApproveCommand() *cobra.Command {
	return newDecideCommand(&cobra.Command{
		Use:     "approve ID",
		Short:   "Approve a delegation that waits",
		Example: "  imdp approve " + exampleApproval + " --config governance.yaml",
	}, reasonUsage)
}

func newDenyCommand() *cobra.Command {
	return newDecideCommand(&cobra.Command{
		Use:     "deny ID",
		Short:   "Deny a delegation that waits",
		Example: "  imdp deny " + exampleApproval + ` --reason "refunded already" --config governance.yaml`,
	}, reasonUsage+" (required)")
}

// newDecideCommand adds what approve and deny share. The command's name is also the end of its route.
func newDecideCommand(cmd *cobra.Command, reasonHelp string) *cobra.Command {
	cmd.Long = cmd.Short + `. The id is one that ` + "`imdp approvals`" + ` lists.

It takes the governance server's config, and your own token in IMDP_TOKEN: you must be in a group
that the policy names, and the work must not be for yourself. The first decision stands.`
	cmd.Args = oneArgument("the id of one approval")
	var request govapi.DecideRequest
	c := newClientCommand(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		approval, err := localclient.Post[decision.Approval](ctx, c.client, approvalPath(args[0])+"/"+c.Name(), request)
		if err != nil {
			return c.actionFault(err)
		}
		c.show(approval, func() { render.Approval(c.out, approval) })
		return nil
	})
	c.singleFlag(&request.Reason, "reason", reasonHelp)
	c.ValidArgsFunction = firstArgument(c.completer(approvalIDs))
	return c.Command
}

func approvalIDs(ctx context.Context, client *localclient.Client, _ []string) (found []candidate) {
	for _, a := range readOrEmpty[decision.ApprovalList](ctx, client, govapi.PathApprovals).Approvals {
		found = append(found, candidate{a.ID, a.CapabilityID + " at " + a.Delegate})
	}
	return found
}
