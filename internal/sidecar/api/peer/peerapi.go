// Package peer is the signed API between sidecars, under /imdp/v1. It decodes messages, passes them to the originator
// and delegate services, and encodes their answers. Signatures are checked before a message gets here.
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

// Routes returns the routes for a signedhttp.Verifier to mount.
func Routes(sender *originator.Service, receiver *delegate.Service, log zerolog.Logger) []signedhttp.Route {
	work := delegateRoute(receiver)
	result := acknowledgedRoute(protocol.TypeDelegateResult, protocol.PathResult, sender.Result)
	cancel := acknowledgedRoute(protocol.TypeCancel, protocol.PathCancel, receiver.Cancel)
	return []signedhttp.Route{
		capabilitiesRoute(receiver),
		work,
		result,
		cancel,
		signedhttp.BatchRoute(log, work, result, cancel),
		acknowledgedRoute(protocol.TypeProgress, protocol.PathProgress, sender.Progress),
		outputRoute(sender),
	}
}

func capabilitiesRoute(receiver *delegate.Service) signedhttp.Route {
	return signedhttp.Route{
		Kind:   protocol.TypeCapabilityQuery,
		Method: http.MethodGet,
		Path:   protocol.PathCapabilities,
		Handle: func(context.Context, signedhttp.Message) (httpx.Answer, error) {
			return httpx.Answer{Status: http.StatusOK, Body: receiver.Manifest()}, nil
		},
	}
}

// message is a pointer to a message of type T.
type message[T any] interface {
	*T
	Validate() *protocol.Error
}

// acknowledgedRoute is a route that answers with an empty 200 once take has stored the message.
func acknowledgedRoute[T any, M message[T]](
	kind protocol.MessageType, path string, take func(ctx context.Context, signer string, m M) error,
) signedhttp.Route {
	handle := func(ctx context.Context, signed signedhttp.Message) (httpx.Answer, error) {
		m := M(new(T))
		if err := protocol.First(protocol.Unmarshal(signed.Body, m), m.Validate()); err != nil {
			return httpx.Answer{}, err
		}
		return httpx.Answer{Status: http.StatusOK}, take(ctx, signed.Sender.AppID, m)
	}
	return signedhttp.Route{Kind: kind, Method: http.MethodPost, Path: path, Handle: handle}
}

func outputRoute(sender *originator.Service) signedhttp.Route {
	handle := func(ctx context.Context, signed signedhttp.Message) (httpx.Answer, error) {
		var m protocol.Output
		if err := protocol.First(protocol.Unmarshal(signed.Body, &m), m.Validate()); err != nil {
			return httpx.Answer{}, err
		}
		receipts, err := sender.Output(ctx, signed.Sender.AppID, &m)
		return httpx.Reply(http.StatusOK, receipts), err
	}
	return signedhttp.Route{
		Kind: protocol.TypeOutput, Method: http.MethodPost, Path: protocol.PathOutput, Handle: handle,
	}
}

func delegateRoute(receiver *delegate.Service) signedhttp.Route {
	handle := func(ctx context.Context, signed signedhttp.Message) (httpx.Answer, error) {
		var m protocol.Delegate
		if refusal := protocol.Unmarshal(signed.Body, &m); refusal != nil {
			return rejected(m.DelegationID, refusal), nil
		}
		result, refusal, err := receiver.Accept(ctx, delegate.Arrival{
			Delegate: &m, Sender: signed.Sender, HeaderDepth: signed.Depth, Traceparent: signed.Traceparent,
			Grant: signed.Grant,
		})
		if refusal != nil {
			return rejected(m.DelegationID, refusal), nil
		}
		if result != nil {
			return httpx.Answer{Status: http.StatusOK, Body: result}, nil
		}
		return httpx.Answer{Status: http.StatusAccepted}, err
	}
	return signedhttp.Route{
		Kind: protocol.TypeDelegate, Method: http.MethodPost, Path: protocol.PathDelegate, Handle: handle,
	}
}

// rejected answers a refused DELEGATE with a DELEGATE_RESULT (RFC 6.3).
func rejected(id protocol.ID, refusal *protocol.Error) httpx.Answer {
	if id.Validate() != nil {
		id = ""
	}
	answer := httpx.Reply(httpx.StatusOf(refusal), protocol.DelegateResult{
		Envelope:     protocol.NewEnvelope(protocol.TypeDelegateResult),
		DelegationID: id,
		Outcome:      protocol.Outcome{Status: protocol.StatusRejected, Error: refusal, Tokens: &protocol.Tokens{}},
	})
	answer.RetryAfterSeconds = refusal.RetryAfterSeconds
	return answer
}
