package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/backend/process"
)

const (
	// pipeSize is the usual capacity of a pipe, and so the most that one read returns.
	pipeSize = 64 << 10
	// exitTime is how long a server may take to exit after its input is closed.
	exitTime = time.Second
	// maxReplies bounds the replies that wait for a server which sends requests but does not read.
	maxReplies = 16
)

// program is a connection to a process, with one message on each line of its standard input and output.
type program struct {
	opts    backend.Options
	process *process.Program
	kill    context.CancelFunc
	// wait returns once the process and its children are gone.
	wait func() process.Exit
	// output ends when the server can send no more. Its cause says why.
	output context.Context
	// writing has an element while a line is being written.
	writing    chan struct{}
	replies    errgroup.Group
	goroutines sync.WaitGroup

	mu      sync.Mutex
	pending map[int64]*pendingRequest
}

func startProgram(launcher *process.Launcher, run manifest.Run, opts backend.Options) (*program, error) {
	life, kill := context.WithCancel(context.Background())
	started, err := launcher.Start(life, run.MCP.Command, run.Dir, run.Env)
	if err != nil {
		kill()
		return nil, err
	}
	output, endOutput := context.WithCancelCause(context.Background())
	p := &program{
		opts:    opts,
		process: started,
		kill:    kill,
		wait:    sync.OnceValue(started.Wait),
		output:  output,
		writing: make(chan struct{}, 1),
		pending: map[int64]*pendingRequest{},
	}
	p.replies.SetLimit(maxReplies)
	// The wait also ends the output, which a child of the server could otherwise keep open.
	p.goroutines.Go(func() { p.wait() })
	p.goroutines.Go(func() {
		endOutput(async.Protect(func() error {
			p.readLines(life)
			return fmt.Errorf("the MCP server exited with %s before it answered", p.stop())
		}))
	})
	return p, nil
}

// readLines reads standard output to its end. A line that is too long or is not JSON-RPC affects only the request
// that it answers.
func (p *program) readLines(ctx context.Context) {
	// Servers print banners and logs where they should not. The lines are not logged, as they may quote a task.
	warn := sync.OnceFunc(func() {
		p.opts.Log.Warn().Msg("the MCP server wrote a line that is not JSON-RPC to standard output; " +
			"such lines are skipped, and belong on standard error")
	})
	lines := bufio.NewReaderSize(p.process.Stdout, pipeSize)
	for {
		line, tooLong, err := readLine(lines, p.opts.MaxAnswer)
		switch {
		case tooLong:
			number, _ := findResponse(line)
			p.complete(number, nil, httpx.ErrAnswerTooLarge)
		case err != nil && !jsontext.Value(line).IsValid(protocol.JSONOptions):
			// The process died in the middle of a line, so its request counts as interrupted.
		case len(bytes.TrimSpace(line)) > 0 && !p.receive(ctx, line):
			warn()
		}
		if err != nil {
			return
		}
	}
}

// readLine returns the next line in memory of its own. Of a line over the limit it returns only the start and the end.
func readLine(lines *bufio.Reader, limit int64) (line []byte, tooLong bool, err error) {
	var chunks [][]byte
	var size int64
	for {
		chunk, err := lines.ReadSlice('\n')
		size += int64(len(chunk))
		if size > limit && len(chunks) > 2 {
			chunks = slices.Delete(chunks, 1, len(chunks)-1)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.Join(append(chunks, chunk), nil), size > limit, err
		}
		chunks = append(chunks, bytes.Clone(chunk))
	}
}

// send writes one line. It returns when ctx ends, but a line that has been begun is still finished in the background,
// because half a line would spoil the next message.
func (p *program) send(ctx context.Context, message outgoing) error {
	line := append(protocol.Raw(message.encode()).OnOneLine(), '\n')
	select {
	case p.writing <- struct{}{}:
	case <-ctx.Done():
		return &backend.NotStarted{Cause: ctx.Err()}
	}
	written := make(chan error, 1)
	go func() {
		defer func() { <-p.writing }()
		n, err := p.process.Stdin.Write(line)
		if err != nil {
			// The server has closed its input, so it is of no more use. The reader learns how it ended.
			p.stop()
			<-p.output.Done()
			err = context.Cause(p.output)
		}
		if err != nil && n == 0 {
			err = fmt.Errorf("%w: %w", errSessionLost, err)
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

// stop asks the server to exit by closing its input. It kills the server if that does not happen soon.
func (p *program) stop() process.Exit {
	defer p.kill()
	_ = p.process.Stdin.Close()
	timer := time.AfterFunc(exitTime, p.kill)
	defer timer.Stop()
	return p.wait()
}

func (p *program) close() {
	p.stop()
	p.goroutines.Wait()
	_ = p.replies.Wait()
	p.process.Stdout.Close()
}
