// Package launch starts and stops the daemons that one command runs.
package launch

import (
	"context"
	"sync"

	"imdp/internal/governance"
	"imdp/internal/platform/daemon"
	"imdp/internal/protocol"
	"imdp/internal/sidecar"
)

// Starter is sidecar.Start or governance.Start.
type Starter func(ctx context.Context, path string, env daemon.Env) (*daemon.Daemon, error)

// Set is the daemons of one process.
type Set []*daemon.Daemon

// StartSet starts the governance server, unless its path is empty, and then the sidecars.
// If one of them cannot start, it stops the others.
func StartSet(ctx context.Context, governanceConfig string, sidecarConfigs []string, env daemon.Env) (Set, error) {
	var set Set
	if governanceConfig != "" {
		d, err := governance.Start(ctx, governanceConfig, env)
		if err != nil {
			return nil, err
		}
		set = append(set, d)
	}
	for _, path := range sidecarConfigs {
		d, err := sidecar.Start(ctx, path, env)
		if err != nil {
			set.Stop(ctx)
			return nil, err
		}
		set = append(set, d)
	}
	return set, nil
}

// Stop stops the sidecars together, and then governance, which they need while they drain.
func (s Set) Stop(ctx context.Context) {
	var sidecars sync.WaitGroup
	for _, d := range s {
		if d.AppID != protocol.GovernanceID {
			sidecars.Go(func() { d.Stop(ctx) })
		}
	}
	sidecars.Wait()
	for _, d := range s {
		d.Stop(ctx)
	}
}
