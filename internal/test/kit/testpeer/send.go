// Package testpeer is a peer that a test plays. It signs and builds messages with none of the
// product's code, so a mistake that both of the product's sides share still fails a test.
//
//	p := testpeer.New(t, "p")
//	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{p.App(), meshtest.Offering("b", "echo")}})
//	msg := p.NewDelegate("b", "echo", `{"input":{}}`)
//	p.Allow(m.Governance, msg)
//	answer := p.Post(m.Node("b"), testpeer.Delegate, msg)
//	result := p.Await(testpeer.Result, msg.ID())
package testpeer

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"

	"imdp/internal/test/kit/meshtest"
)

// The kinds of signed request.
const (
	Query    = "CAPABILITY_QUERY"
	Delegate = "DELEGATE"
	Result   = "DELEGATE_RESULT"
	Progress = "PROGRESS"
	Cancel   = "CANCEL"
	Request  = "REQUEST"
	Verify   = "VERIFY"
	Record   = "RECORD"
	Meter    = "METER"
	Batch    = "BATCH"
	Watch    = "WATCH"
)

const (
	scheme          = "IMDP-HMAC-SHA256-V1"
	signaturePrefix = "hmac-sha256="
	headerSignature = "X-AIGP-Signature"
	headerTimestamp = "X-AIGP-Timestamp"
	headerApp       = "X-AIGP-App-Id"
	headerRequestID = "X-IMDP-Request-Id"
	headerDepth     = "X-IMDP-Delegation-Depth"
)

var paths = map[string]string{
	Query: "/imdp/v1/capabilities", Delegate: "/imdp/v1/delegate", Result: "/imdp/v1/result",
	Progress: "/imdp/v1/progress", Cancel: "/imdp/v1/cancel",
	Request: "/aigp/v1/request", Verify: "/aigp/v1/verify", Record: "/aigp/v1/record", Batch: "/aigp/v1/batch",
	Watch: "/aigp/v1/watch", Meter: "/aigp/v1/meter",
}

// Message is a signed request, to be sent or as received. A test may change any field before Send.
type Message struct {
	Method, URL                                               string
	Key, Kind, Timestamp, Sender, Recipient, RequestID, Depth string
	Body                                                      []byte
	// Header is set last, so it overrides what the fields give, the signature included.
	Header http.Header
}

// Signature returns the message's signature in hex.
func (m Message) Signature() string {
	return mac(m.Key, scheme, m.Kind, m.Timestamp, m.Sender, m.Recipient, m.RequestID, m.Depth, string(m.Body))
}

// AnswerSignature returns the signature, in hex, of an answer to the message.
func (m Message) AnswerSignature(status int, body []byte) string {
	return mac(m.Key, scheme, "RESPONSE", m.Signature(), strconv.Itoa(status), string(body))
}

// JSON returns the body as an object, or nil if it is not one.
func (m Message) JSON() Object { return Parse(m.Body) }

func mac(key string, lines ...string) string {
	h := hmac.New(sha256.New, []byte(key))
	h.Write([]byte(strings.Join(lines, "\n")))
	return hex.EncodeToString(h.Sum(nil))
}

// Answer is a response that can be read as untyped JSON.
type Answer struct {
	meshtest.Response
	// Signed reports whether the response carried the right signature.
	Signed bool
}

// JSON returns the body as an object, or nil if it is not one.
func (a Answer) JSON() Object { return Parse(a.Body) }

// Message prepares a correct request. The body is nil, a string or []byte to send as it is, or a value to encode.
func (p *Peer) Message(to *meshtest.Node, kind string, body any) Message {
	m := Message{
		Method: http.MethodPost, URL: to.URL + paths[kind], Key: meshtest.Key(p.ID, to.ID), Kind: kind,
		Timestamp: time.Now().UTC().Format(time.RFC3339Nano), Sender: p.ID, Recipient: to.ID, RequestID: "req-1",
		Body: Encode(body), Header: http.Header{},
	}
	content := m.JSON()
	if id := content.ID(); id != "" {
		m.RequestID = id
	}
	switch kind {
	case Query:
		m.Method = http.MethodGet
	case Delegate:
		m.Depth = strconv.Itoa(max(content.Int("delegation_depth"), 1))
	}
	return m
}

// Try signs and sends a message. It returns an error only if no answer arrived.
func (p *Peer) Try(m Message) (Answer, error) {
	ctx, cancel := context.WithTimeout(context.Background(), meshtest.Patience)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, m.Method, m.URL, bytes.NewReader(m.Body))
	if err != nil {
		return Answer{}, err
	}
	r.Header.Set(headerSignature, signaturePrefix+m.Signature())
	r.Header.Set(headerTimestamp, m.Timestamp)
	r.Header.Set(headerApp, m.Sender)
	r.Header.Set(headerRequestID, m.RequestID)
	if m.Depth != "" {
		r.Header.Set(headerDepth, m.Depth)
	}
	if m.Method == http.MethodPost {
		r.Header.Set("Content-Type", "application/json")
	}
	maps.Copy(r.Header, m.Header)
	response, err := meshtest.Exchange(p.Transport, r)
	want := signaturePrefix + m.AnswerSignature(response.Status, response.Body)
	return Answer{Response: response, Signed: response.Header.Get(headerSignature) == want}, err
}

// Send is Try for a recipient that is up. It may be called from any goroutine.
func (p *Peer) Send(m Message) Answer {
	p.t.Helper()
	answer, err := p.Try(m)
	assert.NoError(p.t, err)
	return answer
}

// Post sends a correct request, and fails the test unless the answer is signed.
func (p *Peer) Post(to *meshtest.Node, kind string, body any) Answer {
	p.t.Helper()
	answer := p.Send(p.Message(to, kind, body))
	assert.True(p.t, answer.Signed, "the answer to %s is not signed: %s", kind, answer)
	return answer
}

// Allow gets governance's ALLOW for a DELEGATE that the peer means to send.
func (p *Peer) Allow(governance *meshtest.Node, delegate Object) {
	p.t.Helper()
	answer := p.Post(governance, Request, RequestFor(delegate))
	assert.Equal(p.t, "ALLOW", answer.JSON().Text("decision"), "%s", answer)
}
