package manifest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
)

func contractWith(inputType, fact string) (*manifest.Capability, error) {
	return manifest.ParseContract([]byte(`{"capability_id": "pay", "output_context_type": {"context_type": "out"},
		"input_context_types": [{"context_type": "` + inputType + `"}], "facts": {"` + fact + `": "/` + inputType + `"}}`))
}

func TestTheNamesOfAnAnswerAreReserved(t *testing.T) {
	_, err := contractWith("imdp.answer", "amount")
	require.ErrorContains(t, err, "is reserved")
	_, err = contractWith("in", "answer")
	require.ErrorContains(t, err, "is reserved")
}

// FuzzQuestion checks that a peer's result either has a question that can be answered, or has none.
func FuzzQuestion(f *testing.F) {
	capability, err := contractWith("in", "amount")
	require.NoError(f, err)
	for _, question := range []string{`{}`, `{"message": "?"}`, `{"message": "?", "schema": {"$ref": "#"}}`} {
		f.Add([]byte(`{"status": "FAILED", "error": {"code": "INPUT_REQUIRED"}, "question": ` + question + `}`))
		f.Add([]byte(`{"status": "SUCCESS", "question": ` + question + `}`))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var outcome protocol.Outcome
		if protocol.Unmarshal(body, &outcome) != nil {
			return
		}
		if outcome = capability.CheckOutcome(outcome, 8); outcome.Question != nil {
			_, fault := manifest.AnswerInput(outcome.Question.Schema)
			assert.Nil(t, fault)
			assert.True(t, protocol.IsQuestion(outcome.Status, outcome.ErrorCode()))
			assert.NotEmpty(t, outcome.Question.Message)
			assert.Nil(t, outcome.Result)
		}
	})
}
