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

// StartSet starts the governance server, unless its path is empty, and the sidecars: all of them or none.
func StartSet(ctx context.Context, governanceConfig string, sidecars []string, env daemon.Env) (set Set, err error) {
	add := func(start Starter, path string) {
		if err != nil || path == "" {
			return
		}
		var d *daemon.Daemon
		if d, err = start(ctx, path, env); err == nil {
			set = append(set, d)
		}
	}
	add(governance.Start, governanceConfig)
	for _, path := range sidecars {
		add(sidecar.Start, path)
	}
	if err != nil {
		set.Stop(ctx)
		return nil, err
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
