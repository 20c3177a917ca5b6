package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"imdp/internal/cli/contextfile"
	"imdp/internal/cli/render"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/async"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

type delegateFlags struct {
	context, to, timeout, user, idempotencyKey string
	dryRun, noWait                             bool
	userToken                                  userTokenSource
}

func newDelegateCommand() *cobra.Command {
	var f delegateFlags
	c := newClientCommand(&cobra.Command{
		Use:   "delegate CAPABILITY",
		Short: "Hand work to a peer, and wait for the result",
		Long: `Hand work to a peer, and wait for the result. The result's data goes to standard
output as JSON, and all else to standard error. Ctrl-C stops the wait, not the work.

` + statusExits,
		Example: `  imdp delegate summarise --config mesh/planner.yaml --context document.json
  echo '{"message": {"text": "hello"}}' | imdp delegate echo --context - --to researcher`,
		Args: oneArgument("one capability"),
	}, f.run)
	flags := c.Flags()
	flags.StringVar(&f.context, "context", "", "a JSON or YAML `FILE` keyed by context type, or - for standard input")
	flags.StringVar(&f.to, "to", "", "the `APP` to ask (default: the sidecar chooses)")
	flags.StringVar(&f.timeout, "timeout", "",
		"the `TIME` that the work may take, such as 90s or 5m (default: the capability's maximum)")
	flags.StringVar(&f.user, "user", "", "the `ID` of the person on whose behalf it is done")
	f.userToken.addFlag(flags)
	flags.StringVar(&f.idempotencyKey, "idempotency-key", "",
		"a repeat with this `KEY` gets the first delegation, and starts no other")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only say whether it would be allowed, and what would be withheld")
	flags.BoolVar(&f.noWait, "no-wait", false, "print the id as soon as the delegation is stored")
	c.ValidArgsFunction = firstArgument(c.completer(capabilityNames))
	c.completeFlag("to", c.completer(delegateNames))
	for _, name := range []string{"timeout", "user", "idempotency-key"} {
		c.completeFlag(name, cobra.NoFileCompletions)
	}
	return c.Command
}

const statusExits = `The exit status is 0 for SUCCESS, 3 PARTIAL, 4 FAILED, 5 REJECTED, 6 TIMEOUT and 7 if it has
not ended; 8 if the sidecar cannot be reached, and 1 for any other error.`

func (f *delegateFlags) run(_ context.Context, c *clientCommand, args []string) error {
	request, err := f.request(args[0])
	if err == nil {
		request.UserToken, err = f.userToken.read()
	}
	if err == nil && f.context != "" {
		request.Context, err = readContext(c, f.context)
	}
	if err != nil {
		return err
	}
	// The timeout starts here, because reading the context from a pipe may have taken any time.
	ctx, cancel := context.WithTimeout(c.Context(), callTimeout)
	defer cancel()
	if f.dryRun {
		return dryRun(ctx, c, request)
	}
	var once sync.Once
	d, err := c.client.Submit(ctx, request, f.idempotencyKey, func(why error) {
		once.Do(func() { fmt.Fprintf(c.remarks, "Trying again for up to a minute: %s\n", plain.Line(why.Error())) })
	})
	if errors.Is(err, localclient.ErrUnsure) {
		defer fmt.Fprintf(c.remarks, "The delegation may have been made. Look before you repeat it:\n  %s\n",
			c.suggest("list", ""))
		return c.fail(err)
	}
	switch {
	case err != nil:
		return err
	case !f.noWait:
		err = awaitDelegation(c, d)
		if errors.Is(err, exitRejected) && f.context == "" && d.Error != nil &&
			d.Error.Code == protocol.CodeContextInvalid {
			fmt.Fprintln(c.remarks,
				"No context was sent. Give one with --context FILE, or --context - for standard input.")
		}
		return err
	}
	c.show(d, func() { fmt.Fprintln(c.out, plain.Line(string(d.DelegationID))) })
	if !d.Status.Ended() || d.Status == protocol.StatusSuccess {
		return nil
	}
	if !c.asJSON {
		render.Delegation(c.remarks, d)
	}
	return exitFor(d.Status)
}

