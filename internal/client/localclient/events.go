package localclient

import (
	"context"
	"errors"
	"net/http"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// ErrStreamCut means that an event stream stopped before its delegation ended, for example because the sidecar
// restarted. The caller can follow the delegation again.
var ErrStreamCut = errors.New("the event stream stopped before the delegation ended")

// Event is one event of a delegation that has not ended. Exactly one of its fields is set.
type Event struct {
	Status   *agentapi.Summary
	Progress *protocol.Report
	Output   *agentapi.OutputEvent
	// Lost means that the sidecar is unreachable and will be asked again. Only Await reports it.
	Lost bool
}

// Follow calls seen with each event of a delegation, and returns the delegation when it ends.
func (c *Client) Follow(ctx context.Context, id protocol.ID, seen func(Event)) (*agentapi.Delegation, error) {
	return c.FollowAfter(ctx, id, "", seen)
}

// FollowAfter is like Follow, but leaves out the output up to and including the event with the given ID.
func (c *Client) FollowAfter(
	ctx context.Context, id protocol.ID, lastEventID string, seen func(Event),
) (*agentapi.Delegation, error) {
	header := http.Header{}
	if lastEventID != "" {
		header.Set("Last-Event-ID", lastEventID)
	}
	response, err := c.Do(ctx, http.MethodGet, delegationPath(id)+"/events", header, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	for sent, err := range httpx.Events(ctx, response.Body, maxAnswer, nil) {
		if err != nil {
			break
		}
		var event Event
		var ended *agentapi.Delegation
		var output agentapi.Output
		var into any
		switch sent.Type {
		case agentapi.EventStatus:
			into = &event.Status
		case agentapi.EventProgress:
			into = &event.Progress
		case agentapi.EventOutput:
			event.Output = &agentapi.OutputEvent{ID: sent.LastEventID}
			into = &output
		case agentapi.EventOutputBreak:
			event.Output = &agentapi.OutputEvent{ID: sent.LastEventID}
			into = &event.Output.Break
		case agentapi.EventEnd:
			into = &ended
		default:
			continue
		}
		if protocol.Unmarshal([]byte(sent.Data), into) != nil {
			// A proxy can end a stream cleanly in the middle of an event.
			break
		}
		if ended != nil {
			return ended, nil
		}
		if event.Output != nil {
			event.Output.Text = output.Text
		}
		seen(event)
	}
	return nil, errors.Join(ErrStreamCut, ctx.Err())
}

// Output passes on the next piece of the text that the client's task is writing.
func (c *Client) Output(ctx context.Context, text string) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/v1/task/output", nil, agentapi.Output{Text: text})
	return err
}
