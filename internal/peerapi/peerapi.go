// Package peerapi is the signed API between sidecars: it decodes, calls the two services, and renders.
package peerapi

import (
	"context"
	"net/http"

	"github.com/rs/zerolog"

	"imdp/internal/delegate"
	"imdp/internal/httpapi"
	"imdp/internal/originator"
	"imdp/internal/protocol"
	"imdp/internal/signedhttp"
)

// Routes are the routes under /imdp/v1, for a signedhttp.Verifier to mount.
func Routes(sender *originator.Service, receiver *delegate.Service, log zerolog.Logger) []signedhttp.Route {
	work := signedhttp.Route{Kind: protocol.TypeDelegate, Method: http.MethodPost, Path: protocol.PathDelegate, Handle: accept(receiver)}
	result := acknowledge(protocol.TypeDelegateResult, protocol.PathResult, sender.Result)
	return []signedhttp.Route{
		{Kind: protocol.TypeCapabilityQuery, Method: http.MethodGet, Path: protocol.PathCapabilities,
			Handle: func(context.Context, signedhttp.Message) (httpapi.Answer, error) {
				return httpapi.Answer{Status: http.StatusOK, Body: receiver.Manifest()}, nil
			}},
		work,
		result,
		signedhttp.BatchRoute(log, work, result),
		acknowledge(protocol.TypeProgress, protocol.PathProgress, sender.Progress),
		acknowledge(protocol.TypeCancel, protocol.PathCancel, receiver.Cancel),
	}
}

// acknowledge is a route whose answer is an empty 200 once take has stored the message.
func acknowledge[T any, M interface {
	*T
	Validate() *protocol.Error
}](kind protocol.MessageType, path string, take func(ctx context.Context, signer string, message M) error) signedhttp.Route {
	return signedhttp.Route{Kind: kind, Method: http.MethodPost, Path: path, Handle: func(ctx context.Context, signed signedhttp.Message) (httpapi.Answer, error) {
		message := M(new(T))
		if err := protocol.First(protocol.Unmarshal(signed.Body, message), message.Validate()); err != nil {
			return httpapi.Answer{}, err
		}
		return httpapi.Answer{Status: http.StatusOK}, take(ctx, signed.Sender.AppID, message)
	}}
}

func accept(receiver *delegate.Service) func(context.Context, signedhttp.Message) (httpapi.Answer, error) {
	return func(ctx context.Context, signed signedhttp.Message) (_ httpapi.Answer, err error) {
		var m protocol.Delegate
		refusal := protocol.Unmarshal(signed.Body, &m)
		if refusal == nil {
			refusal, err = receiver.Accept(ctx, delegate.Arrival{Delegate: &m, Sender: signed.Sender, HeaderDepth: signed.Depth, Traceparent: signed.Traceparent})
		}
		if refusal == nil {
			return httpapi.Answer{Status: http.StatusAccepted}, err
		}
		if m.DelegationID.Validate() != nil {
			m.DelegationID = ""
		}
		answer := httpapi.Reply(httpapi.StatusOf(refusal), protocol.DelegateResult{
			Envelope: protocol.NewEnvelope(protocol.TypeDelegateResult), DelegationID: m.DelegationID, Outcome: protocol.Rejected(refusal),
		})
		answer.RetryAfterSeconds = refusal.RetryAfterSeconds
		return answer, nil
	}
}
