package localclient

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"net/http"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

// ErrStreamCut means that an event stream stopped before its delegation ended, as when the sidecar restarts. Follow again.
var ErrStreamCut = errors.New("the event stream stopped before the delegation ended")

// Event is one event before the end. One of its fields is set.
type Event struct {
	Status   *agentapi.Summary
	Progress *protocol.Report
	// Lost, which only Await reports, means that the sidecar is away and will be asked again.
	Lost bool
}

// Follow calls seen with each event of a delegation, and returns the delegation when it ends.
func (c *Client) Follow(ctx context.Context, id protocol.ID, seen func(Event)) (*agentapi.Delegation, error) {
	response, err := c.Do(ctx, http.MethodGet, delegationPath(id)+"/events", nil, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	// The sidecar writes each event as one `event` line and one `data` line.
	stream, name := bufio.NewReader(response.Body), ""
	for {
		line, err := stream.ReadBytes('\n')
		if err != nil {
			return nil, errors.Join(ErrStreamCut, ctx.Err())
		}
		if value, ok := bytes.CutPrefix(line, []byte("event: ")); ok {
			name = string(bytes.TrimSpace(value))
		}
		data, ok := bytes.CutPrefix(line, []byte("data: "))
		if !ok {
			continue
		}
		var event Event
		var ended *agentapi.Delegation
		into := map[string]any{agentapi.EventStatus: &event.Status, agentapi.EventProgress: &event.Progress, agentapi.EventEnd: &ended}[name]
		if into == nil {
			continue
		}
		if err := protocol.Unmarshal(data, into); err != nil {
			return nil, err
		}
		if ended != nil {
			return ended, nil
		}
		seen(event)
	}
}
