package signedhttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
)

var (
	errUnknownApp     = errors.New("X-AIGP-App-Id names no configured app")
	errWrongSignature = errors.New("the signature matches no key of that app: " +
		"the keys differ, it was signed for another recipient, or it was altered")
)

// Message is a request whose signature has been verified.
type Message struct {
	Sender *Party
	// Key is the sender's key that signed it. It is nil for a message that came through BatchRoute.
	Key *Key
	// Depth is the depth header as it was sent.
	Depth       string
	Traceparent string
	Body        []byte
	// Grant is the grant header. The signature does not cover it, because it has a seal of its own.
	Grant string
}

// Route is one signed route. An error from Handle is answered with a signed problem document.
type Route struct {
	Kind   protocol.MessageType
	Method string
	Path   string
	Handle func(context.Context, Message) (httpx.Answer, error)
}

// answer calls the handler. If it panics, only this message fails.
func (r Route) answer(ctx context.Context, log *zerolog.Logger, requestID string, m Message) (answer httpx.Answer) {
	err := async.Protect(func() (err error) {
		answer, err = r.Handle(ctx, m)
		return err
	})
	if err != nil {
		log := log.With().Str("delegation_id", protocol.Label(requestID)).Str("peer", m.Sender.AppID).Logger()
		return httpx.Failure(httpx.Public(&log, err))
	}
	return answer
}

// Verifier checks the signatures of requests and signs the answers (RFC 6). A Route can be served only through it.
type Verifier struct {
	// Self is the app id that senders must have signed for.
	Self    string
	Parties *Directory
	Bodies  *httpx.Bodies
	Log     zerolog.Logger
	// Warnings logs authentication failures, and Refused is called with the cause of each.
	Warnings *httpx.Warnings
	Refused  func(cause string)
}

// Mount adds the routes to router.
func (v *Verifier) Mount(router chi.Router, routes ...Route) {
	for _, route := range routes {
		serve := func(w http.ResponseWriter, r *http.Request) error { return v.serve(w, r, route) }
		router.Method(route.Method, route.Path, httpx.Handle(&v.Log, serve))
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
	// The precise cause goes to the log and not to the caller. The log's rate is kept by cause and not by app,
	// because anyone can name any app.
	refuse := func(cause string, detail error) error {
		w.Header().Set(httpx.HeaderChallenge, "hmac-sha256")
		v.Refused(cause)
		v.Warnings.Warn(cause).
			Err(detail).
			Str("kind", string(signed.Kind)).
			Str("peer", protocol.Label(signed.Sender)).
			Str("delegation_id", protocol.Label(signed.RequestID)).
			Str("remote", r.RemoteAddr).
			Msg("authentication failed")
		return protocol.Errorf(protocol.CodeAuthenticationFailed, "authentication failed")
	}

	// The headers are checked before any of the body is read.
	signature, badSignature := signing.ParseSignature(r.Header.Get(signing.HeaderSignature))
	sent, badTimestamp := signing.ParseTimestamp(signed.Timestamp)
	if err := cmp.Or(badSignature, badTimestamp); err != nil {
		return refuse("malformed", err)
	}
	if err := signing.CheckFresh(sent, time.Now()); err != nil {
		return refuse("stale_timestamp", err)
	}
	sender := v.Parties.Find(signed.Sender)
	if sender == nil {
		return refuse("unknown_app", errUnknownApp)
	}
	return v.Bodies.Use(w, r, func(body []byte) error {
		key := sender.matchingKey(signed, body, signature)
		if key == nil {
			return refuse("wrong_signature", sender.wrongSignature())
		}
		httpx.Authenticated(r.Context())
		key.received.Store(time.Now().UnixMilli())
		m := Message{
			Sender:      sender,
			Key:         key,
			Depth:       signed.Depth,
			Traceparent: r.Header.Get(headerTraceparent),
			Grant:       r.Header.Get(signing.HeaderGrant),
			Body:        body,
		}
		answer := route.answer(r.Context(), &v.Log, signed.RequestID, m)
		w.Header().Set(signing.HeaderSignature, key.SignAnswer(signature, answer.Status, answer.Body).Header())
		answer.Send(w)
		return nil
	})
}

// wrongSignature says why no key matched. It names the public keys in force, so that an operator can compare them.
func (p *Party) wrongSignature() error {
	derived := p.firstDerived()
	if derived == nil {
		return errWrongSignature
	}
	return fmt.Errorf("%w; that app is listed with the public key %s, and this process has the identity %s",
		errWrongSignature, derived.From.Theirs, derived.From.Own)
}

// matchingKey returns the party's key that made the signature, or nil if none did.
func (p *Party) matchingKey(signed signing.Request, body []byte, signature signing.Signature) *Key {
	for _, key := range p.Keys {
		if key.SignRequest(signed, body).Equal(signature) {
			return key
		}
	}
	return nil
}
