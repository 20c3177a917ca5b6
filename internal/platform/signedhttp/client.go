package signedhttp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
)

const headerTraceparent = "Traceparent"

// Client signs requests and believes only signed answers.
type Client struct {
	// Self is the app id that signs.
	Self      string
	Transport http.RoundTripper
	MaxAnswer int64
}

// Call is one request. With no body it is a GET.
type Call struct {
	Kind        protocol.MessageType
	URL         string
	RequestID   string
	Depth       string
	Traceparent string
	Body        []byte
}

// Answer is a signed answer.
type Answer struct {
	Status     int
	RetryAfter time.Duration
	Body       []byte
}

// NoAnswer is the error of a call that decided nothing, and may be made again.
type NoAnswer struct {
	// Status is that of an answer that did not count, or zero if none came.
	Status     int
	RetryAfter time.Duration
	// Skew is how far the other side's Date header was ahead of this clock.
	Skew  time.Duration
	Cause error
}

func (e *NoAnswer) Error() string { return e.Cause.Error() }
func (e *NoAnswer) Unwrap() error { return e.Cause }

// RetryAfter is how long the other side asked to be left alone, if err says.
func RetryAfter(err error) time.Duration {
	if failed, ok := errors.AsType[*NoAnswer](err); ok {
		return failed.RetryAfter
	}
	return 0
}

// Unauthenticated is the error to fail fast with if err is a 401, and otherwise nil.
func Unauthenticated(err error) *protocol.Error {
	if failed, ok := errors.AsType[*NoAnswer](err); ok && failed.Status == http.StatusUnauthorized {
		return protocol.Errorf(protocol.CodeAuthenticationFailed, "%s", failed.Cause)
	}
	return nil
}

// TooLarge returns a LIMIT_EXCEEDED error if err is a 413, signed or not, and otherwise nil. Sending the same
// message again cannot succeed. The error names the size of the message and who refused it.
func TooLarge(err error) *protocol.Error {
	if failed, ok := errors.AsType[*NoAnswer](err); ok && failed.Status == http.StatusRequestEntityTooLarge {
		return protocol.Errorf(protocol.CodeLimitExceeded, "%s", failed.Cause)
	}
	if refusal := protocol.AsError(err); refusal != nil && refusal.Code == protocol.CodeLimitExceeded {
		return refusal
	}
	return nil
}

// Err reads the answer as that of a message which is only acknowledged. It is nil for a 2xx, a *protocol.Error
// for a refusal that another try cannot change, and otherwise a *NoAnswer.
func (a *Answer) Err() error {
	switch {
	case a.Status/100 == 2:
		return nil
	case a.Status/100 == 4 && a.Status != http.StatusTooManyRequests && a.Status != http.StatusRequestTimeout:
		return httpx.ReadProblem(a.Status, a.Body)
	}
	return &NoAnswer{
		Status:     a.Status,
		RetryAfter: a.RetryAfter,
		Cause:      errors.New(httpx.ReadProblem(a.Status, a.Body).Brief().Message),
	}
}

// Do makes one try, freshly signed. Its error is a *NoAnswer.
func (c *Client) Do(ctx context.Context, to *Party, call Call) (*Answer, error) {
	answer, err := c.exchange(ctx, to, call)
	if !errors.Is(ctx.Err(), context.Canceled) {
		to.note(answer, err)
	}
	return answer, err
}

func (c *Client) exchange(ctx context.Context, to *Party, call Call) (*Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, httpx.TransferTime(len(call.Body)))
	defer cancel()
	key := to.Keys[0]
	request, signature, err := c.sign(ctx, to.AppID, key, call)
	if err != nil {
		return nil, &NoAnswer{Cause: err}
	}
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return nil, &NoAnswer{Cause: fmt.Errorf("%s is unreachable: %w", to.AppID, err)}
	}
	to.noteBatching(call.Kind, response)
	body, err := httpx.ReadAnswer(response, c.MaxAnswer)
	if err != nil {
		return nil, &NoAnswer{Cause: fmt.Errorf("reading the answer of %s: %w", to.AppID, err)}
	}
	claimed, err := signing.ParseSignature(response.Header.Get(signing.HeaderSignature))
	if err != nil || !key.SignAnswer(signature, response.StatusCode, body).Equal(claimed) {
		return nil, c.unsigned(to, response)
	}
	key.sent.Store(time.Now().UnixMilli())
	return &Answer{response.StatusCode, httpx.RetryAfter(response.Header), body}, nil
}

func (c *Client) sign(
	ctx context.Context,
	recipient string,
	key *Key,
	call Call,
) (*http.Request, signing.Signature, error) {
	method := http.MethodPost
	if call.Body == nil {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, call.URL, bytes.NewReader(call.Body))
	if err != nil {
		return nil, signing.Signature{}, err
	}
	signed := signing.Request{
		Kind: call.Kind, Timestamp: signing.Timestamp(time.Now()), Sender: c.Self, Recipient: recipient,
		RequestID: call.RequestID, Depth: call.Depth,
	}
	signature := key.SignRequest(signed, call.Body)
	request.Header = http.Header{
		signing.HeaderSignature: {signature.Header()},
		signing.HeaderTimestamp: {signed.Timestamp},
		signing.HeaderAppID:     {c.Self},
		signing.HeaderRequestID: {call.RequestID},
		// Every signed message is idempotent. This entry is not sent: it lets net/http
		// repeat a request that met a connection which the other side had just closed.
		"Idempotency-Key": nil,
	}
	if call.Body != nil {
		request.Header.Set("Content-Type", httpx.JSON)
	}
	if call.Depth != "" {
		request.Header.Set(signing.HeaderDepth, call.Depth)
	}
	if call.Traceparent != "" {
		request.Header.Set(headerTraceparent, call.Traceparent)
	}
	return request, signature, nil
}

// unsigned says what an answer without a good signature most likely means.
func (c *Client) unsigned(from *Party, response *http.Response) *NoAnswer {
	failed := &NoAnswer{Status: response.StatusCode, RetryAfter: httpx.RetryAfter(response.Header)}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		failed.Skew = time.Until(date).Round(time.Second)
	}
	switch {
	case failed.Status == http.StatusUnauthorized && failed.Skew.Abs() >= signing.MaxSkew:
		failed.Cause = fmt.Errorf(
			"%s answered 401, and its clock is %s from this one; set both clocks right",
			from.AppID,
			failed.Skew.Abs(),
		)
	case failed.Status == http.StatusUnauthorized:
		failed.Cause = fmt.Errorf(
			"%s answered 401: most likely it has another key for %s or does not list that app; its log gives the cause",
			from.AppID,
			c.Self,
		)
	case failed.Status == http.StatusRequestEntityTooLarge:
		failed.Cause = fmt.Errorf(
			"%s, or a proxy before it, answered 413: the message is over its limits.max_body",
			from.AppID,
		)
	default:
		failed.Cause = fmt.Errorf(
			"the answer from %s (%d) was not signed with the shared key",
			from.AppID,
			failed.Status,
		)
	}
	return failed
}
