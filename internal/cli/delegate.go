package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"imdp/internal/cli/contextfile"
	"imdp/internal/protocol"
)

type delegateFlags struct {
	turnFlags
	context, to, continues string
}

func newDelegateCommand() *cobra.Command {
	var f delegateFlags
	c := newClientCommand(&cobra.Command{
		Use:   "delegate CAPABILITY",
		Short: "Hand work to a peer, and wait for the result",
		Long: `Hand work to a peer, and wait for the result. The result's data goes to standard
output as JSON, and all else to standard error. Ctrl-C stops the wait, not the work.
At a terminal, it shows the agent's output as it is written, and asks you the agent's questions.

` + statusExits,
		Example: `  imdp delegate summarise --config mesh/planner.yaml --context document.json
  echo '{"message": {"text": "hello"}}' | imdp delegate echo --context - --to researcher`,
		Args: oneArgument("one capability"),
	}, f.run)
	flags := c.Flags()
	flags.StringVar(&f.context, "context", "", "a JSON or YAML `FILE` keyed by context type, or - for standard input")
	flags.StringVar(&f.to, "to", "", "the `APP` to ask (default: the sidecar chooses)")
	flags.StringVar(&f.continues, "continues", "", "make it a follow-up of the delegation with this `ID`")
	f.addTo(c)
	c.ValidArgsFunction = firstArgument(c.completer(capabilityNames))
	c.completeFlag("to", c.completer(delegateNames))
	c.completeFlag("continues", c.completer(recentIDs("")))
	return c.Command
}

func (f *delegateFlags) run(_ context.Context, c *clientCommand, args []string) error {
	switch {
	case !protocol.ValidName(args[0]):
		return errors.New("the capability must be " + protocol.NameRule)
	case f.to != "" && !protocol.ValidName(f.to):
		return errors.New("--to must be " + protocol.NameRule)
	case f.continues != "" && protocol.ID(f.continues).Validate() != nil:
		return errors.New("--continues must be a delegation id; `imdp list` shows them")
	}
	request, err := f.request()
	if err == nil && f.context != "" {
		request.Context, err = readInput(c, contextfile.Context, f.context)
	}
	if err != nil {
		return err
	}
	request.CapabilityID = args[0]
	request.Delegate = f.to
	request.Continues = protocol.ID(f.continues)
	return f.send(c, request)
}
