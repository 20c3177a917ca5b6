package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"imdp/internal/cli/render"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/decision"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

const exampleID = "del-1798761600000-k3v7q2mzx5tb4nwa"

// oneID accepts exactly one argument, which must be a well-formed delegation id.
func oneID(cmd *cobra.Command, args []string) error {
	if err := oneArgument("one delegation id")(cmd, args); err != nil {
		return err
	}
	if protocol.ID(args[0]).Validate() != nil {
		return errors.New("that is not a delegation id; `imdp list` shows them")
	}
	return nil
}

func newGetCommand() *cobra.Command {
	var wait bool
	c := newClientCommand(&cobra.Command{
		Use:   "get ID",
		Short: "Show a delegation and its result, or a task that this app was sent",
		Long: `Show a delegation. The result's data goes to standard output as JSON, and all else to
standard error. For a task that this app was sent, it also shows why the agent failed.

` + statusExits,
		Example: "  imdp get " + exampleID + " --wait",
		Args:    oneID,
	}, func(ctx context.Context, c *clientCommand, args []string) error {
		id := protocol.ID(args[0])
		if c.Flags().Changed("sender") {
			return getTask(c, id, wait)
		}
		d, err := c.client.Get(ctx, id, 0)
		switch {
		case isNotFound(err):
			return orNoDelegation(getTask(c, id, wait), err)
		case err != nil:
			return err
		case wait:
			if d, err = awaitEnd(c, d); err != nil {
				return err
			}
		}
		return showDelegation(c, d)
	})
	c.Flags().BoolVar(&wait, "wait", false, "wait until it has ended")
	addSenderFlag(c)
	c.ValidArgsFunction = firstArgument(c.completer(recentIDs("")))
	return c.Command
}

func newCancelCommand() *cobra.Command {
	var request decision.CancelRequest
	c := newClientCommand(&cobra.Command{
		Use:   "cancel ID",
		Short: "Cancel a delegation, or a task that this app was sent, and the work under it",
		Long: `Cancel a delegation, or a task that this app was sent, and the work under it.
One that has ended stays as it is, which is no error, but its open question is closed.

With the governance server's config it stops any app's delegation, even if its sender is down.`,
		Example: "  imdp cancel " + exampleID,
		Args:    oneID,
	}, func(ctx context.Context, c *clientCommand, args []string) error {
		id := protocol.ID(args[0])
		switch {
		case c.Flags().Changed("sender") && request != (decision.CancelRequest{}):
			return errors.New("--sender is for a sidecar, and --originator and --reason are for the governance server")
		case c.Flags().Changed("sender"):
			return cancelTask(ctx, c, id)
		case c.atGovernance():
			return cancelAtGovernance(ctx, c, id, request)
		case request != (decision.CancelRequest{}):
			// A sidecar has the same route, and would ignore these flags. So the cancel is not sent, and a call that
			// only governance serves finds out what is wrong.
			_, err := readSuspensions(ctx, c.client)
			return c.actionFault(cmp.Or(err, errors.New("the governance server did not answer; try again")))
		}
		d, err := c.client.Cancel(ctx, id)
		if isNotFound(err) {
			return orNoDelegation(cancelTask(ctx, c, id), err)
		}
		if err != nil {
			return err
		}
		c.show(d, func() {
			if d.Asks() && d.Question.Status == agentapi.QuestionCancelled {
				fmt.Fprintln(c.out, "Cancelled the question of", id)
			} else {
				printCancelled(c, id, d.Status, d.Error)
			}
		})
		return nil
	})
	addSenderFlag(c)
	c.singleFlag(&request.Originator, "originator", "at governance: "+originatorUsage)
	c.singleFlag(&request.Reason, "reason", "at governance: "+reasonUsage)
	c.ValidArgsFunction = firstArgument(c.completer(recentIDs(protocol.StatusRunning, protocol.StatusPending)))
	return c.Command
}

func newListCommand() *cobra.Command {
	var inbound bool
	c := newClientCommand(&cobra.Command{
		Use:     "list",
		Short:   "List the delegations that this app made, or the tasks that it was sent",
		Example: "  imdp list --status failed\n  imdp list --inbound --peer planner",
		Args:    cobra.NoArgs,
	}, func(ctx context.Context, c *clientCommand, _ []string) error {
		if inbound {
			delete(c.parameters, "delegate")
			c.parameters["sender"] = "peer"
			return listPage(ctx, c, "tasks", render.Tasks, func(p *agentapi.TaskPage) ([]agentapi.TaskSummary, string) {
				return p.Tasks, p.NextCursor
			})
		}
		return listPage(ctx, c, "delegations", render.Delegations,
			func(p *agentapi.DelegationPage) ([]agentapi.Summary, string) { return p.Delegations, p.NextCursor })
	})
	c.Flags().BoolVar(&inbound, "inbound", false, "list the tasks that peers sent to this app")
	c.filter("status", "status", "only those with this `STATUS`",
		oneOf("PENDING", "RUNNING", "SUCCESS", "PARTIAL", "FAILED", "REJECTED", "TIMEOUT"))
	c.filter("capability", "capability_id", "only those for this `CAPABILITY`", c.completer(capabilityNames))
	c.filter("peer", "delegate", "only those sent to this `APP` or, with --inbound, by it", c.completer(peerNames))
	c.filter("originator", "originator", "only those in chains that this `APP` started", c.completer(peerNames))
	c.filter("limit", "limit", "show the newest `N`, up to 1000 (default 50)", cobra.NoFileCompletions)
	c.filter("cursor", "cursor", "go on from the `CURSOR` that the last page gave", cobra.NoFileCompletions)
	return c.Command
}

// listPage shows the first page of /v1/WHAT that has rows. In a large store, a filter can give empty pages before that.
func listPage[Page, Row any](
	ctx context.Context,
	c *clientCommand,
	what string,
	table func(io.Writer, []Row),
	content func(*Page) (rows []Row, nextCursor string),
) error {
	query := c.query()
	for {
		page, err := localclient.Get[Page](ctx, c.client, "/v1/"+what+"?"+query.Encode())
		if err != nil {
			return err
		}
		rows, next := content(page)
		if len(rows) > 0 || next == "" {
			c.show(page, func() { showPage(c, rows, next, what, table) })
			return nil
		}
		query.Set("cursor", next)
	}
}

func showPage[T any](c *clientCommand, rows []T, cursor, what string, table func(io.Writer, []T)) {
	if len(rows) == 0 {
		fmt.Fprintf(c.remarks, "No %s found.\n", what)
		return
	}
	table(c.out, rows)
	if cursor != "" {
		fmt.Fprintf(c.remarks, "There may be older ones: add --cursor %s\n", plain.Line(cursor))
	}
}
