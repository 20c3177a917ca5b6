package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/dbtest"
)

func TestATasksCauseAndHandleOutliveItsEndAndItsProcess(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		options := sqldb.Options{Source: newStore(), Owner: "b", Lease: time.Minute}
		s, err := store.Open(t.Context(), options)
		require.NoError(t, err)
		ref := store.NewTaskRef("a", "del-1")
		_, err = s.Admit(&store.Task{
			Ref: ref, State: agentapi.TaskQueued, CreatedAt: s.Now(), Deadline: s.Now().Add(time.Hour),
		})
		require.NoError(t, err)
		epoch, _ := s.Epoch()
		task, err := s.Start(ref, epoch)
		require.NoError(t, err)
		_, err = s.Requeue(task, store.AsOwner(task), false, "refused\x00")
		require.NoError(t, err)
		task, err = s.Start(ref, epoch)
		require.NoError(t, err)
		stored, setErr := s.SetHandle(task, []byte("job"))
		require.NoError(t, setErr)
		require.True(t, stored)
		_, _, err = s.EndTask(task, store.Ending{
			Guard: store.WhileOpen(task),
			Seal: func([]protocol.SubDelegation) (protocol.Outcome, []byte) {
				return protocol.Outcome{Status: protocol.StatusTimeout}, []byte("{}")
			},
		})
		require.NoError(t, err)
		s.Close()

		s, err = store.Open(t.Context(), options)
		require.NoError(t, err)
		defer s.Close()
		epoch, _ = s.Epoch()
		require.NoError(t, s.TakeOver(epoch))
		cause, err := s.TaskCause(t.Context(), ref)
		require.NoError(t, err)
		assert.Equal(t, "refused\x00", cause)
		found, err := s.EndedWithHandle(t.Context(), epoch)
		require.NoError(t, err)
		assert.Equal(t, []store.TaskRef{ref}, found)

		task.Owner = epoch
		require.NoError(t, s.DeleteHandle(task))
		found, err = s.EndedWithHandle(t.Context(), epoch)
		require.NoError(t, err)
		assert.Empty(t, found)
	})
}
