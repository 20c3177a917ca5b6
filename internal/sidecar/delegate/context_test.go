package delegate

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

func storedContext(w *world) protocol.Raw {
	task, err := w.store.WholeTask(w.t.Context(), store.NewTaskRef("a", "t"))
	require.NoError(w.t, err)
	return task.Payload
}

func TestAnIdempotentTaskIsStoredWithItsContext(t *testing.T) {
	simulate(t, idempotent, func(w *world) {
		w.accept("t")
		assert.Equal(t, arrival("t").Context.Payload, storedContext(w))
	})
}

func TestAnyOtherContextIsStoredOnceItsTaskHasToWait(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.accept("t")
		assert.Nil(t, storedContext(w))
		w.call(1).returns(nil, errBusy)
		w.restart()
		w.sleep(maxPause)
		assert.Equal(t, arrival("t").Context.Payload, w.call(2).Task.Context)
	})
}
