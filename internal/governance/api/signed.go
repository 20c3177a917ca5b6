// Package api serves governance over HTTP: the signed routes for sidecars, and the local routes for operators.
// It decodes and validates messages, and leaves every decision to package decision.
package api

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"imdp/internal/governance/decision"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

// SignedRoutes returns the routes for REQUEST, VERIFY, BATCH, RECORD and METER.
func SignedRoutes(service *decision.Service) []signedhttp.Route {
	h := signed{service}
	post := func(kind protocol.MessageType, path string, handle handler) signedhttp.Route {
		return signedhttp.Route{Kind: kind, Method: http.MethodPost, Path: path, Handle: handle}
	}
	return []signedhttp.Route{
		post(protocol.TypeRequest, protocol.PathRequest, h.single(protocol.TypeRequest)),
		post(protocol.TypeVerify, protocol.PathVerify, h.single(protocol.TypeVerify)),
		post(protocol.TypeBatch, protocol.PathBatch, h.batch),
		post(protocol.TypeRecord, protocol.PathRecord, h.record),
		post(protocol.TypeMeter, protocol.PathMeter, h.meter),
	}
}

type handler = func(context.Context, signedhttp.Message) (httpx.Answer, error)

type signed struct{ service *decision.Service }

func (h signed) single(kind protocol.MessageType) handler {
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
		answers[i].Error = fault
		if fault == nil {
			answers[i] = rulings[0]
			rulings = rulings[1:]
		}
	}
	return httpx.Reply(http.StatusOK, protocol.BatchAnswer{Answers: answers}), nil
}

func (h signed) record(ctx context.Context, m signedhttp.Message) (httpx.Answer, error) {
	records, canWait, malformed := decodeRecords(m.Body)
	if malformed != nil {
		return httpx.Answer{}, malformed
	}
	valid, faults := decodeEach(records, func(r *protocol.Record) *protocol.Error {
		r.Traceparent = cmp.Or(r.Traceparent, m.Traceparent)
		return r.Validate()
	})
	refusals, err := h.service.Record(ctx, m.Sender.AppID, valid)
	if err != nil {
		return httpx.Answer{}, err
	}
	if !canWait && slices.Contains(refusals, decision.ErrGrantLive) {
		// This sender would take a record that is listed for later as stored.
		return httpx.Answer{}, decision.ErrGrantLive
	}
	return receiptFor(faults, refusals)
}

// receiptFor answers a RECORD or a METER. Faults has an entry for each item, and refusals one for each valid item.
func receiptFor(faults, refusals []*protocol.Error) (httpx.Answer, error) {
	if slices.Contains(refusals, decision.ErrThrottled) {
		// A sidecar gives up on the records that a receipt lists, so the whole message gets the 429. The other records
		// are already stored, and the retry will not change them.
		return httpx.Answer{}, decision.ErrThrottled
	}
	var receipt protocol.Receipt
	for i, fault := range faults {
		if fault == nil {
			fault = refusals[0]
			refusals = refusals[1:]
		}
		if fault == decision.ErrGrantLive {
			receipt.Later = append(receipt.Later, i)
		} else if fault != nil {
			receipt.Refused = append(receipt.Refused, protocol.RefusedRecord{Index: i, Error: fault})
		}
	}
	return httpx.Reply(http.StatusOK, receipt), nil
}
