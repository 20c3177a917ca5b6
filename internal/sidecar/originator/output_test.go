package originator

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

// sendOutput has a peer send text at an offset of the first attempt.
func (f *fixture) sendOutput(peer string, id protocol.ID, offset int64, text string) protocol.OutputReceipt {
	f.Helper()
	defer synctest.Wait()
	stream := protocol.OutputStream{DelegationID: id}
	if text != "" {
		stream.Pieces = []protocol.Piece{{Position: protocol.Position{Attempt: 1, Offset: offset}, Text: text}}
	}
	answer, err := f.Output(f.Context(), peer, &protocol.Output{Streams: []protocol.OutputStream{stream}})
	require.NoError(f, err)
	return answer.Streams[0]
}

// stream follows a delegation in the background, and returns all that it has seen so far. If stall is not nil, the
// follower waits for it before it takes any output.
func (f *fixture) stream(id protocol.ID, stall chan struct{}) *[]string {
	var seen []string
	go func() {
		d, err := f.Stream(f.Context(), Caller{}, id, timeout, &Follower{
			Changed: func(*agentapi.Delegation) {},
			Output: func(events []agentapi.OutputEvent) {
				if stall != nil {
					<-stall
				}
				for _, event := range events {
					if event.Break != nil {
						event.Text = string(event.Break.Reason)
					}
					seen = append(seen, event.Text)
				}
			},
		})
		if err == nil {
			seen = append(seen, string(d.Status))
		}
	}()
	synctest.Wait()
	return &seen
}

func (f *fixture) succeedAfterOutput(id protocol.ID, size int64) {
	outcome := success(`"done"`)
	outcome.OutputEnd = &protocol.Position{Attempt: 1, Offset: size}
	f.result("b", id, outcome)
	synctest.Wait()
}

func TestOutput(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"a reader that stalls delays nobody, and misses nothing": func(f *fixture) {
			id, stall := f.ask(), make(chan struct{})
			stalled, quick := f.stream(id, stall), f.stream(id, nil)
			f.sendOutput("b", id, 0, "a")
			f.is(id, protocol.StatusRunning, "")
			f.sendOutput("b", id, 1, "b")
			assert.Equal(f, []string{"a", "b"}, *quick)
			f.succeedAfterOutput(id, 2)
			assert.Equal(f, []string{"a", "b", "SUCCESS"}, *quick)
			close(stall)
			synctest.Wait()
			assert.Equal(f, *quick, *stalled)
			assert.Equal(f, *quick, *f.stream(id, nil))
		},
		"a result that overtakes all output shows the loss": func(f *fixture) {
			id := f.ask()
			seen := f.stream(id, nil)
			f.succeedAfterOutput(id, 1)
			assert.True(f, f.sendOutput("b", id, 0, "a").Closed)
			assert.Equal(f, []string{"lost", "SUCCESS"}, *seen)
		},
		"only the delegate can write": func(f *fixture) {
			id := f.ask()
			f.sendOutput("b", id, 0, "a")
			assert.Equal(f, protocol.OutputReceipt{Closed: true}, f.sendOutput("c", id, 1, "forged"))
			assert.Equal(f, protocol.OutputReceipt{Closed: true}, f.sendOutput("b", "unknown", 0, "a"))
			f.cancel(id)
			assert.Equal(f, []string{"a", "lost", "FAILED"}, *f.stream(id, nil))
			assert.True(f, f.sendOutput("b", id, 0, "").Closed, "a probe learns of the end")
		},
		"a restart after a cancel shows the loss": func(f *fixture) {
			id := f.ask()
			f.sendOutput("b", id, 0, "a")
			f.cancel(id)
			synctest.Wait()
			f.Close()
			f.start(f.opts)
			assert.Equal(f, []string{"lost", "FAILED"}, *f.stream(id, nil))
		},
	})
}
