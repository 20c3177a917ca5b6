package check_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/cli/check"
	"imdp/internal/test/kit/filetest"
)

func TestTermsUnderWhichNoToolLoopCanRunAreAWarning(t *testing.T) {
	const gateway = "model_gateways: [{api: openai, url: http://127.0.0.1:1/v1, models: {small: model-a}}]\n"
	const manifest, starter = "b.manifest.yaml", "idempotent: true"
	for _, c := range []struct{ file, old, with, want string }{
		{manifest, starter, starter, ""},
		{manifest, starter, "max_tokens: 5000", ""},
		{manifest, starter, "max_tokens: 0", "echo can call no model for a, because its max_tokens is 0"},
		{manifest, starter, "max_tokens: 4000", "its max_tokens is 4000, and one call may take 4096"},
		{manifest, "echo-agent]", "echo-agent]\n      env: {OPENAI_API_KEY: own}", "sets OPENAI_API_KEY, so its calls"},
		{"policy.yaml", "[small]", "[]", "add one to the `models` of a"},
		{"policy.yaml", "[small]", "[large]", "no gateway has a model that the policy gives it (large)"},
		{"policy.yaml", "max_tokens: 500000", "max_tokens: 10000", "default_max_tokens is 10000, and every call"},
	} {
		dir := newMesh(t)
		filetest.Write(t, dir, "b.yaml", filetest.Read(t, filepath.Join(dir, "b.yaml"))+gateway)
		filetest.Replace(t, filepath.Join(dir, "policy.yaml"), "models: []", "models: [small]")
		filetest.Replace(t, filepath.Join(dir, c.file), c.old, c.with)
		report := check.Check(dir)
		assert.True(t, report.OK, "%v", report.Problems)
		if c.want == "" {
			assert.Empty(t, report.Warnings)
		} else {
			filetest.RequireProblems(t, report.Warnings, c.want)
		}
	}
}
