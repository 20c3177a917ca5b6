package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"imdp/internal/cli/policytest"
	"imdp/internal/cli/render"
	"imdp/internal/cli/replay"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/policy"
)

func newPolicyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Test a policy, or see which past decisions it would change",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newPolicyTestCommand(), newReplayCommand())
	return cmd
}

// testReport is the output of `imdp policy test --json`.
type testReport struct {
	OK     bool                `json:"ok"`
	Passed int                 `json:"passed"`
	Failed int                 `json:"failed"`
	Cases  []policytest.Result `json:"cases"`
}

func newPolicyTestCommand() *cobra.Command {
	var policyPath string
	var asJSON, verbose bool
	cmd := &cobra.Command{
		Use:   "test FILE...",
		Short: "Judge a list of requests by a policy, and compare with the decisions that it expects",
		Long: `Judge a list of requests by a policy, as governance would. It needs no server. A file is like this:

  policy: policy.yaml
  defaults: {originator: triage, to: refunds, capability: refund}
  cases:
    - {facts: {amount: 120}, expect: allow}
    - {facts: {amount: 900}, expect: approval, by: [finance]}
    - {facts: {amount: 60000}, expect: deny, reason_code: DENY_RULE, rule: too-large}

The exit status is 0 if every case passes, 4 if one fails, and 1 if a file is not valid.`,
		Example: "  imdp policy test mesh/policy.test.yaml\n  imdp policy test mesh/policy.test.yaml --policy new.yaml",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return errors.New("give a file of test cases, as in `imdp policy test mesh/policy.test.yaml`")
			}
			if err := refuseEmptyFlags(cmd.Flags()); err != nil {
				return err
			}
			report, err := runPolicyTests(paths, policyPath)
			if err != nil {
				return err
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			if asJSON {
				render.JSON(out, report)
			} else {
				for _, result := range report.Cases {
					if verbose || !result.Passed {
						render.TestResult(out, result)
					}
				}
				fmt.Fprintf(out, "%d passed, %d failed.\n", report.Passed, report.Failed)
			}
			if err := out.Flush(); err != nil || report.OK {
				return err
			}
			return exitFailed
		},
	}
	cmd.Flags().StringVar(&policyPath, "policy", "", "the policy `FILE` to test, in place of the one that a file names")
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "also show the cases that pass")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one line of JSON, for scripts")
	return cmd
}

func runPolicyTests(paths []string, policyPath string) (*testReport, error) {
	report := &testReport{}
	for _, path := range paths {
		file, err := policytest.Load(path)
		if err != nil {
			return nil, err
		}
		p, err := policy.Load(cmp.Or(policyPath, file.Policy))
		if err != nil {
			return nil, err
		}
		report.Cases = append(report.Cases, file.Run(p)...)
	}
	for _, result := range report.Cases {
		if result.Passed {
			report.Passed++
		} else {
			report.Failed++
		}
	}
	report.OK = report.Failed == 0
	return report, nil
}

// maxListedChanges bounds the memory of a replay.
const maxListedChanges = 100_000

func newReplayCommand() *cobra.Command {
	var limit int
	c := newClientCommand(&cobra.Command{
		Use:   "replay NEW",
		Short: "List the past decisions that another policy would change",
		Long: `Judge the requests in governance's ledger by the policy file NEW, each with the time, facts, user
and labels that it had. Nothing is changed, and NEW does not leave this machine.

Budgets, rates and suspensions are not replayed.`,
		Example: "  imdp policy replay new.yaml --since 7d --config mesh/governance.yaml",
		Args:    oneArgument("the new policy's file"),
	}, func(_ context.Context, c *clientCommand, args []string) error {
		if limit < 0 || limit > maxListedChanges {
			return fmt.Errorf("--limit must be from 0 to %d", maxListedChanges)
		}
		query, err := c.periodQuery()
		if err != nil {
			return err
		}
		p, err := policy.Load(args[0])
		if err != nil {
			return err
		}
		r := replay.New(p, limit)
		next := func(page *decision.PastPage) int64 { return page.Next }
		for page, err := range pagesOf(c.Context(), c.client, govapi.PathDecisions, query, next) {
			if isNotFound(err) {
				return fmt.Errorf("%s is a sidecar, or a governance server too old for a replay", c.client.URL)
			}
			if err != nil {
				return err
			}
			r.Add(page)
		}
		report := r.Report()
		c.show(report, func() { render.Replay(c.out, report) })
		return nil
	})
	c.ValidArgsFunction = nil
	c.addLedgerFilters()
	since := c.Flags().Lookup("since")
	since.DefValue = "7d"
	_ = since.Value.Set(since.DefValue) // Any text is a valid string.
	c.Flags().IntVar(&limit, "limit", 100, "list at most this `NUMBER` of changes; all are counted")
	return c.Command
}
