package signedhttp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
)

const headerTraceparent = "Traceparent"

// Client signs requests, and accepts only answers that are signed with the same key.
type Client struct {
	// Self is the app id that signs.
	Self      string
	Transport http.RoundTripper
	MaxAnswer int64
	// Budget bounds the answers that are being read and verified. It may be nil.
	Budget *httpx.Budget
}

// Call is one request. It is a GET if it has no body, and otherwise a POST.
type Call struct {
	Kind        protocol.MessageType
	URL         string
	RequestID   string
	Depth       string
	Traceparent string
	Grant       string
	Body        []byte
	// Hold is how long the party may hold the call before it answers.
	Hold time.Duration
	// Background marks a call that no work waits for. It changes neither LastContact nor the offer of batches.
	Background bool
}

// Do signs the call and sends it once. Its error is a *NoAnswer.
//
// If the party has both a shared and a derived key, and answers 401 to one, the call is sent again with the other. So
// two parties need not drop their shared key at the same moment. A forged 401 gains nothing: both keys are in force.
func (c *Client) Do(ctx context.Context, to *Party, call Call) (*Answer, error) {
	key := to.SigningKey()
	answer, err := c.exchange(ctx, to, key, call)
	if other := to.otherForm(key); other != nil && StatusOf(err) == http.StatusUnauthorized {
		if answer, err = c.exchange(ctx, to, other, call); err == nil {
			to.preferForm(other)
		}
	}
	if call.Background {
		return answer, err
	}
	// A call that was cancelled says nothing about the party, but one that ran out of time does.
	if !errors.Is(ctx.Err(), context.Canceled) || errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		to.noteContact(answer, err)
	}
	return answer, err
}

func (c *Client) exchange(ctx context.Context, to *Party, key *Key, call Call) (*Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, call.Hold+httpx.TransferTime(len(call.Body)))
	defer cancel()
	request, signature, err := c.sign(ctx, to.AppID, key, call)
	if err != nil {
		return nil, &NoAnswer{Cause: err}
	}
	response, err := c.roundTrip(request)
	if err != nil {
		return nil, &NoAnswer{Cause: fmt.Errorf("%s is unreachable: %w", to.AppID, err)}
	}
	if !call.Background {
		to.noteBatchOffer(response.Header)
	}
	claimed, err := signing.ParseSignature(response.Header.Get(signing.HeaderSignature))
	if err != nil {
		// The body is read only so that the connection can be used again.
		_, _ = httpx.ReadAnswer(response, maxUnsigned)
		return nil, c.unsigned(to, key, call, response)
	}
	hold := c.Budget.Hold()
	defer hold.Release()
	body, err := hold.ReadAnswer(ctx, response, c.MaxAnswer)
	if err != nil {
		return nil, &NoAnswer{Cause: fmt.Errorf("reading the answer of %s: %w", to.AppID, err)}
	}
	if !key.SignAnswer(signature, response.StatusCode, body).Equal(claimed) {
		return nil, c.unsigned(to, key, call, response)
	}
	key.sent.Store(time.Now().UnixMilli())
	return newAnswer(to, call, response.StatusCode, httpx.RetryAfter(response.Header), body), nil
}

// maxUnsigned is the most that is read of an answer without a signature, such as a proxy's error page.
const maxUnsigned = 16 << 10

// roundTrip sends the request. A server that refuses a large body may close the connection while the body is
// being written, and the write error then hides its 413. So a large request that fails on an open connection is
// repeated with "Expect: 100-continue", which lets the server answer before the body is sent.
func (c *Client) roundTrip(request *http.Request) (*http.Response, error) {
	if request.ContentLength <= BatchBody {
		return c.Transport.RoundTrip(request)
	}
	ctx := request.Context()
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	response, err := c.Transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if err == nil || !connected.Load() || ctx.Err() != nil {
		return response, err
	}
	again := request.Clone(ctx)
	again.Header.Set("Expect", "100-continue")
	// GetBody cannot fail for a body that is in memory.
	again.Body, _ = request.GetBody()
	return c.Transport.RoundTrip(again)
}

func (c *Client) sign(
	ctx context.Context, recipient string, key *Key, call Call,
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
		Kind:      call.Kind,
		Timestamp: signing.Timestamp(time.Now()),
		Sender:    c.Self,
		Recipient: recipient,
		RequestID: call.RequestID,
		Depth:     call.Depth,
	}
	signature := key.SignRequest(signed, call.Body)
	request.Header = http.Header{
		signing.HeaderSignature: {signature.Header()},
		signing.HeaderTimestamp: {signed.Timestamp},
		signing.HeaderAppID:     {c.Self},
		signing.HeaderRequestID: {call.RequestID},
		// Every signed message is idempotent. This entry is not sent, but it allows net/http to repeat a request
		// that was written to a connection which the other side had just closed.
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
	if call.Grant != "" {
		request.Header.Set(signing.HeaderGrant, call.Grant)
	}
	return request, signature, nil
}

// unsigned returns the error for an answer without a valid signature, with its most likely cause.
func (c *Client) unsigned(from *Party, key *Key, call Call, response *http.Response) *NoAnswer {
	failed := &NoAnswer{Status: response.StatusCode, RetryAfter: httpx.RetryAfter(response.Header)}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		failed.Skew = time.Until(date).Round(time.Second)
	}
	switch {
	case failed.Status == http.StatusUnauthorized && failed.Skew.Abs() >= signing.MaxSkew:
		failed.Cause = fmt.Errorf("%s answered 401, and its clock is %s from this one; set both clocks right",
			from.AppID, failed.Skew.Abs())
	case failed.Status == http.StatusUnauthorized && key.From != nil:
		// A peer learns public keys from the directory, and its copy may be older than this one.
		failed.MayLag = from.AppID != protocol.GovernanceID && from.Keys[0].From != nil
		failed.Cause = fmt.Errorf("%s answered 401: most likely it does not list %s with the public key %s, "+
			"or its own identity is not %s; its log gives the cause", from.AppID, c.Self, key.From.Own, key.From.Theirs)
	case failed.Status == http.StatusUnauthorized:
		failed.Cause = fmt.Errorf("%s answered 401: most likely it has another key for %s or does not list that app; "+
			"its log gives the cause", from.AppID, c.Self)
	case failed.Status == http.StatusRequestEntityTooLarge:
		failed.Cause = fmt.Errorf("%s, or a proxy in front of it, answered 413 to a message of %s: "+
			"that is over its limits.max_body or the proxy's limit", from.AppID, call.size())
	default:
		failed.Cause = fmt.Errorf("the answer from %s (%d) was not signed with the shared key",
			from.AppID, failed.Status)
	}
	return failed
}
