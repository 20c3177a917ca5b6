package daemon

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
)

const (
	// Files are polled: that follows Kubernetes' swapped symlinks, and unlike a watch on
	// their folder it is not woken by each write to a store beside them.
	watchEvery = time.Second
	// settleTime lets a save finish before the file is read.
	settleTime = 100 * time.Millisecond
)

// Revision is a set of files that has loaded without fault, and is not yet in force.
type Revision struct {
	Common *config.Common
	Files  []string
	// Fixed holds the settings of its kind that only a restart can change, by key.
	Fixed map[string]string
	Apply func()
}

type reloader struct {
	load func() (*Revision, error)

	mu      sync.Mutex
	first   *Revision
	stamps  stamps
	lastErr string
}

// stamps tell whether files have changed. A file that is missing has a nil stamp.
type stamps map[string]fs.FileInfo

func stamp(files []string) stamps {
	all := stamps{}
	for _, file := range files {
		all[file], _ = os.Stat(file)
	}
	return all
}

func (s stamps) again() stamps { return stamp(slices.Collect(maps.Keys(s))) }

func (s stamps) equal(other stamps) bool {
	return maps.EqualFunc(s, other, func(a, b fs.FileInfo) bool {
		if a == nil || b == nil {
			return a == b
		}
		return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size()
	})
}

// BeginReloads puts in force the first revision, whose reading began at readAt.
func (d *Daemon) BeginReloads(first *Revision, readAt time.Time, load func() (*Revision, error)) {
	r := &d.reloader
	r.first, r.load, r.stamps = first, load, stamp(first.Files)
	for file, info := range r.stamps {
		// It changed while the store was being opened.
		if info != nil && info.ModTime().After(readAt) {
			r.stamps[file] = nil
		}
	}
	first.Apply()
}

func (d *Daemon) watchFiles() {
	group := async.NewGroup()
	d.OnClose(group.Close)
	r := &d.reloader
	group.Loop(nil, func(ctx context.Context) time.Duration {
		r.mu.Lock()
		known, failing := r.stamps, r.lastErr != ""
		r.mu.Unlock()
		// A reload that failed is tried again, since its mend may be a file that is not yet watched.
		if now := known.again(); failing || !now.equal(known) {
			if async.Sleep(ctx, settleTime) && now.equal(now.again()) {
				d.reload(now.equal(known))
			}
		}
		return watchEvery
	})
}

// Reload reads the files again and puts all of them in force or, if any has a fault, none.
func (d *Daemon) Reload() { d.reload(false) }

func (d *Daemon) reload(retry bool) {
	r := &d.reloader
	r.mu.Lock()
	defer r.mu.Unlock()
	// Stamped before they are read, files that change meanwhile are read again.
	r.stamps = r.stamps.again()
	next, err := r.load()
	var loaded *secrets
	if err == nil {
		loaded, err = loadSecrets(next.Common)
	}
	if was := d.secrets.Load(); err == nil &&
		((loaded.peerCert == nil) != (was.peerCert == nil) || (loaded.localCert == nil) != (was.localCert == nil)) {
		err = errors.New("turning TLS on or off takes a restart")
	}
	if err != nil {
		if !retry || err.Error() != r.lastErr {
			d.Log.Error().Err(err).Msg("reload failed; the settings in force stay")
		}
		r.lastErr = err.Error()
		return
	}
	d.secrets.Store(loaded)
	next.Apply()
	fresh := stamp(next.Files)
	for file, before := range r.stamps {
		if _, still := fresh[file]; still {
			fresh[file] = before
		}
	}
	r.stamps, r.lastErr = fresh, ""
	if waiting := needRestart(r.first, next); len(waiting) > 0 {
		d.Log.Warn().Strs("keys", waiting).Msg("these settings have changed, and take effect only at the next start")
	}
	d.Log.Info().Msg("reloaded")
}

func needRestart(first, next *Revision) (keys []string) {
	was, is := first.Common, next.Common
	for key, same := range map[string]bool{
		"listen": was.Listen == is.Listen, "store": was.Store == is.Store, "tls.ca": was.TLS.CA == is.TLS.CA,
		"local.listen": was.Local.Listen == is.Local.Listen, "local.public_url": was.Local.PublicURL == is.Local.PublicURL,
		"shutdown_grace": was.ShutdownGrace == is.ShutdownGrace, "retention": was.Retention == is.Retention, "lease": was.Lease == is.Lease,
		"log": was.Log == is.Log, "limits": was.Limits == is.Limits,
	} {
		if !same {
			keys = append(keys, key)
		}
	}
	for key, value := range first.Fixed {
		if next.Fixed[key] != value {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
