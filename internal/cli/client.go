package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"imdp/internal/cli/render"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

// The exit codes of the client commands, other than 0. Code 2 is left out, because Go uses it for a crash.
const (
	exitMistake     exitError = 1
	exitPartial     exitError = 3
	exitFailed      exitError = 4
	exitRejected    exitError = 5
	exitTimeout     exitError = 6
	exitNotEnded    exitError = 7
	exitUnreachable exitError = 8
	exitQuestion    exitError = 9
	// exitInterrupted is what shells report for a program that Ctrl-C ended.
	exitInterrupted exitError = 130
)

// exitFor returns the exit code for a delegation or a task, or nil for SUCCESS.
func exitFor(status protocol.Status, cause *protocol.Error) error {
	switch render.Status(status, cause) {
	case protocol.StatusSuccess:
		return nil
	case protocol.StatusPartial:
		return exitPartial
	case protocol.StatusFailed:
		return exitFailed
	case protocol.StatusInputRequired:
		return exitQuestion
	case protocol.StatusRejected:
		return exitRejected
	case protocol.StatusTimeout:
		return exitTimeout
	}
	return exitNotEnded
}

// callTimeout bounds every call but the wait for a delegation's end.
const callTimeout = time.Minute

// clientCommand is what the commands that call a local listener share.
type clientCommand struct {
	*cobra.Command
	connection *connection
	asJSON     bool
	// parameters maps each query parameter to the flag that gives it.
	parameters map[string]string

	// These are set while the command runs. The answer goes to out (standard output), and messages about it go to
	// remarks (standard error).
	client       *localclient.Client
	out, remarks io.Writer
}

// newClientCommand gives cmd --config and --json. The context that run gets ends after callTimeout.
func newClientCommand(
	cmd *cobra.Command,
	run func(ctx context.Context, c *clientCommand, args []string) error,
) *clientCommand {
	c := &clientCommand{Command: cmd, connection: addConnection(cmd), parameters: map[string]string{}}
	cmd.Flags().BoolVar(&c.asJSON, "json", false, "print one line of JSON, for scripts")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := refuseEmptyFlags(cmd.Flags()); err != nil {
			return err
		}
		c.client, err = c.connection.client()
		if err != nil {
			return err
		}
		// The writer remembers its first error. So if the disk is full, Flush fails and the command does too.
		out := bufio.NewWriter(cmd.OutOrStdout())
		c.out = out
		c.remarks = afterFlush{out, cmd.ErrOrStderr()}
		ctx, cancel := context.WithTimeout(cmd.Context(), callTimeout)
		defer cancel()
		err = c.fail(run(ctx, c, args))
		if writeErr := out.Flush(); writeErr != nil {
			return writeErr
		}
		return err
	}
	return c
}

// afterFlush flushes standard output before it writes, so a remark appears below the answer that it is about.
type afterFlush struct {
	first *bufio.Writer
	w     io.Writer
}

func (a afterFlush) Write(p []byte) (int, error) {
	_ = a.first.Flush()
	return a.w.Write(p)
}

// refuseEmptyFlags catches an unset shell variable, which would silently drop a filter, a delegate or a key.
func refuseEmptyFlags(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		if flag.Value.String() == "" {
			err = fmt.Errorf("--%s is empty; give it a value, or leave it out", flag.Name)
		}
	})
	return err
}

// oneArgument is cobra.ExactArgs(1) with a message that says what is missing.
func oneArgument(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf("give %s, as in `%s`", what, strings.TrimSpace(strings.SplitN(cmd.Example, "\n", 2)[0]))
		}
		return nil
	}
}

// filter defines a flag that is passed on as a query parameter.
func (c *clientCommand) filter(flag, parameter, usage string, complete cobra.CompletionFunc) {
	c.Flags().String(flag, "", usage)
	c.parameters[parameter] = flag
	c.completeFlag(flag, complete)
}

func (c *clientCommand) query() url.Values {
	query := url.Values{}
	for parameter, flag := range c.parameters {
		if value := c.Flags().Lookup(flag).Value.String(); value != "" {
			query.Set(parameter, value)
		}
	}
	return query
}

// show prints answer as JSON or, without --json, calls forPeople.
func (c *clientCommand) show(answer any, forPeople func()) {
	if c.asJSON {
		render.JSON(c.out, answer)
	} else {
		forPeople()
	}
}

// suggest returns a command about one delegation, which the user can paste.
func (c *clientCommand) suggest(command string, id protocol.ID) string {
	line := strings.TrimSpace("imdp " + command + " " + string(id))
	if c.connection.path != "" {
		line += " --config " + shellWord(c.connection.path)
	}
	return plain.Line(line)
}

// shellWord quotes an argument of a command that the user will paste.
func shellWord(text string) string {
	if strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789._-/") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// fail prints err in terms of flags and files, and returns the exit code for it.
func (c *clientCommand) fail(err error) error {
	if _, printed := errors.AsType[exitError](err); printed || err == nil {
		return err
	}
	if c.Context().Err() != nil {
		fmt.Fprintln(c.remarks) // The terminal has echoed ^C.
		return exitInterrupted
	}
	message := err.Error()
	code := exitMistake
	if unreachable, ok := errors.AsType[*localclient.UnreachableError](err); ok {
		message = unreachable.Error()
		code = exitUnreachable
		if errors.Is(err, syscall.ECONNREFUSED) {
			message = "nothing is listening at " + c.client.URL + "; start it with `imdp up`, " +
				"`imdp serve` or `imdp governance`"
		}
	} else if refusal := protocol.AsError(err); refusal != nil {
		message = c.reword(refusal)
		if refusal.Retryable {
			code = exitUnreachable
		}
	}
	fmt.Fprintln(c.remarks, "imdp:", render.Lines(message, "      "))
	return code
}

// reword puts a server's refusal in terms of the command line.
func (c *clientCommand) reword(refusal *protocol.Error) string {
	switch {
	case refusal.Code == protocol.CodeAuthenticationFailed && c.client.Token == tokenFromVariable():
		return c.client.URL + " does not accept IMDP_TOKEN"
	case refusal.Code == protocol.CodeAuthenticationFailed:
		return fmt.Sprintf("%s does not accept the local.token of %s; another mesh may be using that port",
			c.client.URL, c.connection.configPath())
	case refusal.Code == protocol.CodeContextInvalid && c.Name() == "answer":
		return render.AnswerFaults(refusal)
	case refusal.Code == protocol.CodeNotFound && c.atGovernance():
		return c.client.URL + " is the governance server; give this command a sidecar's config"
	}
	message := refusal.Message
	for parameter, flag := range c.parameters {
		message = strings.ReplaceAll(message, "?"+parameter+" ", "--"+flag+" ")
	}
	return message
}

// atGovernance reports whether the client is connected to governance. It has to ask, because a URL and a token do not
// show the kind of server.
func (c *clientCommand) atGovernance() bool {
	ctx, cancel := context.WithTimeout(c.Context(), callTimeout)
	defer cancel()
	_, err := localclient.Get[struct{}](ctx, c.client, govapi.PathAudit+"?limit=1")
	return err == nil
}

func isNotFound(err error) bool {
	refusal := protocol.AsError(err)
	return refusal != nil && refusal.Code == protocol.CodeNotFound
}
