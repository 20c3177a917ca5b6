// Package peerclient sends IMDP's messages to other sidecars. Each call is one try. Its error is
// a *protocol.Error when the peer has refused for good, and otherwise worth another try.
package peerclient

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

// Client calls the peers of one sidecar.
type Client struct {
	Signed *signedhttp.Client
	Peers  *signedhttp.Directory
}

// call looks the peer up anew for each try, so a retry uses the keys and address of the latest reload.
func (c *Client) call(
	ctx context.Context,
	appID string,
	call signedhttp.Call,
	url func(*signedhttp.Party) string,
) (*signedhttp.Answer, error) {
	peer := c.Peers.Find(appID)
	if peer == nil {
		// A reload may bring it back, so what it is owed is kept.
		return nil, fmt.Errorf("%s is no longer among the configured peers", appID)
	}
	call.URL = url(peer)
	if call.URL == peer.URL+protocol.PathDelegate || call.URL == peer.URL+protocol.PathResult {
		return c.Signed.Share(ctx, peer, call)
	}
	return c.Signed.Do(ctx, peer, call)
}

func under(path string) func(*signedhttp.Party) string {
	return func(peer *signedhttp.Party) string { return peer.URL + path }
}

func acknowledged(answer *signedhttp.Answer, err error) error {
	if err != nil {
		return err
	}
	return answer.Err()
}

// Capabilities sends CAPABILITY_QUERY (RFC 6.1) and returns the manifest's document.
func (c *Client) Capabilities(ctx context.Context, peer, requestID string) ([]byte, error) {
	answer, err := c.call(
		ctx,
		peer,
		signedhttp.Call{Kind: protocol.TypeCapabilityQuery, RequestID: requestID},
		under(protocol.PathCapabilities),
	)
	if err := acknowledged(answer, err); err != nil {
		return nil, err
	}
	return answer.Body, nil
}

// Delegate sends DELEGATE (RFC 6.2). Nil means that the peer has accepted.
func (c *Client) Delegate(ctx context.Context, m *protocol.Delegate, traceparent string) error {
	answer, err := c.call(ctx, m.Delegate, signedhttp.Call{
		Kind: protocol.TypeDelegate, RequestID: string(m.DelegationID), Depth: strconv.Itoa(m.DelegationDepth),
		Traceparent: traceparent, Body: m.Encode(),
	}, under(protocol.PathDelegate))
	var refusal protocol.DelegateResult
	if err == nil && answer.Status/100 == 4 && protocol.Unmarshal(answer.Body, &refusal) == nil &&
		refusal.Status == protocol.StatusRejected && refusal.Error != nil {
		return refusal.Error.Bounded()
	}
	return acknowledged(answer, err)
}

// Result sends an encoded DELEGATE_RESULT (RFC 6.3) to its callback or, if a reload has withdrawn that, to the peer's own route.
func (c *Client) Result(
	ctx context.Context,
	peer, callbackURL string,
	id protocol.ID,
	message []byte,
	traceparent string,
) error {
	call := signedhttp.Call{
		Kind:        protocol.TypeDelegateResult,
		RequestID:   string(id),
		Traceparent: traceparent,
		Body:        message,
	}
	return acknowledged(c.call(ctx, peer, call, func(peer *signedhttp.Party) string {
		if CallbackAllowed(peer, callbackURL) {
			return callbackURL
		}
		return peer.URL + protocol.PathResult
	}))
}

// CallbackAllowed is the callback rule: results go only where the operator said that the peer is.
func CallbackAllowed(peer *signedhttp.Party, url string) bool {
	return url == peer.URL+protocol.PathResult || slices.Contains(peer.CallbackURLs, url)
}

// Cancel sends CANCEL.
func (c *Client) Cancel(ctx context.Context, peer string, id protocol.ID) error {
	body := protocol.Marshal(protocol.Cancel{Envelope: protocol.NewEnvelope(protocol.TypeCancel), DelegationID: id})
	return acknowledged(
		c.call(
			ctx,
			peer,
			signedhttp.Call{Kind: protocol.TypeCancel, RequestID: string(id), Body: body},
			under(protocol.PathCancel),
		),
	)
}

// Progress sends PROGRESS.
func (c *Client) Progress(ctx context.Context, peer string, id protocol.ID, report protocol.Report) error {
	body := protocol.Marshal(
		protocol.Progress{Envelope: protocol.NewEnvelope(protocol.TypeProgress), DelegationID: id, Report: report},
	)
	return acknowledged(
		c.call(
			ctx,
			peer,
			signedhttp.Call{Kind: protocol.TypeProgress, RequestID: string(id), Body: body},
			under(protocol.PathProgress),
		),
	)
}
