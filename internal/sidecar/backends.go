package sidecar

import (
	"imdp/internal/capability/manifest"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/backend/a2a"
	"imdp/internal/sidecar/backend/command"
	"imdp/internal/sidecar/backend/http"
	"imdp/internal/sidecar/backend/mcp"
)

// NewBackend makes the back end that a capability's `run` names. It connects to nothing yet, so a sidecar can start
// before its agent does.
func NewBackend(capability *manifest.Capability, opts backend.Options) backend.Backend {
	opts.Log = opts.Log.With().Str("capability_id", capability.ID).Logger()
	switch run := capability.Run; {
	case len(run.Command) > 0:
		return command.New(capability, opts)
	case run.MCP != nil:
		return mcp.New(capability, opts)
	case run.A2A != nil:
		return a2a.New(capability, opts)
	default:
		return http.New(capability, opts)
	}
}
