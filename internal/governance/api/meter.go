package api

import (
	"context"

	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

func (h signed) meter(ctx context.Context, m signedhttp.Message) (httpx.Answer, error) {
	var body struct {
		protocol.Envelope
		Reports items `json:"reports"`
	}
	if err := protocol.Unmarshal(m.Body, &body); err != nil {
		return httpx.Answer{}, err
	}
	if err := protocol.First(body.Expect(protocol.TypeMeter), checkItems(body.Reports, "reports")); err != nil {
		return httpx.Answer{}, err
	}
	valid, faults := decodeEach(body.Reports, (*protocol.MeterReport).Validate)
	refusals, err := h.service.Meter(ctx, m.Sender.AppID, valid)
	if err != nil {
		return httpx.Answer{}, err
	}
	return receiptFor(faults, refusals)
}
