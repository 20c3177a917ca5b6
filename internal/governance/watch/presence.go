package watch

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

const (
	// Signs of life are stored every storeEvery, but a change that an operator may be waiting for after storeChanges.
	storeEvery   = 10 * time.Second
	storeChanges = 500 * time.Millisecond
	// liveFor is how long a process counts as watching after its watch arrived.
	liveFor = protocol.WatchHold + storeEvery + 15*time.Second
	// hangUpGrace is how long a process still counts after its connection closed, which a proxy may have caused.
	hangUpGrace = 2 * time.Second
	pruneEvery  = 5 * time.Minute
	// unnamed stands for a process that gave no name.
	unnamed = "-"
)

// presence collects the signs of life of sidecars, and stores them in one transaction now and then.
type presence struct {
	opts    Options
	changed async.Signal
	// Only run uses these two. Noted is when each app's other messages were last looked at.
	noted, pruned time.Time

	mu sync.Mutex
	// pending holds, by app and process, what has not been stored yet.
	pending map[string]map[string]ledger.Presence
}

func newPresence(opts Options) *presence {
	return &presence{
		opts: opts, changed: async.NewSignal(), pruned: time.Now(), pending: map[string]map[string]ledger.Presence{},
	}
}

// arrived notes a watch.
func (p *presence) arrived(appID string, key *signedhttp.Key, w *protocol.Watch) ledger.Presence {
	now := p.opts.Ledger.Now()
	sign := ledger.Presence{
		AppID:            appID,
		Process:          cmp.Or(w.Process, unnamed),
		Version:          w.Version,
		DirectoryVersion: ledger.NoDirectory,
		HeardAt:          now.UnixMilli(),
		LiveUntil:        now.Add(liveFor).UnixMilli(),
	}
	if w.WantsDirectory {
		sign.DirectoryVersion = w.DirectoryVersion
	}
	if key.From != nil {
		sign.SignsWith = ledger.KeyPair{PublicKey: key.From.Theirs.String(), GovernanceKey: key.From.Own.String()}
	}
	p.add(sign)
	if w.NoWait {
		// A sidecar does not wait when it has just connected, or has just been given a directory.
		p.changed.Raise()
	}
	return sign
}

// hungUp notes that the connection of a watch has closed.
func (p *presence) hungUp(sign ledger.Presence) {
	sign.LiveUntil = p.opts.Ledger.Now().Add(hangUpGrace).UnixMilli()
	p.add(sign)
	p.changed.Raise()
}

func (p *presence) add(sign ledger.Presence) {
	p.mu.Lock()
	defer p.mu.Unlock()
	processes := p.pending[sign.AppID]
	if processes == nil {
		processes = map[string]ledger.Presence{}
		p.pending[sign.AppID] = processes
	}
	earlier, known := processes[sign.Process]
	if earlier.HeardAt <= sign.HeardAt && (known || len(processes) < maxPerApp) {
		processes[sign.Process] = sign
	}
}

func (p *presence) run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(storeEvery):
		case <-p.changed:
			async.Sleep(ctx, storeChanges)
		}
		// What a failure loses comes again with the next watch.
		if err := p.store(); err != nil {
			p.opts.Log.Debug().Err(err).Msg("cannot store which sidecars are connected")
		}
	}
}

func (p *presence) store() error {
	began := time.Now()
	p.mu.Lock()
	pending := p.pending
	p.pending = map[string]map[string]ledger.Presence{}
	p.mu.Unlock()

	var signs []ledger.Presence
	for _, app := range p.opts.Apps.All() {
		if processes := pending[app.AppID]; processes != nil {
			signs = slices.AppendSeq(signs, maps.Values(processes))
		} else if last := app.LastReceived(); !last.Before(p.noted.Truncate(time.Millisecond)) && !last.IsZero() {
			heardAt := p.opts.Ledger.Now().Add(-time.Since(last))
			signs = append(signs, ledger.Presence{AppID: app.AppID, HeardAt: heardAt.UnixMilli()})
		}
	}
	if signs == nil {
		return nil
	}
	if err := p.opts.Ledger.NotePresence(signs); err != nil {
		return err
	}
	p.noted = began
	if time.Since(p.pruned) < pruneEvery {
		return nil
	}
	p.pruned = began
	return p.opts.Ledger.PrunePresence(p.opts.Ledger.Now())
}
