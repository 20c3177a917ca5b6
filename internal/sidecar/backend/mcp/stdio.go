package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/backend/process"
)

const (
	// withHandshake is the last version of MCP that opens with `initialize`.
	withHandshake = "2025-11-25"
	// startTime is how long a server may take to start, which may include a package manager fetching it.
	startTime = 2 * time.Minute
)

// mcpOverStdio is run.mcp.command: one process, started by the first task and shared by all, and started again if it exits.
type mcpOverStdio struct {
	run   manifest.Run
	opts  backend.Options
	group *async.Group

	mu      sync.Mutex
	current *mcpLaunch
}

// mcpLaunch is one start of the server. Its session or its error is set before ready is closed.
type mcpLaunch struct {
	ready   chan struct{}
	session *mcpSession
	err     error
}

func newMCPOverStdio(run manifest.Run, opts backend.Options) *mcpOverStdio {
	return &mcpOverStdio{run: run, opts: opts, group: async.NewGroup()}
}

func (m *mcpOverStdio) session(ctx context.Context) (*mcpSession, error) {
	m.mu.Lock()
	launch := m.current
	if launch == nil {
		launch = &mcpLaunch{ready: make(chan struct{})}
		m.current = launch
		m.group.Go(func(ctx context.Context) { m.keep(ctx, launch) })
	}
	m.mu.Unlock()
	select {
	case <-launch.ready:
		return launch.session, launch.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// keep starts the server and sees it out. It belongs to no task, so one with a short deadline does not undo a slow start.
func (m *mcpOverStdio) keep(ctx context.Context, launch *mcpLaunch) {
	// Some older servers exit on any first message but `initialize`, so the newer opening is tried second.
	for _, version := range []string{withHandshake, ""} {
		starting, stop := context.WithTimeout(ctx, startTime)
		launch.session, launch.err = connectMCP(starting, m, version, m.opts)
		stop()
		if _, refused := errors.AsType[*jsonrpc.Error](launch.err); !refused {
			break
		}
	}
	if launch.err == nil {
		close(launch.ready)
		unhook := context.AfterFunc(ctx, func() { _ = launch.session.tap.Close() })
		_ = launch.session.client.Wait()
		if unhook() {
			m.opts.Log.Warn().
				Msg("the MCP server has exited, and the next task starts it again; its standard error is logged at level debug")
		}
	} else {
		launch.err = fmt.Errorf(
			"the MCP server did not start (its standard error is logged at level debug): %w",
			launch.err,
		)
		defer close(launch.ready)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current = nil
}

func (m *mcpOverStdio) release(*mcpSession, *mcpCall, error) {}

func (m *mcpOverStdio) close() { m.group.Close() }

// Connect starts the process, as an mcp.Transport.
func (m *mcpOverStdio) Connect(context.Context) (mcp.Connection, error) {
	life, kill := context.WithCancel(context.Background())
	p := process.New(life, m.run.MCP.Command, m.run)
	// The pipe is not the command's own, which would be closed at the exit with the last answer unread.
	stdout, theirs, err := os.Pipe()
	if err != nil {
		kill()
		return nil, err
	}
	defer theirs.Close()
	p.Stdout = theirs
	stdin, err := p.StdinPipe()
	if err == nil {
		err = p.Launch()
	}
	if err != nil {
		kill()
		stdout.Close()
		answer, err := p.CannotStart(err, m.opts.Log)
		if err == nil {
			err = backend.Verdict{answer}
		}
		return nil, err
	}
	c := &mcpPipes{
		stdin: stdin, stdout: stdout, lines: bufio.NewReaderSize(stdout, 64<<10), limit: m.opts.MaxAnswer,
		turn: make(chan struct{}, 1), kill: kill, exited: make(chan struct{}), log: m.opts.Log,
	}
	go func() {
		defer close(c.exited)
		p.Finish(m.opts.Log)
		_ = stdout.SetReadDeadline(time.Now().Add(process.PipeGrace))
	}()
	return c, nil
}

// mcpPipes is an mcp.Connection to a process. The SDK's own would end every call for one line
// that is too long or is not JSON, and cannot give up a write to a server that is not reading.
type mcpPipes struct {
	stdin  io.WriteCloser
	stdout *os.File
	lines  *bufio.Reader
	limit  int64
	// turn is held by the one who is writing.
	turn   chan struct{}
	kill   context.CancelFunc
	exited chan struct{}
	log    zerolog.Logger
	warned sync.Once
}

func (c *mcpPipes) SessionID() string { return "" }

func (c *mcpPipes) Read(context.Context) (jsonrpc.Message, error) {
	for {
		line, err := backend.ReadLine(c.lines, c.limit)
		if errors.Is(err, httpx.ErrAnswerTooLarge) {
			if id, ok := c.skip(line); ok {
				return &jsonrpc.Response{ID: id, Error: backend.Verdict{backend.TooLarge(c.limit)}}, nil
			}
			continue
		}
		if err != nil {
			return nil, err
		}
		if message, err := jsonrpc.DecodeMessage(line); err == nil {
			return message, nil
		}
		if response := spoiledResponse(line); response != nil {
			return response, nil
		}
		// Servers print banners and logs where they should not. They may hold payloads.
		if len(bytes.TrimSpace(line)) > 0 {
			c.warned.Do(func() {
				c.log.Warn().
					Msg("the MCP server wrote a line that is not JSON-RPC to standard output; such lines are skipped, and belong on standard error")
			})
		}
	}
}

// messageStart finds a message in a line, and the key that tells a response from a request.
var messageStart = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\{\s*(?:"(?:jsonrpc|id)"\s*:\s*[\d".]+\s*,\s*)*"(result|error|method)"\s*:`)
})

// spoiledResponse fails the call that an unreadable line answered. It is nil for other lines, such as a record that a tool printed.
func spoiledResponse(line []byte) *jsonrpc.Response {
	at := messageStart().FindSubmatchIndex(line)
	if at == nil || string(line[at[2]:at[3]]) == "method" || !bytes.Contains(line, []byte(`"jsonrpc"`)) {
		return nil
	}
	id, ok := answered(line[at[0]:], line[max(len(line)-process.MaxTail, at[0]):])
	if !ok {
		return nil
	}
	cause := "is not valid JSON-RPC; JSON has no NaN or Infinity, which Python's json.dumps writes"
	if len(bytes.TrimSpace(line[:at[0]])) > 0 {
		cause = "has other output before it on its line; the server must print to standard error only"
	}
	return &jsonrpc.Response{
		ID:    id,
		Error: backend.Verdict{backend.Failed(protocol.CodeResultInvalid, "the MCP server's response %s", cause)},
	}
}

// responseID finds a response's own id, which can only be before its result or after it.
var responseID = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(
		`^\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*(\d+)|[^\\]"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*$`,
	)
})

// skip discards the rest of a line that is too long, and says which call it answered.
func (c *mcpPipes) skip(begun []byte) (jsonrpc.ID, bool) {
	var end process.Tail
	_, _ = end.Write(begun[max(len(begun)-process.MaxTail, 0):])
	for more := !bytes.HasSuffix(begun, []byte("\n")); more; {
		chunk, err := c.lines.ReadSlice('\n')
		_, _ = end.Write(chunk)
		more = errors.Is(err, bufio.ErrBufferFull)
	}
	return answered(begun, end)
}

// answered says which call a response is for, from its two ends.
func answered(begun, end []byte) (jsonrpc.ID, bool) {
	match := responseID().FindSubmatch(slices.Concat(begun[:min(len(begun), process.MaxTail)], end))
	if match == nil {
		return jsonrpc.ID{}, false
	}
	number, _ := strconv.ParseFloat(string(match[1])+string(match[2]), 64)
	id, err := jsonrpc.MakeID(number)
	return id, err == nil
}

// Write returns when ctx ends, but a line that has been begun is finished, and a cancel is never dropped.
func (c *mcpPipes) Write(ctx context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	request, _ := message.(*jsonrpc.Request)
	call := callOf(ctx)
	isCall := call != nil && request != nil && request.IsCall()
	line = append(line, '\n')
	if isCall {
		line = call.complete(line)
		select {
		case c.turn <- struct{}{}:
			call.sent.Store(true)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	written := make(chan error, 1)
	go func() {
		if !isCall {
			c.turn <- struct{}{}
		}
		defer func() { <-c.turn }()
		n, err := c.stdin.Write(line)
		if isCall && n == 0 {
			call.sent.Store(false)
		}
		written <- err
	}()
	select {
	case err := <-written:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close asks the server to exit by closing its input, and then kills its group.
func (c *mcpPipes) Close() error {
	_ = c.stdin.Close()
	select {
	case <-c.exited:
	case <-time.After(process.PipeGrace):
	}
	c.kill()
	<-c.exited
	return c.stdout.Close()
}
