package check

import (
	"github.com/dustin/go-humanize/english"

	"imdp/internal/cli/policytest"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/yamlfile"
)

// runPolicyTest loads a policy's test file and runs it. Each case that fails is a problem.
func (r *Report) runPolicyTest(path string) {
	file, err := policytest.Load(path)
	if r.failed(path, err) {
		return
	}
	p, err := policy.Load(file.Policy)
	if r.failed(file.Policy, err) {
		return
	}
	results := file.Run(p)
	summary := english.Plural(len(results), "case", "") + " for " + file.Policy
	r.Files = append(r.Files, File{path, KindPolicyTest, summary})
	for _, c := range results {
		if !c.Passed {
			r.Problems = append(r.Problems, problemAt(yamlfile.Problem{File: c.File, Line: c.Line, Key: c.Name},
				"expected %s, and the policy decides %s: %s", c.Expected, c.Decided, c.Decided.Reason))
		}
	}
}
