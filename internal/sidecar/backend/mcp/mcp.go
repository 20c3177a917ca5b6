// Package mcp calls a tool of an MCP server for each task (run.mcp).
package mcp

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// mcpBackend is run.mcp.
type mcpBackend struct {
	run    *manifest.MCPRun
	output *scope.Schema
	server mcpServer
}

// mcpServer is a way to reach an MCP server.
type mcpServer interface {
	// session returns one that is ready for a call. Its error is a verdict, or else means that the server is down.
	session(ctx context.Context) (*mcpSession, error)
	// release follows each session's call, with the call's error.
	release(session *mcpSession, call *mcpCall, err error)
	close()
}

// New makes the back end. It connects to nothing yet.
func New(capability *manifest.Capability, opts backend.Options) backend.Backend {
	run, output := capability.Run, capability.OutputSchema()
	if run.MCP.URL != "" {
		return &mcpBackend{run.MCP, output, newMCPOverHTTP(run, opts)}
	}
	return &mcpBackend{run.MCP, output, newMCPOverStdio(run, opts)}
}

func (b *mcpBackend) Run(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	task, progress := attempt.Task, attempt.Progress
	return backend.Settle(b.call(ctx, task, progress))
}

func (b *mcpBackend) call(
	ctx context.Context,
	task *agentapi.Task,
	progress func(agentapi.Progress),
) (*agentapi.Answer, error) {
	arguments, err := b.arguments(task.Context)
	if err != nil {
		return nil, err
	}
	session, err := b.server.session(ctx)
	if err != nil {
		return nil, backend.NotBegun(err)
	}
	params := &mcp.CallToolParams{Name: b.run.Tool, Meta: mcp.Meta{backend.TaskKey: backend.TaskMetadata(task)}}
	if task.Traceparent != "" {
		params.Meta["traceparent"] = task.Traceparent
	}
	call := newMCPCall(arguments, progress)
	result, err := session.callTool(ctx, call, params)
	b.server.release(session, call, err)
	if err != nil {
		return nil, err
	}
	return toolAnswer(result, b.output), nil
}

// arguments is the whole context or, with run.mcp.arguments, the value of that context type.
func (b *mcpBackend) arguments(given protocol.Raw) (protocol.Raw, error) {
	if b.run.Arguments != "" && given != nil {
		var byType map[string]protocol.Raw
		if err := protocol.Unmarshal(given, &byType); err != nil {
			return nil, backend.Verdict{backend.ContextRefused("", err.Message)}
		}
		given = byType[b.run.Arguments]
	}
	switch {
	case given == nil:
		return protocol.Raw("{}"), nil
	case !given.IsObject():
		return nil, backend.Verdict{
			backend.ContextRefused("/"+b.run.Arguments, "must be an object, since it is the arguments of an MCP tool"),
		}
	}
	return given, nil
}

func (b *mcpBackend) Close() { b.server.close() }
