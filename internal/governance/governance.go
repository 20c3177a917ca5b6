// Package governance connects the parts of the governance server to one another, as its config file describes.
// It is the only package that knows all of them.
package governance

import (
	"cmp"
	"context"
	"net/http"
	"time"

	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/console"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/governance/policy"
	"imdp/internal/governance/users"
	"imdp/internal/platform/config"
	"imdp/internal/platform/daemon"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// server holds the parts of the governance server that a reload changes.
type server struct {
	daemon     *daemon.Daemon
	configPath string
	// policyPath is the latest path of the policy that could be read from the config.
	policyPath string
	service    *decision.Service
	apps       *apps
	operators  operator.Roster
}

// Start starts the governance server of the config file at path. It is ready when this returns.
func Start(ctx context.Context, path string, env daemon.Env) (*daemon.Daemon, error) {
	readAt := time.Now()
	cfg, err := config.LoadGovernance(path, env.Flags)
	if err != nil {
		return nil, err
	}
	rules, err := policy.Load(cfg.Policy)
	if err != nil {
		return nil, err
	}
	clientTLS, err := cfg.TLS.Client()
	if err != nil {
		return nil, err
	}
	build := func(d *daemon.Daemon) (daemon.Service, error) {
		// Governance calls only the issuers of tokens and the receivers of notifications.
		outbound := httpx.NewOutbound(clientTLS, time.Minute, env.Version)
		d.OnClose(outbound.CloseIdleConnections)
		store, err := ledger.Open(ctx, d.StoreOptions())
		if err != nil {
			return daemon.Service{}, err
		}
		d.OnClose(store.Close)
		d.SendNotifications(store.Notifications(), outbound)
		apps, err := openApps(ctx, d, store)
		if err != nil {
			return daemon.Service{}, err
		}
		apps.hub.SetPolicy(rules)
		checker := &users.Checker{Transport: outbound, Log: d.Log}
		d.OnClose(checker.Close)
		service := decision.New(decision.Options{
			Ledger:       store,
			ApprovalPage: d.LocalURL + console.ApprovalPage,
			BudgetsPage:  d.LocalURL + console.BudgetsPage,
			Policy:       rules,
			Users:        checker,
			Retention:    cfg.Retention,
			KnownApp:     func(appID string) bool { return apps.parties.Find(appID) != nil },
			KeyOf:        apps.keyOf,
			Metrics:      d.Metrics,
			Tracer:       d.Tracer,
			Log:          d.Log,
		})
		d.OnClose(service.Close)

		// The policy reloads on its own, so that a fault in the config cannot keep a stricter policy out of force.
		s := &server{daemon: d, configPath: path, policyPath: cfg.Policy, service: service, apps: apps}
		d.Watch("policy", []string{path, cfg.Policy}, readAt, s.reloadPolicy)
		d.BeginReloads(s.revision(cfg), readAt, s.loadConfig)

		return daemon.Service{
			Signed:  d.SignedRouter(&apps.parties, append(govapi.SignedRoutes(service), govapi.WatchRoute(apps.hub))),
			Local:   s.localRouter(store, outbound),
			Healthy: store.Healthy,
			// The listener would wait for the watches that are being held.
			Drain: func(context.Context) { apps.hub.Close() },
		}, nil
	}
	return daemon.Start(ctx, protocol.GovernanceID, &cfg.Common, env, build)
}

// localRouter serves the operator's API and the console.
func (s *server) localRouter(store *ledger.Store, outbound http.RoundTripper) http.Handler {
	d := s.daemon
	router, guarded := d.LocalRouter()
	operators := guarded.With(operator.Authenticate(s.operators.Holder, d.ReportBadToken))
	govapi.MountLocal(operators, s.service, d.Log)
	govapi.MountApps(operators, store, d.Log)
	pages := console.New(console.Options{
		Ledger:         store,
		Service:        s.service,
		Operators:      &s.operators,
		Issuer:         &operator.Issuer{Transport: outbound},
		PublicURL:      d.LocalURL,
		ReloadFailures: d.ReloadFailures,
		NotifyProblems: d.NotifyProblems,
		Refused:        d.ReportBadToken,
		Log:            d.Log,
	})
	d.OnClose(pages.Close)
	pages.Mount(guarded)
	return router
}

// reloadPolicy puts the policy file in force. It watches the config too, which may come to name another file.
func (s *server) reloadPolicy() (files []string, err error) {
	s.policyPath = cmp.Or(config.LoadPolicyPath(s.configPath, s.daemon.Env.Flags), s.policyPath)
	rules, err := policy.Load(s.policyPath)
	if err != nil {
		return nil, err
	}
	s.service.SetPolicy(rules)
	s.apps.hub.SetPolicy(rules)
	return []string{s.configPath, s.policyPath}, nil
}

func (s *server) loadConfig() (*daemon.Revision, error) {
	// The operators are replaced first, so that a fault elsewhere does not block the removal of one.
	cfg, err := config.LoadGovernance(s.configPath, s.daemon.Env.Flags)
	if err != nil {
		if access, err := config.LoadAccess(s.configPath, s.daemon.Env.Flags); err == nil {
			s.operators.Replace(access)
		}
		return nil, err
	}
	s.operators.Replace(cfg.Access)
	return s.revision(cfg), nil
}

func (s *server) revision(cfg *config.Governance) *daemon.Revision {
	return &daemon.Revision{Common: &cfg.Common, Files: cfg.Files(), Apply: func() {
		s.operators.Replace(cfg.Access)
		s.apps.setConfig(cfg)
		s.service.SetUsers(cfg.Users)
	}}
}
