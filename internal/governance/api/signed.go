// Package api serves governance over HTTP: the signed routes for sidecars, and the local ones for operators.
package api

import (
	"cmp"
	"context"
	"net/http"

	"imdp/internal/governance/decision"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

// SignedRoutes are request, verify, record and batch.
func SignedRoutes(service *decision.Service) []signedhttp.Route {
	h := signed{service}
	return []signedhttp.Route{
		{
			Kind:   protocol.TypeRequest,
			Method: http.MethodPost,
			Path:   protocol.PathRequest,
			Handle: h.single(protocol.TypeRequest),
		},
		{
			Kind:   protocol.TypeVerify,
			Method: http.MethodPost,
			Path:   protocol.PathVerify,
			Handle: h.single(protocol.TypeVerify),
		},
		{Kind: protocol.TypeBatch, Method: http.MethodPost, Path: protocol.PathBatch, Handle: h.batch},
		{Kind: protocol.TypeRecord, Method: http.MethodPost, Path: protocol.PathRecord, Handle: h.record},
	}
}

type signed struct{ service *decision.Service }

func (h signed) single(kind protocol.MessageType) func(context.Context, signedhttp.Message) (httpx.Answer, error) {
	return func(ctx context.Context, m signedhttp.Message) (httpx.Answer, error) {
		var r protocol.Request
		if err := protocol.Unmarshal(m.Body, &r); err != nil {
			return httpx.Answer{}, err
		}
		if err := r.Validate(kind); err != nil {
			return httpx.Answer{}, err
		}
		r.Traceparent = cmp.Or(r.Traceparent, m.Traceparent)
		rulings, err := h.service.Decide(ctx, m.Sender.AppID, []*protocol.Request{&r})
		if err != nil {
			return httpx.Answer{}, err
		}
		if rulings[0].Error != nil {
			return httpx.Answer{}, rulings[0].Error
		}
		return httpx.Reply(http.StatusOK, rulings[0].Decision), nil
	}
}

func (h signed) batch(ctx context.Context, m signedhttp.Message) (httpx.Answer, error) {
	var body struct {
		protocol.Envelope
		Requests items `json:"requests"`
	}
	if err := protocol.Unmarshal(m.Body, &body); err != nil {
		return httpx.Answer{}, err
	}
	if err := protocol.First(body.Expect(protocol.TypeBatch), checkItems(body.Requests, "requests")); err != nil {
		return httpx.Answer{}, err
	}
	valid, faults := decodeEach(body.Requests, func(r *protocol.Request) *protocol.Error {
		if r.MessageType == protocol.TypeVerify {
			return r.Validate(protocol.TypeVerify)
		}
		return r.Validate(protocol.TypeRequest)
	})
	rulings, err := h.service.Decide(ctx, m.Sender.AppID, valid)
	if err != nil {
		return httpx.Answer{}, err
	}
	answers := make([]protocol.Ruling, len(faults))
	for i, fault := range faults {
		if answers[i].Error = fault; fault == nil {
			answers[i], rulings = rulings[0], rulings[1:]
		}
	}
	return httpx.Reply(http.StatusOK, protocol.BatchAnswer{Answers: answers}), nil
}

func (h signed) record(ctx context.Context, m signedhttp.Message) (httpx.Answer, error) {
	var body struct {
		protocol.Envelope
		Records items `json:"records"`
	}
	if err := protocol.Unmarshal(m.Body, &body); err != nil {
		return httpx.Answer{}, err
	}
	if err := protocol.First(body.Expect(protocol.TypeRecord), checkItems(body.Records, "records")); err != nil {
		return httpx.Answer{}, err
	}
	valid, faults := decodeEach(body.Records, func(r *protocol.Record) *protocol.Error {
		r.Traceparent = cmp.Or(r.Traceparent, m.Traceparent)
		return r.Validate()
	})
	refusals, err := h.service.Record(ctx, m.Sender.AppID, valid)
	if err != nil {
		return httpx.Answer{}, err
	}
	var receipt protocol.Receipt
	for i, fault := range faults {
		if fault == nil {
			fault, refusals = refusals[0], refusals[1:]
		}
		if fault != nil {
			receipt.Refused = append(receipt.Refused, protocol.RefusedRecord{Index: i, Error: fault})
		}
	}
	return httpx.Reply(http.StatusOK, receipt), nil
}
