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

	"imdp/internal/capability/manifest"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/backend/process"
)

const (
	// pipeSize is the usual capacity of a pipe, and so the most that one read returns.
	pipeSize = 64 << 10
	// exitTime is how long a server may take to exit after its input is closed.
	exitTime = time.Second
)

// program is a connection to a process, with one message on each line of its standard input and output.
type program struct {
	*stream
	opts    backend.Options
	process *process.Program
	kill    context.CancelFunc
	// writing has an element while a line is being written.
	writing chan struct{}
	// exited is closed once the process and its children are gone. Then exit is set.
	exited     chan struct{}
	exit       process.Exit
	goroutines sync.WaitGroup
}

func startProgram(launcher *process.Launcher, run manifest.Run, opts backend.Options) (*program, error) {
	life, kill := context.WithCancel(context.Background())
	started, err := launcher.Start(life, run.MCP.Command, run.Dir, run.Env)
	if err != nil {
		kill()
		return nil, err
	}
	p := &program{
		opts:    opts,
		process: started,
		kill:    kill,
		writing: make(chan struct{}, 1),
		exited:  make(chan struct{}),
	}
	p.stream = newStream(p.send)
	p.goroutines.Go(func() {
		defer close(p.exited)
		p.exit = started.Wait()
	})
	p.goroutines.Go(func() {
		p.run(func() error {
			p.readLines(life)
			p.stop()
			return fmt.Errorf("the MCP server exited with %s before it answered", p.exit)
		})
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
		if tooLong {
			number, _ := findResponse(line)
			p.complete(number, nil, backend.Failure{Answer: backend.TooLarge(p.opts.MaxAnswer)})
		} else if len(bytes.TrimSpace(line)) > 0 && (err == nil || isWhole(line)) && !p.receive(ctx, line) {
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

// isWhole reports whether the last line, which has no line break, is complete. If not, the process died while writing.
func isWhole(line []byte) bool {
	_, err := decode(line)
	return err == nil
}

// send writes one line. It returns when ctx ends, but a line that has been begun is still finished in the background,
// because half a line would spoil the next message.
func (p *program) send(ctx context.Context, message outgoing) error {
	line := append(withoutLineBreaks(message.encode()), '\n')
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
			<-p.ended
			err = p.err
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

// withoutLineBreaks replaces the line breaks in a JSON text with spaces. They can only be between tokens.
func withoutLineBreaks(text []byte) []byte {
	for _, lineBreak := range []byte{'\n', '\r'} {
		if bytes.IndexByte(text, lineBreak) >= 0 {
			text = bytes.ReplaceAll(text, []byte{lineBreak}, []byte{' '})
		}
	}
	return text
}

// stop asks the server to exit by closing its input. It kills the server if that does not happen soon.
func (p *program) stop() {
	_ = p.process.Stdin.Close()
	timer := time.AfterFunc(exitTime, p.kill)
	defer timer.Stop()
	<-p.exited
	p.kill()
}

func (p *program) close() {
	p.stop()
	p.goroutines.Wait()
	p.process.Stdout.Close()
}
