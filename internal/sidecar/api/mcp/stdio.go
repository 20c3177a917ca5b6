package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
)

// maxLine bounds one message on standard input. The sidecar applies its own, lower limit, and a call that is over
// that one gets a tool error.
const maxLine = 1 << 30

// Stdio are the streams of `imdp mcp`. The client writes to In and reads Out.
type Stdio struct {
	In       io.Reader
	Out, Log io.Writer
}

// UserTokenFunc returns the user's token, or "". It is called for each delegation, so that the token can be refreshed.
type UserTokenFunc func() (protocol.UserToken, error)

// ServeStdio serves one client until it leaves or ctx ends. Neither of these cancels a delegation.
func ServeStdio(
	ctx context.Context, client *localclient.Client, userToken UserTokenFunc, version string, streams Stdio,
) error {
	return serveLines(ctx, remote{client, userToken}, version, streams)
}

func serveLines(ctx context.Context, via sidecar, version string, streams Stdio) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s := newServer(ctx, version, zerolog.New(streams.Log))
	// Clients of MCP before 2026-07-28 are told of changes without asking for that.
	watching.Go(func() { s.watch(ctx, via) })
	lines := &lineConnection{streams: streams, messages: make(chan jsonrpc.Message), batches: map[jsonrpc.ID]*batch{}}
	err := s.Run(withCaller(ctx, &caller{sidecar: via}), lines)
	if errors.Is(err, context.Canceled) || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// lineConnection carries one message on each line. It replaces the SDK's stdio transport, which ends the session at
// the first line that it cannot read.
type lineConnection struct {
	streams  Stdio
	messages chan jsonrpc.Message
	// open ends when the input ends or the connection is closed. Its cause says which.
	open    context.Context
	end     context.CancelCauseFunc
	writing sync.Mutex

	mu sync.Mutex
	// batches has the batch of each request that arrived in one and has no response yet.
	batches map[jsonrpc.ID]*batch
}

func (c *lineConnection) Connect(context.Context) (mcp.Connection, error) {
	c.open, c.end = context.WithCancelCause(context.Background())
	// A read of standard input cannot be interrupted, so nothing waits for this goroutine.
	go c.readLines()
	return c, nil
}

func (c *lineConnection) readLines() {
	defer c.end(io.EOF)
	lines := bufio.NewScanner(c.streams.In)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		messages, err := c.decodeLine(line)
		if err != nil {
			// If the answer cannot be written, the client has gone, and the input ends too.
			_ = c.writeLine(refuseLine(line))
		}
		for _, message := range messages {
			select {
			case c.messages <- message:
			case <-c.open.Done():
				return
			}
		}
	}
	if err := lines.Err(); err != nil {
		c.end(fmt.Errorf("reading standard input: %w", err))
	}
}

// syntaxOnly lets duplicate keys pass. In a tool's arguments they become a tool error later.
var syntaxOnly = json.JoinOptions(protocol.JSONOptions, jsontext.AllowDuplicateNames(true))

func (c *lineConnection) decodeLine(line jsontext.Value) ([]jsonrpc.Message, error) {
	if line.Kind() == '[' {
		return c.decodeBatch(line)
	}
	// The SDK would read the first value and ignore the rest of the line.
	if !line.IsValid(syntaxOnly) {
		return nil, errors.New("the line is not JSON")
	}
	message, err := jsonrpc.DecodeMessage(protectContent(line.Clone()))
	if err != nil {
		return nil, err
	}
	return []jsonrpc.Message{message}, nil
}

// refuseLine makes the response to a line that is not a message. The SDK cannot encode it, because its id may be null.
func refuseLine(line jsontext.Value) []byte {
	problem := jsonrpc.Error{
		Code:    jsonrpc.CodeParseError,
		Message: "the line is not JSON; write each message on one line",
	}
	var request struct {
		ID protocol.Raw `json:"id"`
	}
	if line.IsValid(syntaxOnly) {
		problem = jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: `a message must have "jsonrpc": "2.0"`}
		_ = protocol.Unmarshal(line, &request) // Without an id, the response has null.
	}
	const response = `{"jsonrpc":"2.0","id":%s,"error":%s}`
	return fmt.Appendf(nil, response, protocol.Marshal(request.ID), protocol.Marshal(problem))
}

func (c *lineConnection) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case message := <-c.messages:
		return message, nil
	case <-c.open.Done():
		return nil, context.Cause(c.open)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *lineConnection) Write(_ context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if response, ok := message.(*jsonrpc.Response); ok && err == nil {
		line = c.collect(response.ID, line)
	}
	if line == nil || err != nil {
		return err
	}
	return c.writeLine(line)
}

func (c *lineConnection) writeLine(line []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := c.streams.Out.Write(append(line, '\n'))
	return err
}

func (c *lineConnection) Close() error {
	c.end(io.EOF)
	return nil
}

func (c *lineConnection) SessionID() string { return "" }
