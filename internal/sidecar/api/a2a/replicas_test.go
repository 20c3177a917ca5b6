//go:build integration

package a2a_test

import (
	"context"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

func TestAnotherReplicaTakesOverAnA2AConversation(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	b := meshtest.Offering("b", "talk")
	b.Agent = meshtest.Agent(func(_ context.Context, task *agentapi.Task) *agentapi.Answer { return talker(task) })
	m := meshtest.Start(t, meshtest.Spec{
		Apps:     []meshtest.App{{ID: "a"}, b},
		NewStore: func() string { return server.NewDatabase(t) },
	})
	replica := m.Node("a").Replica()
	replica.Start()
	first, second := connect(t, replica.Client, "b/talk", "JSON-RPC"), connect(t, m.Client("a"), "b/talk", "HTTP+JSON")

	request := inContext("chosen", a2a.NewTextPart("ask"))
	task := first.send(request, a2a.TaskStateInputRequired)
	replica.Kill()
	assert.Equal(t, task, second.send(request, a2a.TaskStateInputRequired))
	second.send(answerTo(task, data(`{"account":1}`)), a2a.TaskStateCompleted)
	followUp := second.send(inContext("chosen", data(`{"input":1}`)), a2a.TaskStateCompleted)
	ids, _ := second.list(a2a.ListTasksRequest{ContextID: "chosen"})
	assert.Equal(t, []a2a.TaskID{followUp.ID, task.ID}, ids)
}
