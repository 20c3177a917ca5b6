package store

import (
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

func owedVerify(s *suite) {
	ctx, now := s.t.Context(), s.Now()
	epoch, _ := s.Epoch()
	t := &Task{
		Ref: NewTaskRef("z", "granted"), Originator: "z", CapabilityID: "x", State: agentapi.TaskStarted,
		Attempt: 1, Owner: epoch, CreatedAt: now, Deadline: now.Add(time.Minute), OwesVerify: true,
	}
	require.True(s.t, must(s.Admit(t)))
	assert.Equal(s.t, 1, must(s.Backlog(ctx)).Owed[protocol.TypeVerify].Count)

	require.True(s.t, must(s.Requeue(t, AsOwner(t), true, "the agent is down")))
	assert.Len(s.t, must(s.OwedVerifies(ctx, 9)), 1, "a task without an owner waits for no lease")

	_, _, err := s.EndTask(t, Ending{
		Guard: WhileOpen(t),
		Seal:  func([]protocol.SubDelegation) (protocol.Outcome, []byte) { return success, []byte(`{}`) },
	})
	require.NoError(s.t, err)
	var lost []Abandoned
	require.NoError(s.t, s.Purge(ctx, s.Now().Add(time.Second+owedTime), func(a Abandoned) { lost = append(lost, a) }))
	assert.Equal(s.t, []Abandoned{{protocol.TypeVerify, "granted"}}, lost)
	assert.Zero(s.t, must(s.Backlog(ctx)).Owed[protocol.TypeVerify].Count)
}
