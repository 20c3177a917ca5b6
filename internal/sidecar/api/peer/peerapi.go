// Package peer is the signed API between sidecars: it decodes, calls the two services, and renders.
package peer

import (
	"context"
	"net/http"

	"github.com/rs/zerolog"

	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/delegate"
	"imdp/internal/sidecar/originator"
)

// Routes are the routes under /imdp/v1, for a signedhttp.Verifier to mount.
func Routes(sender *originator.Service, receiver *delegate.Service, log zerolog.Logger) []signedhttp.Route {
	work := signedhttp.Route{
		Kind:   protocol.TypeDelegate,
		Method: http.MethodPost,
		Path:   protocol.PathDelegate,
		Handle: accept(receiver),
	}
	result := acknowledge(protocol.TypeDelegateResult, protocol.PathResult, sender.Result)
	return []signedhttp.Route{
		{Kind: protocol.TypeCapabilityQuery, Method: http.MethodGet, Path: protocol.PathCapabilities,
			Handle: func(context.Context, signedhttp.Message) (httpx.Answer, error) {
				return httpx.Answer{Status: http.StatusOK, Body: receiver.Manifest()}, nil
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
	return signedhttp.Route{
		Kind:   kind,
		Method: http.MethodPost,
		Path:   path,
		Handle: func(ctx context.Context, signed signedhttp.Message) (httpx.Answer, error) {
			message := M(new(T))
			if err := protocol.First(protocol.Unmarshal(signed.Body, message), message.Validate()); err != nil {
				return httpx.Answer{}, err
			}
			return httpx.Answer{Status: http.StatusOK}, take(ctx, signed.Sender.AppID, message)
		},
	}
}

func accept(receiver *delegate.Service) func(context.Context, signedhttp.Message) (httpx.Answer, error) {
	return func(ctx context.Context, signed signedhttp.Message) (_ httpx.Answer, err error) {
		var m protocol.Delegate
		refusal := protocol.Unmarshal(signed.Body, &m)
		if refusal == nil {
			refusal, err = receiver.Accept(
				ctx,
				delegate.Arrival{
					Delegate:    &m,
					Sender:      signed.Sender,
					HeaderDepth: signed.Depth,
					Traceparent: signed.Traceparent,
				},
			)
		}
		if refusal == nil {
			return httpx.Answer{Status: http.StatusAccepted}, err
		}
		if m.DelegationID.Validate() != nil {
			m.DelegationID = ""
		}
		answer := httpx.Reply(httpx.StatusOf(refusal), protocol.DelegateResult{
			Envelope: protocol.NewEnvelope(
				protocol.TypeDelegateResult,
			),
			DelegationID: m.DelegationID,
			Outcome:      protocol.Rejected(refusal),
		})
		answer.RetryAfterSeconds = refusal.RetryAfterSeconds
		return answer, nil
	}
}
