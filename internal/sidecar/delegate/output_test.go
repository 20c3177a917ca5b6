package delegate

import (
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func (c *call) writes(text string) error {
	defer synctest.Wait()
	t, err := c.w.Authenticate(c.w.t.Context(), c.Task.Sidecar.Token)
	require.NoError(c.w.t, err)
	return c.w.Output(t, text)
}

// outputEnd waits for the task's success, and returns where its result says that the output ends.
func (w *world) outputEnd(id protocol.ID) protocol.Position {
	w.t.Helper()
	w.sleep(time.Second)
	end := w.ended(id, protocol.StatusSuccess, "").OutputEnd
	require.NotNil(w.t, end)
	return *end
}

func TestTheResultSaysWhereTheOutputEnds(t *testing.T) {
	for name, test := range map[string]func(*world){
		"without output it says nothing": func(w *world) {
			require.NoError(w.t, w.call(1).writes(""))
			w.call(1).answers(`{"data": 1}`)
			assert.Nil(w.t, w.ended("t", protocol.StatusSuccess, "").OutputEnd)
		},
		"posted pieces and a back end's share one part": func(w *world) {
			require.NoError(w.t, w.call(1).writes("ab"))
			w.call(1).Output("c")
			w.call(1).answers(`{"data": 1}`)
			assert.Equal(w.t, protocol.Position{Attempt: 1, Offset: 3}, w.outputEnd("t"))
		},
		"a new attempt is announced although it writes nothing": func(w *world) {
			w.call(1).Output("a")
			w.restart()
			w.call(2).answers(`{"data": 1}`)
			assert.Equal(w.t, protocol.Position{Attempt: 2}, w.outputEnd("t"))
		},
		"a restart begins a new part": func(w *world) {
			require.NoError(w.t, w.call(1).detaches().writes("a"))
			w.restart()
			require.NoError(w.t, w.call(1).writes("bc"))
			_, err := w.call(1).posts(`{"data": 1}`)
			require.NoError(w.t, err)
			assert.Equal(w.t, protocol.Position{Attempt: 1, Part: 1, Offset: 2}, w.outputEnd("t"))
		},
		"a restart after the last piece leaves the end unknown": func(w *world) {
			require.NoError(w.t, w.call(1).detaches().writes("a"))
			w.restart()
			_, err := w.call(1).posts(`{"data": 1}`)
			require.NoError(w.t, err)
			assert.Equal(w.t, protocol.Position{Attempt: 1, Part: protocol.PartUnknown}, w.outputEnd("t"))
		},
		"resumed work may have written while nobody listened": func(w *world) {
			w.call(1).SaveHandle("work")
			w.restart()
			w.call(2).Output("a")
			w.call(2).answers(`{"data": 1}`)
			assert.Equal(w.t, protocol.Position{Attempt: 1, Part: 1, Offset: 1}, w.outputEnd("t"))
		},
		"output over the limit is refused, and the task goes on": func(w *world) {
			require.NoError(w.t, w.call(1).writes(string(make([]byte, w.opts.Limits.MaxBody))))
			assert.Equal(w.t, protocol.CodeLimitExceeded, protocol.AsError(w.call(1).writes("a")).Code)
			w.call(1).answers(`{"data": 1}`)
			assert.Equal(w.t, protocol.Position{Attempt: 1, Part: protocol.PartCut}, w.outputEnd("t"))
		},
		"the result waits for the output, but not for long": func(w *world) {
			w.answerWith(protocol.PathOutput, http.StatusBadGateway)
			w.call(1).Output("a")
			w.call(1).answers(`{"data": 1}`)
			w.sleep(time.Second)
			assert.Empty(w.t, w.results)
			w.sleep(time.Second)
			assert.Equal(w.t, protocol.Position{Attempt: 1, Offset: 1}, w.outputEnd("t"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, "idempotent: true", func(w *world) {
				w.accept("t")
				test(w)
			})
		})
	}
}

func TestAWriterIsKnownUntilItsAttemptIsOver(t *testing.T) {
	simulate(t, "idempotent: true", func(w *world) {
		w.accept("t")
		first := w.call(1)
		token := first.Task.Sidecar.Token
		require.NoError(t, first.writes("a"))
		assert.Equal(t, 1, w.Writer(token).Attempt)
		assert.Nil(t, w.Writer(token+"x"))

		first.returns(nil, io.ErrUnexpectedEOF)
		w.sleep(time.Second)
		second := w.call(2).detaches()
		require.NoError(t, second.writes("b"))
		assert.Nil(t, w.Writer(token))
		w.cancel("t")
		assert.Nil(t, w.Writer(second.Task.Sidecar.Token))
	})
}
