package mcp

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/client/localclient"
)

// maxLine bounds one message on standard input. The sidecar applies its own limit, and a call past that gets a tool error.
const maxLine = 1 << 30

// ServeStdio serves one client on standard input and output, until that client leaves or ctx ends. Neither cancels a delegation.
func ServeStdio(ctx context.Context, client *localclient.Client, version string) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s, via := newServer(ctx, version), remote{client}
	// Clients of MCP before 2026-07-28 hear of changes without asking to.
	watching.Go(func() { s.watch(ctx, via) })
	err := s.Run(withVisit(ctx, &visit{sidecar: via}), &mcp.StdioTransport{MaxLineLength: maxLine})
	if errors.Is(err, context.Canceled) || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
