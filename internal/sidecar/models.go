package sidecar

import (
	"crypto/tls"

	"github.com/go-chi/chi/v5"

	"imdp/internal/platform/httpx"
	localapi "imdp/internal/sidecar/api/local"
	modelsapi "imdp/internal/sidecar/api/models"
	"imdp/internal/sidecar/modelclient"
)

// newModelClient returns a client with connections of its own, and no gateways yet.
func (s *sidecar) newModelClient(tlsConfig *tls.Config) *modelclient.Client {
	transport := httpx.NewOutbound(tlsConfig, peerIdle, s.Env.Version)
	// Each stream keeps a connection, and thousands may be open, so their buffers are the small default ones.
	transport.WriteBufferSize = 0
	s.OnClose(transport.CloseIdleConnections)
	return &modelclient.Client{Transport: transport}
}

// mountModels adds the metered endpoints to the local listener.
func (s *sidecar) mountModels(router chi.Router, local *localapi.API) {
	warnings := httpx.NewWarnings(s.Log)
	s.OnClose(warnings.Close)
	api := &modelsapi.API{
		Task:     local.RunningTask,
		Accounts: s.accounts,
		Gateways: s.gateways,
		Limits:   s.Config.Limits,
		Bodies:   s.NewBodies(),
		Answers:  s.NewBudget(peerPatience),
		Metrics:  s.Metrics,
		Tracer:   s.Tracer,
		Log:      s.Log,
		Warnings: warnings,
	}
	api.Mount(router)
}
