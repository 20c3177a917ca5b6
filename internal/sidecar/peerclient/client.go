// Package peerclient sends IMDP's messages to other sidecars. It sends each message once, and leaves retries and
// storage to its callers.
package peerclient

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

// Client calls the peers of one sidecar. An error is a *protocol.Error if the peer has refused the message
// finally. After any other error the message may be sent again.
type Client struct {
	Signed *signedhttp.Client
	Peers  *signedhttp.Directory
}

// Capabilities sends CAPABILITY_QUERY (RFC 6.1) and returns the manifest, undecoded.
func (c *Client) Capabilities(ctx context.Context, peer, requestID string) ([]byte, error) {
	call := signedhttp.Call{Kind: protocol.TypeCapabilityQuery, RequestID: requestID}
	answer, err := c.send(ctx, peer, protocol.PathCapabilities, call)
	if err := acknowledged(answer, err); err != nil {
		return nil, err
	}
	return answer.Body, nil
}

// Delegate sends DELEGATE (RFC 6.2). The grant may be empty. There is no error if the peer has accepted the task.
// If the task has ended already, the peer may have answered with its result, and otherwise that is nil.
func (c *Client) Delegate(
	ctx context.Context, m *protocol.Delegate, grant, traceparent string,
) (*protocol.DelegateResult, error) {
	answer, err := c.send(ctx, m.Delegate, protocol.PathDelegate, signedhttp.Call{
		Kind:        protocol.TypeDelegate,
		RequestID:   string(m.DelegationID),
		Depth:       strconv.Itoa(m.DelegationDepth),
		Traceparent: traceparent,
		Grant:       grant,
		Body:        m.Encode(),
	})
	if err != nil {
		return nil, err
	}
	var result protocol.DelegateResult
	switch {
	case answer.Status == http.StatusAccepted || protocol.Unmarshal(answer.Body, &result) != nil:
	case answer.Status/100 == 4 && result.Status == protocol.StatusRejected && result.Error != nil:
		return nil, answer.Refusal(result.Error).Bounded()
	case answer.Status == http.StatusOK && result.DelegationID == m.DelegationID && result.Validate() == nil:
		return &result, nil
	}
	return nil, answer.Err()
}

// Result sends an encoded DELEGATE_RESULT (RFC 6.3) to callbackURL. If that URL is no longer configured for the
// peer, the result goes to the peer's own result route.
func (c *Client) Result(
	ctx context.Context, peer, callbackURL string, id protocol.ID, message []byte, traceparent string,
) error {
	call := signedhttp.Call{
		Kind:        protocol.TypeDelegateResult,
		RequestID:   string(id),
		Traceparent: traceparent,
		Body:        message,
	}
	party := c.Peers.Find(peer)
	if party != nil && callbackURL != party.URL+protocol.PathResult && CallbackAllowed(party, callbackURL) {
		// A batch goes to the peer's own URL, so a result for another one is sent alone.
		call.URL = callbackURL
		return acknowledged(c.Signed.Do(ctx, party, call))
	}
	return acknowledged(c.send(ctx, peer, protocol.PathResult, call))
}

// CallbackAllowed reports whether the operator has configured url as a place for the peer's results (RFC 8.5).
func CallbackAllowed(peer *signedhttp.Party, url string) bool {
	return url == peer.URL+protocol.PathResult || slices.Contains(peer.CallbackURLs, url)
}

// Cancel sends CANCEL.
func (c *Client) Cancel(ctx context.Context, peer string, id protocol.ID) error {
	message := protocol.Cancel{Envelope: protocol.NewEnvelope(protocol.TypeCancel), DelegationID: id}
	call := signedhttp.Call{Kind: protocol.TypeCancel, RequestID: string(id), Body: protocol.Marshal(message)}
	return acknowledged(c.send(ctx, peer, protocol.PathCancel, call))
}

// Progress sends PROGRESS.
func (c *Client) Progress(ctx context.Context, peer string, id protocol.ID, report protocol.Report) error {
	message := protocol.Progress{
		Envelope:     protocol.NewEnvelope(protocol.TypeProgress),
		DelegationID: id,
		Report:       report,
	}
	call := signedhttp.Call{Kind: protocol.TypeProgress, RequestID: string(id), Body: protocol.Marshal(message)}
	return acknowledged(c.send(ctx, peer, protocol.PathProgress, call))
}

// send looks the peer up for each call, so that a retry uses the keys and the URL of the latest reload.
func (c *Client) send(ctx context.Context, appID, path string, call signedhttp.Call) (*signedhttp.Answer, error) {
	peer := c.Peers.Find(appID)
	if peer == nil {
		// This is not a final refusal, because another reload may add the peer again.
		return nil, fmt.Errorf("%s is no longer among the configured peers", appID)
	}
	call.URL = peer.URL + path
	return c.Signed.Share(ctx, peer, call)
}

// acknowledged returns nil if a call got a signed 2xx.
func acknowledged(answer *signedhttp.Answer, err error) error {
	if err != nil {
		return err
	}
	return answer.Err()
}
