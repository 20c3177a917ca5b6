package cli

import (
	"slices"

	"github.com/spf13/cobra"
)

// groupCommands groups the commands in the help text by what the user wants to do.
func groupCommands(root *cobra.Command) {
	for _, group := range []struct {
		title string
		names []string
	}{
		{"Get started:", []string{"demo", "init", "add", "check", "up"}},
		{"Delegate:", []string{"delegate", "get", "list", "cancel", "explain", "capabilities", "mcp"}},
		{"Operate:", []string{"serve", "governance", "health", "peers", "usage", "audit", "backup", "token"}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range root.Commands() {
			if slices.Contains(group.names, cmd.Name()) {
				cmd.GroupID = group.title
			}
		}
	}
}
