package cli

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"imdp/internal/cli/check"
	"imdp/internal/cli/render"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

func newCheckCommand() *cobra.Command {
	var live, asJSON bool
	cmd := &cobra.Command{
		Use:   "check FILE|DIR",
		Short: "Report every problem in a config, manifest or policy, or in a folder of them",
		Long: `Report every problem with its file, line and fix. A config is checked with the
manifest or policy that it names. In a folder, keys, URLs and ports are also compared
between the files, and the policy's rules with the manifests. A policy's test file is run.

The exit status is 1 if there is a problem. A warning leaves it 0.`,
		Example: "  imdp check mesh\n  imdp check mesh/planner.yaml --live",
		Args:    oneArgument("one file or folder"),
		RunE: func(cmd *cobra.Command, args []string) error {
			report := check.Check(args[0])
			if live {
				report.TryLive(cmd.Context(), version())
			}
			if asJSON {
				render.JSON(cmd.OutOrStdout(), report)
			} else {
				printCheck(cmd.OutOrStdout(), report)
			}
			if n := report.Faults(); n > 0 {
				return errors.New("found " + english.Plural(n, "problem", ""))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&live, "live", false, "also call governance, each peer, and each MCP or A2A agent")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	return cmd
}

func printCheck(w io.Writer, report *check.Report) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, file := range report.Files {
		fmt.Fprintf(table, "%s\t%s\t%s\n", protocol.Label(file.Path), file.Kind, protocol.Label(file.Summary))
	}
	if len(report.Live) > 0 {
		fmt.Fprintln(table)
	}
	for _, probe := range report.Live {
		to := probe.To
		if probe.Capability != "" {
			to += " of " + probe.Capability
		}
		fmt.Fprintf(table, "%s -> %s\t%s\t%s\n", probe.From, to, probe.Outcome, plain.Line(probe.Message))
	}
	table.Flush()
	if len(report.Files) > 0 {
		fmt.Fprintln(w)
	}
	for _, warning := range report.Warnings {
		warning.Message = "warning: " + warning.Message
		fmt.Fprintln(w, warning)
	}
	switch {
	case len(report.Problems) > 0:
		fmt.Fprintln(w, report.Problems.Error())
	case report.OK && report.Live != nil && len(report.Live) == 0:
		fmt.Fprintln(w, "No problems found. Nothing was called: --live needs a sidecar's config.")
	case report.OK:
		fmt.Fprintln(w, "No problems found.")
	}
}
