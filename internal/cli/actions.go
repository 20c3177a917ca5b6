package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/protocol"
)

// This file has what an operator does to one delegation at governance, and what those commands share with suspend.go.

const (
	reasonUsage     = "why, as one line of `TEXT` for the audit log"
	originatorUsage = "the `APP` that began the chain, if several have used this id"
)

// actionFlags maps the fields that a refusal from governance may name to the flags that give them.
var actionFlags = map[string]string{
	"app": "app", "capability_id": "capability", "user_id": "user",
	"reason": "reason", "originator": "originator", "tokens": "tokens",
}

// singleValue is a flag that may not be repeated. Otherwise `--app a --app b` would silently suspend only b.
type singleValue struct{ value *string }

func (v singleValue) String() string { return *v.value }

func (singleValue) Type() string { return "string" }

func (v singleValue) Set(value string) error {
	if *v.value != "" {
		return errors.New("it can be given only once")
	}
	*v.value = value
	return nil
}

// singleFlag defines a flag that may not be repeated.
func (c *clientCommand) singleFlag(value *string, name, usage string) {
	c.Flags().Var(singleValue{value}, name, usage)
	c.completeFlag(name, cobra.NoFileCompletions)
}

// actionFault puts the error of a call to governance in terms of the command line.
func (c *clientCommand) actionFault(err error) error {
	refusal := protocol.AsError(err)
	switch {
	case isNotFound(err) && !c.atGovernance():
		return notGovernance(c.client)
	case isNotFound(err):
		return errors.New(refusal.Message)
	case refusal != nil && refusal.Code == protocol.CodeInvalidMessage:
		if field, problem, _ := strings.Cut(refusal.Message, " "); actionFlags[field] != "" {
			return fmt.Errorf("--%s %s", actionFlags[field], problem)
		}
	}
	return err
}

func notGovernance(client *localclient.Client) error {
	return fmt.Errorf("%s is not a governance server; give that server's config, not a sidecar's", client.URL)
}

func actionPath(id protocol.ID, action string) string {
	return govapi.PathDelegations + "/" + url.PathEscape(string(id)) + "/" + action
}

func openDelegations(n int64) string { return english.Plural(int(n), "open delegation", "") }

func cancelAtGovernance(ctx context.Context, c *clientCommand, id protocol.ID, request decision.CancelRequest) error {
	answer, err := localclient.Post[decision.Cancelled](ctx, c.client, actionPath(id, "cancel"), request)
	if err != nil {
		return c.actionFault(err)
	}
	c.show(answer, func() {
		if answer.Stopped > 0 {
			fmt.Fprintf(c.out, "Cancelled %s, and stopped %s.\n", id, openDelegations(answer.Stopped))
		} else {
			printCancelled(c, id, answer.Status, &protocol.Error{Code: answer.ErrorCode})
		}
	})
	return nil
}

func newCorrectCommand() *cobra.Command {
	var request decision.ChargeRequest
	var tokens string
	c := newClientCommand(&cobra.Command{
		Use:   "correct ID",
		Short: "Replace the charge of a delegation that has ended",
		Long: `Replace the charge of one delegation that has ended, in its budgets and in usage.
It takes the governance server's config. No later report by an agent changes the new charge.`,
		Example: "  imdp usage correct " + exampleID + ` --tokens 1200 --reason "counted bytes"`,
		Args:    oneID,
	}, func(ctx context.Context, c *clientCommand, args []string) error {
		count, err := strconv.ParseInt(tokens, 10, 64)
		if err != nil {
			return errors.New("give --tokens, as a whole number in digits alone")
		}
		request.Tokens = &count
		id := protocol.ID(args[0])
		answer, err := localclient.Post[decision.Charged](ctx, c.client, actionPath(id, "charge"), request)
		if err != nil {
			return c.actionFault(err)
		}
		c.show(answer, func() {
			fmt.Fprintf(c.out, "%s now costs %s tokens, in place of %s.\n",
				id, humanize.Comma(answer.Tokens), humanize.Comma(answer.PreviousTokens))
		})
		return nil
	})
	c.singleFlag(&tokens, "tokens", "the `NUMBER` of tokens that it should cost (required)")
	c.singleFlag(&request.Reason, "reason", reasonUsage)
	c.singleFlag(&request.Originator, "originator", originatorUsage)
	return c.Command
}
