// Package govclient is a sidecar's client of the governance server.
package govclient

import (
	"context"
	"errors"

	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

// Client asks for decisions and sends records. Its errors are a *protocol.Error
// when governance has refused the message for good, and otherwise worth another try.
type Client struct {
	signed *signedhttp.Client
	// server holds the one party, governance.
	server *signedhttp.Directory
	queue  async.Coalescer[*question]
}

// New makes a client of the party that server lists as governance.
func New(signed *signedhttp.Client, server *signedhttp.Directory) *Client {
	return &Client{signed: signed, server: server}
}

// Server is the governance server as it is configured now.
func (c *Client) Server() *signedhttp.Party { return c.server.Find(protocol.GovernanceID) }

// Record sends RECORD (RFC 5.1, step 9).
func (c *Client) Record(ctx context.Context, records []protocol.Record) (*protocol.Receipt, error) {
	body, err := c.post(ctx, protocol.TypeRecord, protocol.PathRecord, records[0].DelegationID,
		protocol.Records{Envelope: protocol.NewEnvelope(protocol.TypeRecord), Records: records})
	if err != nil {
		return nil, err
	}
	// The signed 200 is the acknowledgement; a receipt only adds what to log.
	var receipt protocol.Receipt
	_ = protocol.Unmarshal(body, &receipt)
	return &receipt, nil
}

// decideOne asks on the route of the request's own kind.
func (c *Client) decideOne(ctx context.Context, request *protocol.Request) (*protocol.Decision, error) {
	path := protocol.PathRequest
	if request.MessageType == protocol.TypeVerify {
		path = protocol.PathVerify
	}
	body, err := c.post(ctx, request.MessageType, path, request.DelegationID, request)
	if err != nil {
		return nil, err
	}
	var decision protocol.Decision
	if protocol.Unmarshal(body, &decision) != nil {
		return nil, errUnreadable
	}
	return read(protocol.Ruling{Decision: &decision}, request)
}

var errUnreadable = errors.New("governance's answer is not a decision")

func read(ruling protocol.Ruling, request *protocol.Request) (*protocol.Decision, error) {
	decision := ruling.Decision
	switch {
	case ruling.Error != nil && ruling.Error.Retryable:
		return nil, errors.New(ruling.Error.Message)
	case ruling.Error != nil:
		return nil, ruling.Error
	case decision == nil || decision.Decision != protocol.Allow && decision.Decision != protocol.Deny:
		return nil, errUnreadable
	case decision.Decision == protocol.Allow && decision.Governance == nil:
		decision.Governance = &protocol.Governance{AppID: request.AppID}
	}
	return decision, nil
}

func (c *Client) post(
	ctx context.Context,
	kind protocol.MessageType,
	path string,
	id protocol.ID,
	message any,
) ([]byte, error) {
	server := c.Server()
	answer, err := c.signed.Do(
		ctx,
		server,
		signedhttp.Call{Kind: kind, URL: server.URL + path, RequestID: string(id), Body: protocol.Marshal(message)},
	)
	if err != nil {
		return nil, err
	}
	return answer.Body, answer.Err()
}
