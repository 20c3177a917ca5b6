package daemon

import (
	"context"
	"sync"

	"imdp/internal/protocol"
)

// Starter is StartSidecar or StartGovernance.
type Starter func(ctx context.Context, path string, env Env) (*Daemon, error)

// Set is the daemons of one process.
type Set []*Daemon

// StartSet starts the governance server, unless its path is empty, and the sidecars: all of them or none.
func StartSet(ctx context.Context, governance string, sidecars []string, env Env) (set Set, err error) {
	add := func(start Starter, path string) {
		if err != nil || path == "" {
			return
		}
		var d *Daemon
		if d, err = start(ctx, path, env); err == nil {
			set = append(set, d)
		}
	}
	add(StartGovernance, governance)
	for _, path := range sidecars {
		add(StartSidecar, path)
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
