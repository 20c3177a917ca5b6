// Package govclient is a sidecar's client of the governance server. It sends each message once, and leaves
// retries and storage to its callers.
package govclient

import (
	"context"
	"errors"

	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

var errNoDecision = errors.New("governance's answer is not a decision")

// Client asks for decisions and sends records. An error is a *protocol.Error if governance has refused the
// message finally. After any other error the message may be sent again.
type Client struct {
	signed *signedhttp.Client
	// server lists one party, governance.
	server *signedhttp.Directory
}

// New returns a client of the party that server lists as governance.
func New(signed *signedhttp.Client, server *signedhttp.Directory) *Client {
	return &Client{signed: signed, server: server}
}

// Server returns the governance server as it is configured at present.
func (c *Client) Server() *signedhttp.Party { return c.server.Find(protocol.GovernanceID) }

// Decide sends a REQUEST or a VERIFY. Under load it shares a batch with others.
func (c *Client) Decide(ctx context.Context, request *protocol.Request) (*protocol.Decision, error) {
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
		return nil, errNoDecision
	}
	waits := decision.Decision == protocol.Wait && request.CanWait && decision.Approval != nil
	if !waits && decision.Decision != protocol.Allow && decision.Decision != protocol.Deny {
		return nil, errNoDecision
	}
	if decision.Decision == protocol.Allow && decision.Governance == nil {
		decision.Governance = &protocol.Governance{AppID: request.AppID}
	}
	return &decision, nil
}

// Record sends RECORD (RFC 5.1, step 9).
func (c *Client) Record(ctx context.Context, records []protocol.Record) (*protocol.Receipt, error) {
	message := protocol.Records{Envelope: protocol.NewEnvelope(protocol.TypeRecord), Records: records, CanWait: true}
	return receiptOf(c.post(ctx, protocol.TypeRecord, protocol.PathRecord, records[0].DelegationID, message))
}

// Meter sends METER. The first release of governance does not know it, and answers 404.
func (c *Client) Meter(ctx context.Context, reports []protocol.MeterReport) (*protocol.Receipt, error) {
	message := protocol.MeterReports{Envelope: protocol.NewEnvelope(protocol.TypeMeter), Reports: reports}
	return receiptOf(c.post(ctx, protocol.TypeMeter, protocol.PathMeter, reports[0].DelegationID, message))
}

func receiptOf(body []byte, err error) (*protocol.Receipt, error) {
	if err != nil {
		return nil, err
	}
	// The signed 200 is the acknowledgement. The receipt only lists what was refused, so it may be missing.
	var receipt protocol.Receipt
	_ = protocol.Unmarshal(body, &receipt)
	return &receipt, nil
}

// OpenGrant returns the grant if governance has sealed it for this app and this work, and otherwise nil.
func (c *Client) OpenGrant(sealed string, work *protocol.Request) *protocol.Grant {
	for _, key := range c.Server().Keys {
		if grant := key.OpenGrant(sealed, work); grant != nil {
			return grant
		}
	}
	return nil
}

func (c *Client) post(
	ctx context.Context, kind protocol.MessageType, path string, id protocol.ID, message any,
) ([]byte, error) {
	server := c.Server()
	call := signedhttp.Call{Kind: kind, URL: server.URL + path, RequestID: string(id), Body: protocol.Marshal(message)}
	answer, err := c.signed.Share(ctx, server, call)
	if err != nil {
		return nil, err
	}
	return answer.Body, answer.Err()
}
