package command_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/backendtest"
)

func TestTheProgramsSDKsAreSentToTheSidecarUnlessItHasItsOwnProvider(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "the-provider's-key")
	t.Setenv("ANTHROPIC_API_KEY", "the-provider's-key")
	for _, c := range []struct {
		anthropicURL, want string
		env                []string
	}{
		{"anthropic", "openai task-token,anthropic task-token", nil},
		{"", "openai task-token, ", nil},
		{"anthropic", " own,anthropic task-token", []string{"OPENAI_API_KEY=own"}},
		{"anthropic", "openai task-token,elsewhere ", []string{"ANTHROPIC_BASE_URL=elsewhere"}},
		{"anthropic", " , ", []string{"OPENAI_API_BASE=elsewhere", "ANTHROPIC_AUTH_TOKEN=own"}},
	} {
		run := shell(`echo "{\"data\":\"$OPENAI_BASE_URL $OPENAI_API_KEY,$ANTHROPIC_BASE_URL $ANTHROPIC_API_KEY\"}"`)
		run.Env = c.env
		attempt := backendtest.AttemptOf(`{}`)
		attempt.Task.Sidecar.OpenAIURL = "openai"
		attempt.Task.Sidecar.AnthropicURL = c.anthropicURL
		answer, err := backendtest.Open(t, run).Run(t.Context(), attempt)
		require.NoError(t, err)
		assert.Equal(t, `"`+c.want+`"`, string(answer.Data))
	}
}
