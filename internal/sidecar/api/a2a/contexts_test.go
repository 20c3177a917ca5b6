package a2a_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-jose/go-jose/v4"
	"github.com/oauth2-proxy/mockoidc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/issuertest"
	"imdp/internal/test/kit/meshtest"
)

func TestEachUserHasContextsOfTheirOwn(t *testing.T) {
	t.Parallel()
	issuer, err := mockoidc.Run()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, issuer.Shutdown()) })
	keyID, err := issuer.Keypair.KeyID()
	require.NoError(t, err)
	claims := issuertest.Claims{"iss": issuer.Issuer(), "aud": "imdp", "sub": "buyer", "exp": time.Now().Unix() + 3600}
	key := jose.JSONWebKey{KeyID: keyID, Key: issuer.Keypair.PrivateKey}
	verified := map[string]any{"imdp/user_token": issuertest.Sign(jose.RS256, key, protocol.Marshal(claims))}
	forged := map[string]any{"imdp/user_token": claims.Token()}
	asserted := map[string]any{"imdp/user_id": "buyer"}
	as := func(user map[string]any, request *a2a.SendMessageRequest) *a2a.SendMessageRequest {
		request.Metadata = user
		return request
	}
	m := meshtest.Start(t, meshtest.Spec{
		Apps:       []meshtest.App{{ID: "a"}, talkerApp()},
		Governance: fmt.Sprintf("users: {issuer: %q, audience: imdp}", issuer.Issuer()),
	})
	talk := connect(t, m.Client("a"), "c/talk", "JSON-RPC")

	for _, want := range []string{"1", "2"} {
		talk.send(as(forged, inContext("default", data(`{"input":1}`))), a2a.TaskStateRejected)
		for _, user := range []map[string]any{verified, asserted, nil} {
			task := talk.send(as(user, inContext("default", data(`{"input":1}`))), a2a.TaskStateCompleted)
			assert.Equal(t, want, resultOf(t, task))
		}
	}
	ids, _ := talk.list(a2a.ListTasksRequest{ContextID: "default", Status: a2a.TaskStateCompleted})
	assert.Len(t, ids, 6)

	task := talk.send(as(verified, message(a2a.NewTextPart("ask"))), a2a.TaskStateInputRequired)
	talk.refuses(as(asserted, answerTo(task, data(`{"account":1}`))), a2a.ErrTaskNotFound, "same user")
	talk.refuses(as(asserted, inContext(task.ContextID, data(`{"input":1}`))), a2a.ErrTaskNotFound, "same user")
	talk.send(as(forged, answerTo(task, data(`{"account":1}`))), a2a.TaskStateInputRequired)
	done := talk.send(as(verified, answerTo(task, data(`{"account":2}`))), a2a.TaskStateCompleted)
	assert.Equal(t, `{"account":2}`, resultOf(t, done))
}

func checkMessageIDElsewhere(t *testing.T, m *meshtest.Mesh) {
	talk := connect(t, m.Client("a"), "c/talk", "JSON-RPC")
	const words = "used in another task or context"
	hello := inContext("one", a2a.NewTextPart("hello"))
	talk.send(hello, a2a.TaskStateCompleted)
	hello.Message.ContextID = "two"
	talk.refuses(hello, a2a.ErrInvalidParams, words)

	first := talk.send(message(a2a.NewTextPart("ask")), a2a.TaskStateInputRequired)
	second := talk.send(message(a2a.NewTextPart("ask")), a2a.TaskStateInputRequired)
	answer := answerTo(first, data(`{"account":1}`))
	talk.send(answer, a2a.TaskStateCompleted)
	again := answerTo(second, data(`{"account":1}`))
	again.Message.ID = answer.Message.ID
	talk.refuses(again, a2a.ErrInvalidParams, words)
}

// checkLongConversation asks questions so large that they fill more than one window of a list.
func checkLongConversation(t *testing.T, m *meshtest.Mesh) {
	talk := connect(t, m.Client("a"), "c/questionnaire", "HTTP+JSON")
	var made []a2a.TaskID
	for range 20 {
		made = append(
			made,
			talk.send(inContext("long", a2a.NewTextPart("ask at length")), a2a.TaskStateInputRequired).ID,
		)
	}
	var listed []a2a.TaskID
	for request := (a2a.ListTasksRequest{PageSize: 7}); ; {
		ids, page := talk.list(request)
		assert.Less(t, page.TotalSize, len(made))
		listed = append(listed, ids...)
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			break
		}
	}
	assert.ElementsMatch(t, made, listed)
	done := talk.send(answerTo(talk.get(made[1]), data(`{"account":1}`)), a2a.TaskStateCompleted)
	assert.Equal(t, done, talk.get(made[1]))
}

// checkOutputLimit also has a subscriber that reads nothing.
func checkOutputLimit(t *testing.T, m *meshtest.Mesh) {
	work := connect(t, m.Client("a"), "b/work", "JSON-RPC")
	stream := read(t, work.SendStreamingMessage(t.Context(), message(data(`{"input":1}`))))
	task := next[*a2a.Task](stream)
	next[*a2a.Task](read(t, work.SubscribeToTask(t.Context(), &a2a.SubscribeToTaskRequest{ID: task.ID})))
	call := m.AwaitCall(protocol.ID(task.ID), 1)
	for range 5 {
		require.NoError(t, call.Output(t.Context(), strings.Repeat("x", 250<<10)))
	}
	call.Succeed()
	size := 0
	piece := next[*a2a.TaskArtifactUpdateEvent](stream).Artifact.Parts[0]
	for ; piece.Metadata == nil; piece = next[*a2a.TaskArtifactUpdateEvent](stream).Artifact.Parts[0] {
		size += len(piece.Text())
	}
	assert.InDelta(t, 1<<20, size, 250<<10)
	assert.Equal(t, map[string]any{"imdp/output_break": "limit"}, piece.Metadata)
	stream.until(a2a.TaskStateCompleted, "")
}
