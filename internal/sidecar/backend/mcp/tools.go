package mcp

import (
	"context"
	"errors"
	"fmt"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

const (
	// maxPages and maxListSize stop a server whose list of tools has no end.
	maxPages    = 1000
	maxListSize = 64 << 20
)

// tool is an item of tools/list. Its schemas stay exactly as the server wrote them.
type tool struct {
	Name         string       `json:"name"`
	Description  string       `json:"description"`
	InputSchema  protocol.Raw `json:"inputSchema"`
	OutputSchema protocol.Raw `json:"outputSchema"`
}

// Describe lists the server's tools.
func (b *toolBackend) Describe(ctx context.Context) ([]backend.Offer, error) {
	var tools []tool
	err := b.withSession(ctx, nil, func(s *session) (err error) {
		tools, err = s.listTools(ctx, nil)
		return err
	})
	if failure, failed := errors.AsType[backend.Failure](err); failed && failure.Answer.Cause != "" {
		err = fmt.Errorf("%w; %s", err, failure.Answer.Cause)
	}
	if err != nil {
		return nil, backend.RedactError(b.run, b.withStderr(err))
	}
	offers := make([]backend.Offer, len(tools))
	for i, t := range tools {
		offers[i] = backend.Offer{
			Name:         t.Name,
			Description:  t.Description,
			InputSchema:  t.InputSchema,
			OutputSchema: t.OutputSchema,
			TakesData:    true,
		}
	}
	return offers, nil
}

// listTools reads every page of tools/list.
func (s *session) listTools(ctx context.Context, memory *httpx.Hold) ([]tool, error) {
	var tools []tool
	var cursor protocol.Raw
	size := 0
	for page := 0; page < maxPages && size < maxListSize; page++ {
		res, err := s.request(ctx, methodListTools, params{Cursor: cursor}, &request{memory: memory})
		if err != nil {
			return nil, err
		}
		tools = append(tools, res.Tools...)
		cursor = res.NextCursor
		if cursor == nil || string(cursor) == `""` {
			return tools, nil
		}
		size += res.size
	}
	return nil, errors.New("the MCP server's list of tools does not end")
}
