// Package governance connects the parts of the governance server to one another, as its config file describes.
package governance

import (
	"context"
	"net/http"
	"time"

	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/console"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/config"
	"imdp/internal/platform/daemon"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

type governanceFiles struct {
	config *config.Governance
	policy *policy.Policy
}

func loadGovernance(path string, env daemon.Env) (files governanceFiles, err error) {
	if files.config, err = config.LoadGovernance(path, env.Flags); err == nil {
		files.policy, err = policy.Load(files.config.Policy)
	}
	return files, err
}

// Start starts the governance server of the config file at path. It is ready when this returns.
func Start(ctx context.Context, path string, env daemon.Env) (*daemon.Daemon, error) {
	readAt := time.Now()
	files, err := loadGovernance(path, env)
	if err != nil {
		return nil, err
	}
	return daemon.Start(
		ctx,
		protocol.GovernanceID,
		&files.config.Common,
		env,
		func(d *daemon.Daemon) (peer, local http.Handler, err error) {
			store, err := ledger.Open(ctx, d.StoreOptions())
			if err != nil {
				return nil, nil, err
			}
			d.OnClose(store.Close)
			d.Healthy = store.Healthy
			service := decision.New(decision.Options{
				Ledger:    store,
				Policy:    files.policy,
				Retention: files.config.Retention,
				Metrics:   d.Metrics,
				Tracer:    d.Tracer,
				Log:       d.Log,
			})
			d.OnClose(service.Close)

			apps := &signedhttp.Directory{}
			revise := func(files governanceFiles) *daemon.Revision {
				return &daemon.Revision{
					Common: &files.config.Common,
					Files:  append(files.config.Files(), files.config.Policy),
					Apply: func() {
						parties := make([]*signedhttp.Party, len(files.config.Apps))
						for i, app := range files.config.Apps {
							parties[i] = signedhttp.NewParty(app.AppID, "", app.Keys)
						}
						service.SetPolicy(files.policy)
						apps.Replace(parties...)
					},
				}
			}
			d.BeginReloads(revise(files), readAt, func() (*daemon.Revision, error) {
				files, err := loadGovernance(path, env)
				if err != nil {
					return nil, err
				}
				return revise(files), nil
			})

			local, guarded := d.LocalRouter()
			govapi.MountLocal(guarded.With(httpx.RequireBearer(d.IsToken, d.BadToken)), service, d.Log)
			pages := console.New(console.Options{
				Ledger: store, Policy: service.Policy, Token: d.Token, Refused: d.BadToken, Log: d.Log,
			})
			d.OnClose(pages.Close)
			pages.Mount(guarded)
			return d.SignedRouter(apps, govapi.SignedRoutes(service)), local, nil
		},
	)
}
