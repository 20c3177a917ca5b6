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

// This file is what `imdp delegate` and `imdp answer` share: they send one turn of a conversation, and wait for it.

const statusExits = `The exit status is 0 for SUCCESS, 3 PARTIAL, 4 FAILED, 5 REJECTED, 6 TIMEOUT, 7 if it has not
ended and 9 for a question; 8 if the sidecar cannot be reached, and 1 for any other error.`

// turnFlags are the flags that any turn can have.
type turnFlags struct {
	timeout, user, idempotencyKey string
	dryRun, noWait                bool
	userToken                     userTokenSource
}

func (f *turnFlags) addTo(c *clientCommand) {
	flags := c.Flags()
	flags.StringVar(&f.timeout, "timeout", "",
		"the `TIME` that the work may take, such as 90s or 5m (default: the capability's maximum)")
	flags.StringVar(&f.user, "user", "", "the `ID` of the person on whose behalf it is done")
	f.userToken.addFlag(flags)
	flags.StringVar(&f.idempotencyKey, "idempotency-key", "",
		"a repeat with this `KEY` gets the first delegation, and starts no other")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only say whether it would be allowed, and what would be withheld")
	flags.BoolVar(&f.noWait, "no-wait", false, "print the id as soon as the delegation is stored")
	for _, name := range []string{"timeout", "user", "idempotency-key"} {
		c.completeFlag(name, cobra.NoFileCompletions)
	}
}

// request checks the flags, and returns a request that has only what they give.
func (f *turnFlags) request() (request *agentapi.Request, err error) {
	request = &agentapi.Request{UserID: f.user}
	if f.timeout != "" {
		timeout, ok := parseSeconds(f.timeout, protocol.MaxTimeoutSeconds*time.Second)
		if !ok {
			return nil, errors.New("--timeout must be from 1s to 24h, written like 90, 90s or 5m")
		}
		request.TimeoutSeconds = new(async.Seconds(timeout))
	}
	switch {
	case !protocol.ValidLabel(f.user):
		return nil, errors.New("--user must be " + protocol.LabelRule)
	case !protocol.ValidLabel(f.idempotencyKey):
		return nil, errors.New("--idempotency-key must be " + protocol.LabelRule)
	}
	request.UserToken, err = f.userToken.read()
	return request, err
}

// send makes the delegation, and shows it as the flags ask.
func (f *turnFlags) send(c *clientCommand, request *agentapi.Request) error {
	if f.dryRun {
		return dryRun(c, request)
	}
	d, err := submit(c, request, f.idempotencyKey)
	if err != nil {
		return err
	}
	if f.noWait {
		return showStored(c, d)
	}
	if d, err = awaitEnd(c, d); err != nil {
		return err
	}
	if d.Question.Open() && f.mayAsk(c) {
		return f.converse(c, d)
	}
	err = showDelegation(c, d)
	sentNothing := request.Context == nil && request.Answer == nil
	if d.Status == protocol.StatusRejected && sentNothing && d.Error != nil &&
		d.Error.Code == protocol.CodeContextInvalid {
		fmt.Fprintln(c.remarks, "No context was sent. Give one with --context FILE, or --context - for standard input.")
	}
	return err
}

// submit stores a delegation. Its timeout starts here, because reading the input may have taken any time.
func submit(c *clientCommand, request *agentapi.Request, idempotencyKey string) (*agentapi.Delegation, error) {
	ctx, cancel := context.WithTimeout(c.Context(), callTimeout)
	defer cancel()
	var once sync.Once
	d, err := c.client.Submit(ctx, request, idempotencyKey, func(why error) {
		once.Do(func() { fmt.Fprintf(c.remarks, "Trying again for up to a minute: %s\n", plain.Line(why.Error())) })
	})
	if errors.Is(err, localclient.ErrUnsure) {
		defer fmt.Fprintf(c.remarks, "The delegation may have been made. Look before you repeat it:\n  %s\n",
			c.suggest("list", ""))
		return nil, c.fail(err)
	}
	return d, err
}

