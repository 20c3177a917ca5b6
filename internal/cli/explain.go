package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"imdp/internal/cli/explain"
	"imdp/internal/cli/render"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
)

// explanation is what `explain --json` prints.
type explanation struct {
	// Source is "sidecar" or "audit".
	Source string         `json:"source"`
	Chains []*explain.Hop `json:"chains"`
	// Turns is the conversation that the delegation is a turn of, oldest first. It is empty if there is only one turn.
	Turns []*explain.Hop `json:"turns,omitempty"`
}

func newExplainCommand() *cobra.Command {
	c := newClientCommand(&cobra.Command{
		Use:   "explain ID",
		Short: "Show a delegation's chain, who refused and why, and what would have to change",
		Long: `Show a delegation's chain as a tree, who refused and why, and what would have to change.

With the config of the sidecar that sent it, errors are given in full. With the governance
server's, the audit log gives the whole chain and its rules, while it runs and ever after.
If the delegation is a turn of a conversation, all its turns are shown as one thread.`,
		Example: "  imdp explain " + exampleID + " --config mesh/planner.yaml",
		Args:    oneID,
	}, func(ctx context.Context, c *clientCommand, args []string) error {
		id := protocol.ID(args[0])
		answer, err := findChains(ctx, c, id)
		if err != nil {
			return err
		}
		if len(answer.Turns) < 2 {
			answer.Turns = nil
		}
		for _, root := range slices.Concat(answer.Chains, answer.Turns) {
			root.Diagnose()
		}
		// The thread has only the newest turns, and may lack the one that was named.
		inThread := len(explain.Find(answer.Turns, id)) > 0
		c.show(answer, func() {
			for _, root := range answer.Chains {
				if !inThread || root.DelegationID != id {
					render.Chain(c.out, root)
				}
			}
			if answer.Turns != nil {
				render.Thread(c.out, answer.Turns, id)
			}
			if answer.Source == "sidecar" && answer.Chains[0].Status == protocol.StatusRunning {
				fmt.Fprintln(c.remarks,
					"Sub-delegations show here once it ends. With governance's config they show now.")
			}
		})
		return nil
	})
	c.ValidArgsFunction = firstArgument(c.completer(recentIDs("")))
	return c.Command
}

func findChains(ctx context.Context, c *clientCommand, id protocol.ID) (*explanation, error) {
	d, err := c.client.Get(ctx, id, 0)
	switch {
	case err == nil:
		turns, err := turnsAtSidecar(ctx, c, d)
		return &explanation{"sidecar", []*explain.Hop{explain.FromDelegation(d)}, turns}, err
	case !isNotFound(err):
		return nil, err
	case !c.atGovernance():
		return nil, errors.New("this sidecar did not send that delegation, or no longer keeps it; " +
			"give the config of its sender, or the governance server's. `imdp get` shows a task that it was sent")
	}
	entries, err := readChain(ctx, c, id)
	if err != nil {
		return nil, err
	}
	showsDelegation := func(e audit.Entry) bool { return e.DelegationID == id && e.Event != audit.EventVerify }
	if !slices.ContainsFunc(entries, showsDelegation) {
		return nil, errors.New("the audit log has no delegation with this id")
	}
	answer := &explanation{Source: "audit", Chains: explain.FromAudit(entries)}
	// If several originators have used the id, it names no one conversation.
	if found := explain.Find(answer.Chains, id); len(found) == 1 {
		answer.Turns, err = turnsAtGovernance(ctx, c, found[0])
	}
	return answer, err
}

// readChain returns the audit entries of the chain that id belongs to.
func readChain(ctx context.Context, c *clientCommand, id protocol.ID) ([]audit.Entry, error) {
	var entries []audit.Entry
	query := url.Values{"delegation_id": {string(id.Root())}, "limit": {strconv.Itoa(govapi.MaxPage)}}
	next := func(page *audit.Page[audit.Entry]) int64 { return page.Next }
	for page, err := range pagesOf(ctx, c.client, govapi.PathAudit, query, next) {
		if err != nil {
			return nil, err
		}
		entries = append(entries, page.Entries...)
	}
	return entries, nil
}
