package signedhttp

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
)

// Message is a request whose signature has been verified.
type Message struct {
	Sender *Party
	// Depth is the depth header as sent.
	Depth       string
	Traceparent string
	Body        []byte
}

// Route is one signed route. An error from Handle is answered as a signed problem document.
type Route struct {
	Kind   protocol.MessageType
	Method string
	Path   string
	Handle func(context.Context, Message) (httpx.Answer, error)
}

func (r Route) answer(ctx context.Context, log *zerolog.Logger, requestID string, m Message) httpx.Answer {
	answer, err := r.Handle(ctx, m)
	if err != nil {
		log := log.With().Str("delegation_id", protocol.Label(requestID)).Str("peer", m.Sender.AppID).Logger()
		return httpx.Failure(httpx.Public(&log, err))
	}
	return answer
}

// Verifier is the HMAC middleware (RFC 6). A Route's handler can be reached only through it.
type Verifier struct {
	// Self is the app id that senders must have signed for.
	Self    string
	Parties *Directory
	Bodies  *httpx.Bodies
	Log     zerolog.Logger
	// Refused is told the kind of each authentication failure.
	Refused func(cause string)
}

// Mount puts the routes on router, behind the middleware.
func (v *Verifier) Mount(router chi.Router, routes ...Route) {
	for _, route := range routes {
		router.Method(
			route.Method,
			route.Path,
			httpx.Handle(&v.Log, func(w http.ResponseWriter, r *http.Request) error {
				return v.serve(w, r, route)
			}),
		)
	}
}

func (v *Verifier) serve(w http.ResponseWriter, r *http.Request, route Route) error {
	signed := signing.Request{
		Kind:      route.Kind,
		Recipient: v.Self,
		Timestamp: r.Header.Get(signing.HeaderTimestamp),
		Sender:    r.Header.Get(signing.HeaderAppID),
		RequestID: r.Header.Get(signing.HeaderRequestID),
		Depth:     r.Header.Get(signing.HeaderDepth),
	}
	// All that the headers can show is checked before any of the body is read.
	signature, err := signing.ParseSignature(r.Header.Get(signing.HeaderSignature))
	if err != nil {
		return v.refuse(w, r, signed, "malformed", err)
	}
	sent, err := signing.ParseTimestamp(signed.Timestamp)
	if err != nil {
		return v.refuse(w, r, signed, "malformed", err)
	}
	if err := signing.CheckFresh(sent, time.Now()); err != nil {
		return v.refuse(w, r, signed, "stale_timestamp", err)
	}
	sender := v.Parties.Find(signed.Sender)
	if sender == nil {
		return v.refuse(w, r, signed, "unknown_app", errors.New("X-AIGP-App-Id names no configured app"))
	}
	return v.Bodies.Use(w, r, func(body []byte) error {
		for _, key := range sender.Keys {
			if !key.SignRequest(signed, body).Equal(signature) {
				continue
			}
			key.received.Store(time.Now().UnixMilli())
			answer := route.answer(
				r.Context(),
				&v.Log,
				signed.RequestID,
				Message{sender, signed.Depth, r.Header.Get(headerTraceparent), body},
			)
			w.Header().Set(signing.HeaderSignature, key.SignAnswer(signature, answer.Status, answer.Body).Header())
			answer.Send(w)
			return nil
		}
		return v.refuse(
			w,
			r,
			signed,
			"wrong_signature",
			errors.New(
				"the signature matches no key of that app: the keys differ, it was signed for another recipient, or it was altered",
			),
		)
	})
}

// refuse logs the precise cause, and tells the caller nothing.
func (v *Verifier) refuse(
	w http.ResponseWriter,
	r *http.Request,
	signed signing.Request,
	cause string,
	detail error,
) error {
	w.Header().Set(httpx.HeaderChallenge, "hmac-sha256")
	v.Refused(cause)
	v.Log.Warn().
		Str("cause", cause).
		Err(detail).
		Str("kind", string(signed.Kind)).
		Str("peer", protocol.Label(signed.Sender)).
		Str("delegation_id", protocol.Label(signed.RequestID)).
		Str("remote", r.RemoteAddr).
		Msg("authentication failed")
	return protocol.Errorf(protocol.CodeAuthenticationFailed, "authentication failed")
}
