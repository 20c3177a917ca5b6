package daemon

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
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

type governanceFiles struct {
	config *config.Governance
	policy *policy.Policy
}

func loadGovernance(path string, env Env) (files governanceFiles, err error) {
	if files.config, err = config.LoadGovernance(path, env.Flags); err == nil {
		files.policy, err = policy.Load(files.config.Policy)
	}
	return files, err
}

// StartGovernance starts the governance server of the config file at path. It is ready when this returns.
func StartGovernance(ctx context.Context, path string, env Env) (*Daemon, error) {
	readAt := time.Now()
	files, err := loadGovernance(path, env)
	if err != nil {
		return nil, err
	}
	return start(ctx, protocol.GovernanceID, &files.config.Common, env, func(d *Daemon) (peer, local http.Handler, err error) {
		store, err := ledger.Open(ctx, d.storeOptions())
		if err != nil {
			return nil, nil, err
		}
		d.onClose(store.Close)
		d.healthy = store.Healthy
		service := decision.New(decision.Options{
			Ledger: store, Policy: files.policy, Retention: files.config.Retention, Metrics: d.metrics, Tracer: d.tracer, Log: d.log,
		})
		d.onClose(service.Close)

		apps := &signedhttp.Directory{}
		revise := func(files governanceFiles) *revision {
			return &revision{common: &files.config.Common, files: append(files.config.Files(), files.config.Policy), apply: func() {
				parties := make([]*signedhttp.Party, len(files.config.Apps))
				for i, app := range files.config.Apps {
					parties[i] = signedhttp.NewParty(app.AppID, "", app.Keys)
				}
				service.SetPolicy(files.policy)
				apps.Replace(parties...)
			}}
		}
		d.reloader.begin(revise(files), readAt, func() (*revision, error) {
			files, err := loadGovernance(path, env)
			if err != nil {
				return nil, err
			}
			return revise(files), nil
		})

		local, guarded := d.localRouter()
		govapi.MountLocal(guarded.With(httpx.RequireBearer(d.isToken, d.badToken)), service, d.log)
		pages := console.New(console.Options{
			Ledger: store, Policy: service.Policy, Token: func() string { return string(d.secrets.Load().token) }, Refused: d.badToken, Log: d.log,
		})
		d.onClose(pages.Close)
		pages.Mount(guarded)
		return d.signedRouter(apps, govapi.SignedRoutes(service)), local, nil
	})
}
