package mcp

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/protocol"
)

// This file serves JSON-RPC batches, which a server of MCP 2025-03-26 must accept. Over HTTP the SDK splits a batch
// and joins its responses.

// callInBatch runs one of the calls of an HTTP request, which all run at the same time. Each has its own room in memory
// while it loads its result. The responses wait outside the budget, so together they carry at most 1 MiB of results.
func (s *server) callInBatch(ctx context.Context, c *caller, request *mcp.CallToolRequest) mcp.Result {
	via := *c.sidecar.(*inProcess)
	via.caller.Hold = via.originator.NewHold()
	defer via.caller.Hold.Release()
	o := s.call(ctx, &caller{sidecar: &via, exchange: c.exchange}, request)
	// No revision of MCP has both batches and forms.
	o.form = nil
	if o.Result != nil && c.exchange.batchResults.Add(int64(len(o.Result.Data))) > maxTextResult {
		o.Result = nil
		o.Advice = sentences(o.Advice, "The result does not fit in this batch. Call "+resultTool+" for it, on its own.")
	}
	return o.render(nil)
}

// batch collects the responses to the requests that arrived on one line, because they must leave on one line.
type batch struct {
	size      int
	responses []jsontext.Value
}

// decodeBatch returns the messages of a batch, and notes which responses belong to it. One bad message fails them all.
func (c *lineConnection) decodeBatch(line []byte) ([]jsonrpc.Message, error) {
	var items []jsontext.Value
	if json.Unmarshal(line, &items, syntaxOnly) != nil || len(items) == 0 {
		return nil, errors.New("the batch has no messages")
	}
	var messages []jsonrpc.Message
	for _, item := range items {
		message, err := jsonrpc.DecodeMessage(item)
		if err != nil {
			return nil, err
		}
		messages = append(messages, message)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	b := &batch{}
	for _, message := range messages {
		if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() && c.batches[request.ID] == nil {
			c.batches[request.ID] = b
			b.size++
		}
	}
	return messages, nil
}

// collect returns the line to write for a response. That is nil while the rest of its batch is missing.
func (c *lineConnection) collect(id jsonrpc.ID, response []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.batches[id]
	if b == nil {
		return response
	}
	delete(c.batches, id)
	b.responses = append(b.responses, response)
	if len(b.responses) < b.size {
		return nil
	}
	return protocol.Marshal(b.responses)
}
