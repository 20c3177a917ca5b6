package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"imdp/internal/cli/contextfile"
	"imdp/internal/cli/prompt"
	"imdp/internal/cli/render"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

type answerFlags struct {
	turnFlags
	file, text string
}

func newAnswerCommand() *cobra.Command {
	var f answerFlags
	c := newClientCommand(&cobra.Command{
		Use:   "answer ID",
		Short: "Answer the question that a delegation ended with, and wait for the result",
		Long: `Answer the question that a delegation ended with, and wait for the result as "imdp delegate" does.
With neither --answer nor --text, it asks at a terminal, and otherwise reads standard input.

` + statusExits,
		Example: "  imdp answer " + exampleID + " --text savings\n" +
			`  echo '{"account": 12}' | imdp answer ` + exampleID,
		Args: oneID,
	}, f.run)
	c.Flags().StringVar(&f.file, "answer", "", "a JSON or YAML `FILE` with the answer, or - for standard input")
	c.Flags().StringVar(&f.text, "text", "", "the answer, as plain `TEXT`")
	c.MarkFlagsMutuallyExclusive("answer", "text")
	f.addTo(c)
	c.completeFlag("text", cobra.NoFileCompletions)
	c.ValidArgsFunction = firstArgument(c.completer(recentIDs(protocol.StatusFailed)))
	return c.Command
}

func (f *answerFlags) run(ctx context.Context, c *clientCommand, args []string) error {
	request, err := f.request()
	if err != nil {
		return err
	}
	request.Continues = protocol.ID(args[0])
	switch {
	case f.text != "":
		request.Answer = protocol.Marshal(f.text)
	case f.file == "" && f.mayAsk(c):
		asking, err := c.client.Get(ctx, request.Continues, 0)
		if err != nil {
			return err
		}
		if err := whyNoAnswer(asking); err != nil {
			return err
		}
		return f.converse(c, asking)
	default:
		if request.Answer, err = readInput(c, contextfile.Answer, cmp.Or(f.file, "-")); err != nil {
			return err
		}
	}
	return f.send(c, request)
}

// whyNoAnswer saves a person from typing an answer that the sidecar is sure to refuse.
func whyNoAnswer(d *agentapi.Delegation) error {
	switch {
	case !d.Asks():
		return fmt.Errorf("%s is %s, and has asked no question", d.DelegationID, d.Status)
	case d.Question.Status == agentapi.QuestionAnswered:
		return protocol.ErrQuestionAnswered(d.Question.AnsweredBy)
	case !d.Question.Open():
		return protocol.ErrQuestionExpired()
	}
	return nil
}

// mayAsk reports whether a person is there to answer questions.
func (f *turnFlags) mayAsk(c *clientCommand) bool {
	return !c.asJSON && !f.noWait && !f.dryRun &&
		render.IsTerminal(c.InOrStdin()) && render.IsTerminal(c.ErrOrStderr())
}

// converse puts an open question to the person at the terminal, and then each question that follows. It shows the
// first delegation that has no open question.
func (f *turnFlags) converse(c *clientCommand, d *agentapi.Delegation) (err error) {
	terminal := prompt.NewTerminal(c.InOrStdin(), c.remarks)
	for d.Question.Open() {
		render.Delegation(c.remarks, d)
		if d, err = f.askUntilAccepted(c, terminal, d); err != nil {
			return err
		}
	}
	return showDelegation(c, d)
}

// askUntilAccepted asks one question until an answer is accepted. It returns the delegation that carried that answer.
func (f *turnFlags) askUntilAccepted(
	c *clientCommand, terminal *prompt.Terminal, asking *agentapi.Delegation,
) (*agentapi.Delegation, error) {
	sheet := prompt.NewSheet(asking.Question.Schema)
	for {
		answer, err := terminal.Fill(c.Context(), sheet)
		if errors.Is(err, prompt.ErrNoAnswer) {
			fmt.Fprintln(c.remarks)
			err = exitQuestion
		}
		if err != nil {
			err = c.fail(err)
			suggestAnswer(c, asking)
			return nil, err
		}
		// The request is made anew, because the user's token may have been refreshed while they were thinking.
		request, err := f.request()
		if err != nil {
			return nil, err
		}
		request.Continues = asking.DelegationID
		request.Answer = answer
		d, err := submit(c, request, "")
		if refusal := protocol.AsError(err); refusal != nil && refusal.Code == protocol.CodeContextInvalid {
			render.RefusedAnswer(c.remarks, refusal)
			sheet.Reopen(refusal.Details)
			continue
		}
		if err == nil {
			d, err = awaitEnd(c, d)
		}
		if err != nil || d.Status != protocol.StatusRejected || !isOpen(c, asking.DelegationID) {
			return d, err
		}
		render.Delegation(c.remarks, d)
		fmt.Fprintln(c.remarks, "The question is still open.")
		sheet.Reopen(nil)
	}
}

// isOpen reports whether a delegation's question is known to be open.
func isOpen(c *clientCommand, id protocol.ID) bool {
	ctx, cancel := context.WithTimeout(c.Context(), callTimeout)
	defer cancel()
	d, err := c.client.Get(ctx, id, 0)
	return err == nil && d.Question.Open()
}

func suggestAnswer(c *clientCommand, d *agentapi.Delegation) {
	command := c.suggest("answer", d.DelegationID)
	// Only the same user may answer.
	for _, name := range []string{"user", "user-token-file"} {
		if c.Flags().Changed(name) {
			command += " --" + name + " " + plain.Line(shellWord(c.Flags().Lookup(name).Value.String()))
		}
	}
	fmt.Fprintf(c.remarks, "The agent needs an answer before it can go on.\n  to answer:   %s\n  to give up:  %s\n",
		command, c.suggest("cancel", d.DelegationID))
}
