package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"imdp/internal/protocol"
)

// newEchoAgentCommand is the agent behind the starter capability that init writes.
func newEchoAgentCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "echo-agent",
		Short:  "Answer the task on standard input with its message",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			input, err := io.ReadAll(cmd.InOrStdin())
			if err != nil {
				return err
			}
			var task struct {
				Context struct {
					Message protocol.Raw `json:"message"`
				} `json:"context"`
			}
			if err := protocol.Unmarshal(input, &task); err != nil {
				return fmt.Errorf("standard input is not a task: %w", err)
			}
			var answer struct {
				Data struct {
					Echo protocol.Raw `json:"echo"`
				} `json:"data"`
				Tokens protocol.Tokens `json:"tokens"`
			}
			answer.Data.Echo = task.Context.Message
			_, err = cmd.OutOrStdout().Write(append(protocol.Marshal(answer), '\n'))
			return err
		},
	}
}
