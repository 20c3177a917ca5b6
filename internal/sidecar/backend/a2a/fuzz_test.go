package a2a

import (
	"testing"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

// FuzzReplies checks that any two replies give a failure or valid JSON, within the limit on size.
func FuzzReplies(f *testing.F) {
	f.Add(`{"result":{"artifactUpdate":{"taskId":"t","artifact":{"parts":[{"text":"a"},{"text":"\ud800"}]}}}}`,
		`{"kind":"artifact-update","append":true,"artifact":{"parts":[{"text":"b"},{"data":{"data":1}}]}}`, true)
	f.Add(
		`{"id":"t","status":{"state":"completed"},"history":[{"role":"agent","content":[{"file":{"bytes":"YQ=="}}]}]}`,
		`{"message":{"parts":[{"text":"a","metadata":{"adk_thought":true}},{"data":null}]}}`,
		false,
	)
	f.Fuzz(func(t *testing.T, first, second string, legacyREST bool) {
		task := task{maxSize: 4 << 10, legacyREST: legacyREST}
		for _, body := range []string{first, second} {
			object, err := parseReply([]byte(body))
			if err != nil || task.apply(object, len(body)) != nil {
				return
			}
		}
		require.LessOrEqual(t, task.artifactSize, task.maxSize)
		task.state = sdk.TaskStateCompleted
		if answer := task.answer(nil); answer.Error == nil {
			require.True(t, jsontext.Value(answer.Data).IsValid(protocol.JSONOptions), "%s", answer.Data)
		}
	})
}
