package peerclient

import (
	"context"

	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

// Output sends OUTPUT, and returns a receipt for each stream. An older peer does not have the route, so the answer
// does not affect whether the peer counts as healthy.
func (c *Client) Output(
	ctx context.Context, peer string, streams []protocol.OutputStream,
) ([]protocol.OutputReceipt, error) {
	message := protocol.Output{Envelope: protocol.NewEnvelope(protocol.TypeOutput), Streams: streams}
	answer, err := c.send(ctx, peer, protocol.PathOutput, signedhttp.Call{
		Kind:       protocol.TypeOutput,
		RequestID:  string(streams[0].DelegationID),
		Body:       protocol.Marshal(&message),
		Background: true,
	})
	if err := acknowledged(answer, err); err != nil {
		return nil, err
	}
	var receipts protocol.OutputAnswer
	if protocol.Unmarshal(answer.Body, &receipts) != nil || len(receipts.Streams) != len(streams) {
		return nil, protocol.Errorf(protocol.CodeInvalidMessage, "%s did not answer each stream of an OUTPUT", peer)
	}
	return receipts.Streams, nil
}