// showStored shows a delegation that is not waited for.
func showStored(c *clientCommand, d *agentapi.Delegation) error {
	c.show(d, func() { fmt.Fprintln(c.out, plain.Line(string(d.DelegationID))) })
	if !d.Status.Ended() || d.Status == protocol.StatusSuccess {
		return nil
	}
	if !c.asJSON {
		render.Delegation(c.remarks, d)
	}
	return exitFor(d.Status, d.Error)
}

// readInput reads in a goroutine, because Ctrl-C does not interrupt a read. After Ctrl-C the program exits, which
// ends that goroutine too.
func readInput(c *clientCommand, kind contextfile.Kind, path string) (protocol.Raw, error) {
	if path == "-" && render.IsTerminal(c.InOrStdin()) {
		fmt.Fprintf(c.remarks, "Type the %s as JSON or YAML, then Ctrl-D.\n", kind.Name)
	}
	var raw protocol.Raw
	done := make(chan error, 1)
	go func() {
		var err error
		raw, err = kind.Read(path, c.InOrStdin())
		done <- err
	}()
	select {
	case err := <-done:
		return raw, err
	case <-c.Context().Done():
		return nil, c.Context().Err()
	}
}

func dryRun(c *clientCommand, request *agentapi.Request) error {
	ctx, cancel := context.WithTimeout(c.Context(), callTimeout)
	defer cancel()
	answer, err := c.client.DryRun(ctx, request)
	if err != nil {
		return err
	}
	c.show(answer, func() { render.DryRun(c.out, answer) })
	if answer.Approval != nil {
		return exitNotEnded
	}
	if !answer.Allowed {
		return exitRejected
	}
	return nil
}

// awaitEnd waits for d to end. If the wait is interrupted, it prints the id so that the user can come back.
func awaitEnd(c *clientCommand, d *agentapi.Delegation) (*agentapi.Delegation, error) {
	live := render.NewLive(c.ErrOrStderr(), d.Summary)
	ended, err := c.client.Await(c.Context(), d, func(event localclient.Event) {
		live.See(event)
		if event.Status != nil && !event.Status.Status.Ended() {
			d.Summary = *event.Status
		}
	})
	live.Close()
	if err == nil {
		return ended, nil
	}
	if c.asJSON {
		render.JSON(c.out, d)
	}
	err = c.fail(err)
	fmt.Fprintf(c.remarks,
		"Stopped waiting. The delegation goes on until it ends, "+
			"by %s at the latest.\n  to wait for it:  %s\n  to cancel it:    %s\n",
		d.Deadline.Local().Format(time.DateTime), c.suggest("get --wait", d.DelegationID),
		c.suggest("cancel", d.DelegationID))
	return nil, err
}

func showDelegation(c *clientCommand, d *agentapi.Delegation) error {
	c.show(d, func() {
		render.Delegation(c.remarks, d)
		if d.Result != nil {
			render.Value(c.out, d.Result.Data)
		} else if render.Status(d.Status, d.Error) == protocol.StatusInputRequired && !d.Asks() {
			// A sidecar of the first release sends a question as nothing but an error.
			fmt.Fprintln(c.remarks, "This peer takes no answer. Delegate again, with what it asks for.")
		} else if d.Error != nil && d.Error.Code != protocol.CodeCancelled && !d.Asks() {
			fmt.Fprintf(c.remarks, "For what would have to change: %s\n", c.suggest("explain", d.DelegationID))
		}
	})
	if d.Question.Open() && !c.asJSON {
		suggestAnswer(c, d)
	}
	return exitFor(d.Status, d.Error)
}

// parseSeconds reads a duration from one second up to most. A bare number is seconds.
func parseSeconds(text string, most time.Duration) (time.Duration, bool) {
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	duration, err := time.ParseDuration(text)
	return duration, err == nil && duration >= time.Second && duration <= most
}
