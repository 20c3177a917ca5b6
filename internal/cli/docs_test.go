package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"

	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/project"
)

func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	page := filetest.Read(t, project.Path("docs/reference/cli.md"))
	// A command has a section or a row of a table, and its flags must be in that.
	entries := slices.Concat(strings.Split(page, "\n## "), strings.Split(page, "\n| "))
	var visit func(cmd *cobra.Command)
	visit = func(cmd *cobra.Command) {
		for _, child := range cmd.Commands() {
			if !child.Hidden {
				visit(child)
			}
		}
		if !cmd.HasParent() || cmd.HasAvailableSubCommands() {
			return
		}
		i := slices.IndexFunc(entries, func(entry string) bool {
			title, _, _ := strings.Cut(strings.Replace(entry, " | ", "\n", 1), "\n")
			return strings.Contains(title, "`"+cmd.CommandPath()+"`") ||
				strings.Contains(title, "`"+cmd.CommandPath()+" ")
		})
		if !assert.GreaterOrEqual(t, i, 0, "docs/reference/cli.md lacks `%s`", cmd.CommandPath()) {
			return
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			entry := entries[i]
			if flag.Name == "config" || flag.Name == "json" {
				entry = page
			}
			assert.True(t, strings.Contains(entry, "`--"+flag.Name+"`") || strings.Contains(entry, "`--"+flag.Name+" "),
				"docs/reference/cli.md lacks --%s of `%s`", flag.Name, cmd.CommandPath())
		})
	}
	visit(newRootCommand())
}
