package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"imdp/internal/cli/render"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/plain"
	"imdp/internal/platform/yamlfile"
)

const (
	pathCapabilities = "/v1/capabilities"
	pathPeers        = "/v1/peers"

	allHint = "What no rule could allow is left out; add --all to see it."
)

func newCapabilitiesCommand() *cobra.Command {
	var withLeftOut bool
	c := newClientCommand(&cobra.Command{
		Use:     "capabilities [CAPABILITY]",
		Short:   "List the offers that a rule could allow, or show one capability with its schemas",
		Example: "  imdp capabilities\n  imdp capabilities echo\n  imdp capabilities --all",
		Args:    cobra.MaximumNArgs(1),
	}, func(ctx context.Context, c *clientCommand, args []string) error {
		path, hint := pathCapabilities, "\n"+allHint
		if withLeftOut {
			path, hint = path+"?all=true", ""
		}
		all, err := localclient.Get[agentapi.Capabilities](ctx, c.client, path)
		if err != nil {
			return err
		}
		if !c.asJSON {
			defer reportUnavailable(c, all.Unavailable)
		}
		if len(args) == 0 {
			c.show(all, func() { showPage(c, all.Capabilities, "", "capabilities", render.Offers) })
			if len(all.Capabilities) == 0 && !c.asJSON && !withLeftOut {
				fmt.Fprintln(c.remarks, allHint)
			}
			return nil
		}
		var names []string
		for _, offer := range all.Capabilities {
			names = append(names, offer.ID)
		}
		all.Capabilities = slices.DeleteFunc(all.Capabilities, func(o agentapi.Offer) bool { return o.ID != args[0] })
		if len(all.Capabilities) == 0 {
			return fmt.Errorf("no peer is known to offer %s%s%s", args[0], yamlfile.Suggest(args[0], names), hint)
		}
		c.show(all, func() {
			for _, offer := range all.Capabilities {
				render.Offer(c.out, offer)
			}
		})
		return nil
	})
	c.Flags().BoolVar(&withLeftOut, "all", false, "also list what no rule could allow, and say why")
	c.ValidArgsFunction = firstArgument(c.completer(capabilityNames))
	return c.Command
}

func reportUnavailable(c *clientCommand, problems []agentapi.PeerProblem) {
	for _, problem := range problems {
		fmt.Fprintln(c.remarks, plain.Line("What "+problem.AppID+" offers is not known: "+problem.Message))
	}
}

func newPeersCommand() *cobra.Command {
	return newClientCommand(&cobra.Command{
		Use:   "peers",
		Short: "Show how governance and each peer last answered, and which keys are in use",
		Long: `Show how governance and each peer last answered, and how long ago each key was used.
OURS and THEIRS begin the two public keys that a key is derived from, or say that it is shared.
It calls none of them; ` + "`imdp check --live`" + ` does.`,
		Args: cobra.NoArgs,
	}, func(ctx context.Context, c *clientCommand, _ []string) error {
		peers, err := localclient.Get[agentapi.Peers](ctx, c.client, pathPeers)
		if err == nil {
			c.show(peers, func() { render.Peers(c.out, peers) })
		}
		return err
	}).Command
}
