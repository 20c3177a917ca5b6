package govclient

import (
	"context"

	"imdp/internal/protocol"
)

// Meter sends METER. The first release of governance does not know it, and answers 404.
func (c *Client) Meter(ctx context.Context, reports []protocol.MeterReport) (*protocol.Receipt, error) {
	message := protocol.MeterReports{Envelope: protocol.NewEnvelope(protocol.TypeMeter), Reports: reports}
	body, err := c.post(ctx, protocol.TypeMeter, protocol.PathMeter, reports[0].DelegationID, message)
	if err != nil {
		return nil, err
	}
	var receipt protocol.Receipt
	_ = protocol.Unmarshal(body, &receipt)
	return &receipt, nil
}
