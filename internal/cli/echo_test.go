package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEchoAgentChangesNoValue(t *testing.T) {
	const task = `{"sidecar": {"token": "t"}, "context": {"message": [9007199254740993, 1.10, "\ud83d"]}}`
	out, err := runAlone(newEchoAgentCommand(), task)
	require.NoError(t, err)
	assert.Equal(t, `{"data":{"echo":[9007199254740993,1.10,"\ud83d"]},`+
		`"tokens":{"input_tokens":0,"output_tokens":0,"total_tokens":0}}`+"\n", out)

	_, err = runAlone(newEchoAgentCommand(), "hello")
	assert.ErrorContains(t, err, "not a task")
}
