package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

// completionTimeout keeps a sidecar that hangs from freezing the user's shell.
const completionTimeout = 2 * time.Second

// candidate is a word that a shell may insert, and the description that it shows beside the word.
type candidate struct{ word, about string }

// lister lists candidates. The arguments are those typed so far.
type lister func(ctx context.Context, client *localclient.Client, args []string) []candidate

// completer completes from the sidecar, and offers nothing if it cannot be asked.
func (c *clientCommand) completer(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		const directive = cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
		client, err := c.connection.client()
		if err != nil {
			return nil, directive
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		var words []cobra.Completion
		seen := map[string]bool{}
		for _, candidate := range list(ctx, client, args) {
			// A shell may expand special characters in what it is offered. So only valid ids are offered, which
			// includes all valid names.
			if strings.HasPrefix(candidate.word, prefix) && !seen[candidate.word] &&
				protocol.ID(candidate.word).Validate() == nil {
				seen[candidate.word] = true
				words = append(words, cobra.CompletionWithDesc(candidate.word, withoutShellSyntax(candidate.about)))
			}
		}
		return words, directive
	}
}

// withoutShellSyntax removes the characters that a shell would act on from a peer's description, because some
// completion scripts evaluate it.
func withoutShellSyntax(about string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("$`\\\"'(){}[]<>|&;!*?", r) {
			return -1
		}
		return r
	}, plain.Line(protocol.Clip(strings.Join(strings.Fields(about), " "), 80)))
}

func (c *clientCommand) completeFlag(name string, complete cobra.CompletionFunc) {
	_ = c.RegisterFlagCompletionFunc(name, complete) // It fails only on a missing flag.
}

func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, prefix)
	}
}

func oneOf(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

func capabilityNames(ctx context.Context, client *localclient.Client, _ []string) (found []candidate) {
	for _, offer := range readOrEmpty[agentapi.Capabilities](ctx, client, pathCapabilities).Capabilities {
		found = append(found, candidate{offer.ID, offer.Description})
	}
	return found
}

// delegateNames lists the peers that offer the capability, if one has been typed.
func delegateNames(ctx context.Context, client *localclient.Client, args []string) (found []candidate) {
	for _, offer := range readOrEmpty[agentapi.Capabilities](ctx, client, pathCapabilities).Capabilities {
		if len(args) == 0 || offer.ID == args[0] {
			found = append(found, candidate{word: offer.AppID})
		}
	}
	return found
}

func peerNames(ctx context.Context, client *localclient.Client, _ []string) (found []candidate) {
	for _, peer := range readOrEmpty[agentapi.Peers](ctx, client, pathPeers).Peers {
		found = append(found, candidate{word: peer.AppID})
	}
	return found
}

// recentIDs lists the newest delegations with each of the statuses. The empty status stands for any.
func recentIDs(statuses ...protocol.Status) lister {
	return func(ctx context.Context, client *localclient.Client, _ []string) (found []candidate) {
		for _, status := range statuses {
			path := "/v1/delegations?limit=20&status=" + string(status)
			for _, d := range readOrEmpty[agentapi.DelegationPage](ctx, client, path).Delegations {
				found = append(found, candidate{string(d.DelegationID), string(d.Status) + " " + d.CapabilityID})
			}
		}
		return found
	}
}

// readOrEmpty ignores errors, because a completion has no place to show them.
func readOrEmpty[T any](ctx context.Context, client *localclient.Client, path string) *T {
	if answer, err := localclient.Get[T](ctx, client, path); err == nil {
		return answer
	}
	return new(T)
}
