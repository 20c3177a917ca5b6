package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"imdp/internal/cli/add"
	"imdp/internal/cli/render"
	"imdp/internal/platform/plain"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

type addFlags struct {
	config, a2a, token        string
	only, skip, headers, envs []string
	// mcp is whether --mcp was given, and mcpURL is its value if it was written as --mcp=URL.
	mcp    bool
	mcpURL string
}

func newAddCommand() *cobra.Command {
	var f addFlags
	cmd := &cobra.Command{
		Use:   "add --config FILE (--mcp URL | --mcp -- COMMAND... | --a2a URL)",
		Short: "Add the tools of an MCP server, or the skills of an A2A agent, to a manifest",
		Long: `Ask an MCP server or an A2A agent what it offers, and append a capability for each tool
or skill to the sidecar's manifest, with its description and schemas.

It prints the policy rule that would allow them, and does not change the policy.
The manifest keeps its comments. After an error, nothing is changed.`,
		Example: `  imdp add --config mesh/researcher.yaml --mcp http://127.0.0.1:9000/mcp --only search
  imdp add --config mesh/researcher.yaml --mcp -- python3 server.py
  imdp add --config mesh/researcher.yaml --a2a http://127.0.0.1:9000`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.config, "config", "c", os.Getenv("IMDP_CONFIG"), "the sidecar's config `FILE` (or IMDP_CONFIG)")
	// --mcp does not take the next word as its value, because that word may be the -- before a command.
	flags.BoolFunc("mcp", "ask an MCP server: give its URL, or -- and the command that starts it", f.setMCP)
	flags.StringVar(&f.a2a, "a2a", "", "ask the A2A agent at this `URL`")
	flags.StringArrayVar(&f.only, "only", nil, "take only the tool or skill with this `NAME`; may be repeated")
	flags.StringArrayVar(&f.skip, "skip", nil, "leave out the tool or skill with this `NAME`; may be repeated")
	flags.StringVar(&f.token, "token", "", "the bearer token for the URL, as `file:PATH` or env:NAME")
	flags.StringArrayVar(&f.headers, "header", nil, "a header for the URL, as `NAME=VALUE`; may be repeated")
	flags.StringArrayVar(&f.envs, "env", nil, "a variable for the command, as `NAME=VALUE`; may be repeated")
	return cmd
}

func (f *addFlags) setMCP(value string) error {
	f.mcp = true
	if value != "true" {
		f.mcpURL = value
	}
	return nil
}

func (f *addFlags) run(cmd *cobra.Command, args []string) error {
	if f.config == "" {
		return errors.New("name the sidecar's config file with --config or IMDP_CONFIG; `imdp init` writes one")
	}
	agent, err := f.agent(args, cmd.ArgsLenAtDash())
	if err != nil {
		return err
	}
	result, err := add.Capabilities(cmd.Context(), add.Request{
		Config: f.config, Agent: agent, Only: f.only, Skip: f.skip, Version: version(),
	})
	if err != nil {
		// The agent wrote part of the message.
		return errors.New(render.Lines(err.Error(), "      "))
	}
	printAdded(cmd.OutOrStdout(), result)
	return nil
}

// agent reads which agent the command line names. dashAt is the number of arguments before "--", or -1.
func (f *addFlags) agent(args []string, dashAt int) (add.Agent, error) {
	agent := add.Agent{Token: f.token}
	if f.mcpURL != "" {
		args = append(args, f.mcpURL)
		dashAt = -1
	}
	switch {
	case !f.mcp && f.a2a != "" && len(args) == 0:
		agent.A2AURL = f.a2a
	case f.mcp && f.a2a == "" && dashAt == 0 && len(args) > 0:
		agent.MCPCommand = args
	case f.mcp && f.a2a == "" && dashAt < 0 && len(args) == 1 && strings.Contains(args[0], ":"):
		agent.MCPURL = args[0]
	default:
		return agent, errors.New("name one agent, with --mcp URL, --mcp -- COMMAND..., or --a2a URL")
	}
	var headersErr, envErr error
	agent.Headers, headersErr = namedValues("--header", f.headers)
	agent.Env, envErr = namedValues("--env", f.envs)
	return agent, errors.Join(headersErr, envErr)
}

// namedValues reads the values of a flag that is given as NAME=VALUE. A header may also be written as NAME: VALUE.
func namedValues(flag string, pairs []string) (map[string]string, error) {
	values := map[string]string{}
	for _, pair := range pairs {
		at := strings.IndexAny(pair, "=:")
		if at < 1 {
			return nil, fmt.Errorf("%s must be NAME=VALUE, where the value is text, file:PATH or env:NAME", flag)
		}
		if _, repeated := values[pair[:at]]; repeated {
			return nil, fmt.Errorf("%s gives %s twice; keep one", flag, plain.Line(pair[:at]))
		}
		values[pair[:at]] = strings.TrimSpace(pair[at+1:])
	}
	return values, nil
}

func printAdded(w io.Writer, result *add.Result) {
	var ids, contextTypes []string
	for _, offer := range result.Offers {
		line := "added " + offer.Capability.ID
		if !offer.Added {
			line = "already there: " + offer.Capability.ID
		}
		if offer.Capability.ID != offer.Name {
			line += fmt.Sprintf(" (for %q)", offer.Name)
		}
		fmt.Fprintln(w, plain.Line(line))
		ids = append(ids, yamlfile.Quote(offer.Capability.ID))
		for _, input := range offer.Capability.Inputs {
			if name := yamlfile.Quote(input.ContextType); !slices.Contains(contextTypes, name) {
				contextTypes = append(contextTypes, name)
			}
		}
	}
	fmt.Fprintln(w, "\nThe policy is unchanged. To let an app use these, add to its may_delegate:")
	for someIDs := range slices.Chunk(ids, protocol.MaxListLength) {
		fmt.Fprintf(w, "      - {to: %s, capabilities: [%s], context_types: [%s]}\n",
			yamlfile.Quote(result.AppID), strings.Join(someIDs, ", "), strings.Join(contextTypes, ", "))
	}
}
