package localclient

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

// silentAfter is a sidecar that sends one status event, and then nothing more.
type silentAfter struct{ status agentapi.Summary }

func (s silentAfter) RoundTrip(r *http.Request) (*http.Response, error) {
	body, stream := io.Pipe()
	go func() {
		fmt.Fprintf(stream, "event: status\ndata: %s\n\n", protocol.Marshal(&s.status))
		<-r.Context().Done()
		stream.CloseWithError(r.Context().Err())
	}()
	return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
}

func TestAwaitFollowsADeadlineThatMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		first := agentapi.Summary{Status: protocol.StatusPending, CreatedAt: began, Deadline: began.Add(time.Minute)}
		waiting := first
		waiting.Deadline = began.Add(time.Hour)
		client := &Client{URL: "http://sidecar", Transport: silentAfter{waiting}}
		_, err := client.Await(t.Context(), &agentapi.Delegation{Summary: first}, func(Event) {})
		assert.ErrorIs(t, err, ErrStreamCut)
		assert.Equal(t, time.Hour+restartGrace, time.Since(began))
	})
}
