// Package demo runs the example mesh in one process, in a temporary folder and on free loopback ports. It runs the
// example of RFC 5.2, tries the anti-patterns of section 8, has a policy judge three refunds, meters an agent's model
// calls, and suspends an app. It prints only what it has observed.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/configs/compose"
	"imdp/internal/cli/demo/agents"
	"imdp/internal/cli/demo/iam"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

const (
	// stepTimeout bounds one wait. The whole demo, which takes a few seconds, gets twice as long.
	stepTimeout = time.Minute
	// maxFindings is how many findings are shown.
	maxFindings = 10
)

// Options say what to convert, and how to show it.
type Options struct {
	// Input is a file of access policies; if empty, the shipped one is converted.
	Input string
	// Output, unless empty, is a new file for the conversion.
	Output string
	// Keep leaves the mesh up until the context ends.
	Keep bool
	// Quote quotes a path for a shell.
	Quote   func(string) string
	Out     io.Writer
	Colour  bool
	Version string
}

// Run runs the demo, and removes all its files but the output. It fails if an anti-pattern is not stopped.
func Run(ctx context.Context, opts Options) error { return run(ctx, compose.Files, opts) }

func run(ctx context.Context, files fs.FS, opts Options) (err error) {
	file, err := readInput(opts.Input)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(opts.Output); err == nil {
		return fmt.Errorf("%q exists already; remove it, or name another file", opts.Output)
	}
	m, err := startMesh(ctx, files, opts.Version)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.close()) }()
	s := screen{opts.Out, opts.Colour}
	s.line("Governance and three agents are up: identity, analytics and runbook, each with its sidecar.")
	s.line("All of it is real and on this machine. The agents are plain code and use no real model.")

	bounded, cancel := context.WithTimeout(ctx, 2*stepTimeout)
	defer cancel()
	reply, err := showFlow(bounded, m, s, file)
	if err != nil {
		return err
	}
	showReply(s, reply)
	if opts.Output != "" {
		if err := writeOutput(opts.Output, reply.Conversion); err != nil {
			return err
		}
		s.line("\n  The documents are in %q.", opts.Output)
	}
	for _, part := range []func(context.Context, *mesh, screen) error{runTrials, showRefunds, showModels, showStop} {
		if err := part(bounded, m, s); err != nil {
			return err
		}
	}
	if !opts.Keep {
		s.line("Next: `imdp demo --keep` leaves this mesh up to explore, and `imdp init` starts your own.")
		return nil
	}
	showThingsToTry(s, m, opts.Quote)
	<-ctx.Done()
	return nil
}

// readInput reads and checks the file before anything starts, so that its problems are reported with its own name.
func readInput(path string) ([]byte, error) {
	if path == "" {
		return compose.AccessPolicies, nil
	}
	file, err := yamlfile.ReadBytes(path, iam.MaxFileSize)
	if err != nil {
		return nil, yamlfile.Problems{{File: path, Message: err.Error()}}
	}
	_, err = iam.Parse(path, file)
	return file, err
}

func writeOutput(path string, state *agents.ConversionState) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(json.MarshalWrite(file, state, jsontext.WithIndent("  "), json.Deterministic(true)),
		file.Close())
}

func showReply(s screen, reply *agents.Reply) {
	colour := yellow
	if reply.Status == protocol.StatusSuccess {
		colour = green
	}
	s.line("\n  %s  %s", s.paint(colour, string(reply.Status)), s.paint(bold, reply.Summary))
	findings := slices.Concat(
		describeFindings(s, reply.Conversion, iam.Gap, "gap   "),
		describeFindings(s, reply.Conversion, iam.ManualReview, "review"))
	if len(findings) > 0 {
		s.line("\n%s", strings.Join(findings[:min(len(findings), maxFindings)], "\n"))
	}
	if len(findings) > maxFindings {
		s.line("  and %d more; --output writes them all", len(findings)-maxFindings)
	}
}

// describeFindings returns a text for each finding of the policies that have the given outcome.
func describeFindings(s screen, state *agents.ConversionState, outcome iam.Outcome, label string) (texts []string) {
	for _, policy := range state.Policies {
		if policy.Outcome != outcome {
			continue
		}
		for _, finding := range policy.Findings {
			text := fmt.Sprintf("  %s %-20s %s", s.paint(yellow, label), policy.Name, finding.Message)
			if runbook, ok := state.Runbooks[finding.Kind]; ok {
				text += fmt.Sprintf("\n  %-27s %s", "", s.paint(faint, runbook.ID+": "+runbook.Advice))
			}
			texts = append(texts, text)
		}
	}
	return texts
}

// showThingsToTry prints example commands. They name the token files and not the tokens, so the output is safe to
// share.
func showThingsToTry(s screen, m *mesh, quote func(string) string) {
	s.line("%s  Ctrl-C stops it and removes its folder.", s.paint(bold, "The mesh stays up."))
	request := string(protocol.Marshal(smallRequest()))
	for _, example := range []struct{ what, party, path, body string }{
		{"What can identity's peers do?", identity, "/v1/capabilities", ""},
		{"Would this be allowed?", identity, "/v1/delegations?dry_run=true", request},
		{"Delegate, and wait for the result.", identity, "/v1/delegations?wait=30", request},
		{
			"Ask for a refund that waits for approval.", triage, "/v1/delegations",
			string(protocol.Marshal(refundRequest(750))),
		},
		{"What has governance denied?", governance, "/v1/audit?outcome=DENY", ""},
	} {
		command := fmt.Sprintf(`curl -sS '%s%s' -H "Authorization: Bearer $(cat %s)"`,
			m.local[example.party].URL, example.path, quote(m.tokenFile(example.party)))
		if example.body != "" {
			command += fmt.Sprintf(" \\\n    -H 'Content-Type: application/json' -d '%s'", example.body)
		}
		s.line("\n  %s\n  %s", s.paint(faint, "# "+example.what), command)
	}
	s.line("\n  Console  %s/console/", m.local[governance].URL)
	s.line("  Sign in  with the token that this prints: cat %s", quote(m.tokenFile(governance)))
	s.line("           or, to approve a refund: cat %s", quote(m.tokenFile(financeLead)))
	s.line("  Files    %s (edit policy.yaml and it reloads; the log is %s)", quote(m.dir), logFile)
}