func (f *delegateFlags) request(capability string) (*agentapi.Request, error) {
	request := &agentapi.Request{CapabilityID: capability, Delegate: f.to, UserID: f.user}
	if f.timeout != "" {
		timeout, ok := parseSeconds(f.timeout, protocol.MaxTimeoutSeconds*time.Second)
		if !ok {
			return nil, errors.New("--timeout must be from 1s to 24h, written like 90, 90s or 5m")
		}
		request.TimeoutSeconds = new(async.Seconds(timeout))
	}
	switch {
	case !protocol.ValidName(capability):
		return nil, errors.New("the capability must be " + protocol.NameRule)
	case f.to != "" && !protocol.ValidName(f.to):
		return nil, errors.New("--to must be " + protocol.NameRule)
	case !protocol.ValidLabel(f.user):
		return nil, errors.New("--user must be " + protocol.LabelRule)
	case !protocol.ValidLabel(f.idempotencyKey):
		return nil, errors.New("--idempotency-key must be " + protocol.LabelRule)
	}
	return request, nil
}

// readContext reads in a goroutine, because Ctrl-C does not interrupt a read. After Ctrl-C the program exits, which
// ends that goroutine too.
func readContext(c *clientCommand, path string) (protocol.Raw, error) {
	if path == "-" && render.IsTerminal(c.InOrStdin()) {
		fmt.Fprintln(c.remarks, "Type the context as JSON or YAML, then Ctrl-D.")
	}
	var raw protocol.Raw
	done := make(chan error, 1)
	go func() {
		var err error
		raw, err = contextfile.Read(path, c.InOrStdin())
		done <- err
	}()
	select {
	case err := <-done:
		return raw, err
	case <-c.Context().Done():
		return nil, c.Context().Err()
	}
}

func dryRun(ctx context.Context, c *clientCommand, request *agentapi.Request) error {
	answer, err := c.client.DryRun(ctx, request)
	if err != nil {
		return err
	}
	c.show(answer, func() { render.DryRun(c.out, answer) })
	if answer.Approval != nil {
		return exitFor(protocol.StatusPending)
	}
	if !answer.Allowed {
		return exitRejected
	}
	return nil
}

// awaitDelegation waits for d to end, and shows it. If the wait is interrupted, it prints the id so that the user can
// come back.
func awaitDelegation(c *clientCommand, d *agentapi.Delegation) error {
	live := render.NewLive(c.ErrOrStderr(), d.Summary)
	ended, err := c.client.Await(c.Context(), d, func(event localclient.Event) {
		live.See(event)
		if event.Status != nil && !event.Status.Status.Ended() {
			d.Summary = *event.Status
		}
	})
	live.Close()
	if err == nil {
		return showDelegation(c, ended)
	}
	c.show(d, func() {})
	err = c.fail(err)
	fmt.Fprintf(c.remarks,
		"Stopped waiting. The delegation goes on until it ends, "+
			"by %s at the latest.\n  to wait for it:  %s\n  to cancel it:    %s\n",
		d.Deadline.Local().Format(time.DateTime), c.suggest("get --wait", d.DelegationID),
		c.suggest("cancel", d.DelegationID))
	return err
}

func showDelegation(c *clientCommand, d *agentapi.Delegation) error {
	c.show(d, func() {
		render.Delegation(c.remarks, d)
		if d.Result != nil {
			render.Value(c.out, d.Result.Data)
		} else if d.Error != nil && d.Error.Code != protocol.CodeCancelled {
			fmt.Fprintf(c.remarks, "For what would have to change: %s\n", c.suggest("explain", d.DelegationID))
		}
	})
	return exitFor(d.Status)
}

// parseSeconds reads a duration from one second up to most. A bare number is seconds.
func parseSeconds(text string, most time.Duration) (time.Duration, bool) {
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	duration, err := time.ParseDuration(text)
	return duration, err == nil && duration >= time.Second && duration <= most
}
