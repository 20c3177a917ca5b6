package daemon

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
)

const (
	// Files are polled. Unlike a watch on their folder, polling follows the symlinks that Kubernetes swaps, and is
	// not woken by each write to a store in the same folder.
	watchEvery = time.Second
	// settleTime is how long a changed file must stay unchanged before it is read, so that a save can finish.
	settleTime = 100 * time.Millisecond
)

// Revision is a config, with the files that it names, that has loaded without errors and is not yet in force.
type Revision struct {
	Common *config.Common
	Files  []string
	// Fixed holds, by key, this kind of daemon's own settings that only a restart can change.
	Fixed map[string]string
	Apply func()
}

// ReloadFailure says why a part of the settings could not be reloaded. That part's previous settings stay in force.
type ReloadFailure struct {
	// Part is "config", "policy" or "directory".
	Part  string
	Cause string
	// Since is when the part first failed to reload.
	Since time.Time
}

// part is a set of files that is reloaded as a whole, and independently of the other parts.
type part struct {
	name string
	// load reads the files and puts them in force, or changes nothing. It returns the files to watch from now on.
	// It is nil for the part of a Reporter.
	load    func() (files []string, err error)
	stamps  stamps
	failure atomic.Pointer[ReloadFailure]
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

// BeginReloads puts the first revision of the config in force, and reloads it with load whenever its files change.
// ReadAt is when the reading of the first revision began.
func (d *Daemon) BeginReloads(first *Revision, readAt time.Time, load func() (*Revision, error)) {
	first.Apply()
	d.Watch("config", first.Files, readAt, func() ([]string, error) {
		next, err := load()
		if err != nil {
			return nil, err
		}
		return next.Files, d.applyRevision(first, next)
	})
}

// Watch adds a part of the settings that reloads on its own. It must be called while the daemon is being built.
// Load must put the whole part in force or change nothing, and returns the files to watch from then on.
func (d *Daemon) Watch(name string, files []string, readAt time.Time, load func() ([]string, error)) {
	p := &part{name: name, load: load, stamps: stamp(files)}
	for file, info := range p.stamps {
		if info != nil && info.ModTime().After(readAt) {
			// The file changed while the daemon was starting, so it must be read again.
			p.stamps[file] = nil
		}
	}
	d.parts = append(d.parts, p)
	d.Metrics.ReloadFailed(name, false)
}

// Reporter adds a part of the settings that has no files of its own, and that its owner puts in force. The owner
// calls the function with the outcome of each try, one call at a time. Reporter must be called while the daemon is
// being built.
func (d *Daemon) Reporter(name string) func(error) {
	p := &part{name: name}
	d.parts = append(d.parts, p)
	d.Metrics.ReloadFailed(name, false)
	return func(err error) { d.noteOutcome(p, err, false) }
}

// ReloadFailures lists the parts whose latest reload failed.
func (d *Daemon) ReloadFailures() (failures []ReloadFailure) {
	for _, p := range d.parts {
		if failure := p.failure.Load(); failure != nil {
			failures = append(failures, *failure)
		}
	}
	return failures
}

// Reload reads every part again. A part that has an error stays as it was, and does not affect the others.
func (d *Daemon) Reload() {
	d.forEachPart(func(p *part) bool { return d.reloadPart(p, true) })
}

// reloadChanged reloads the parts whose files have changed, and returns the pause before it should look again.
func (d *Daemon) reloadChanged(ctx context.Context) time.Duration {
	d.forEachPart(func(p *part) bool {
		now := p.stamps.again()
		changed := !now.equal(p.stamps)
		// A failed reload is retried even without a change, because the fix may be in a file that is not watched.
		if !changed && p.failure.Load() == nil {
			return false
		}
		settled := async.Sleep(ctx, settleTime) && now.equal(now.again())
		return settled && d.reloadPart(p, changed)
	})
	return watchEvery
}

// forEachPart calls reload for each part, and logs the parts for which it reports true.
func (d *Daemon) forEachPart(reload func(*part) bool) {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	var reloaded []string
	for _, p := range d.parts {
		if p.load != nil && reload(p) {
			reloaded = append(reloaded, p.name)
		}
	}
	if len(reloaded) > 0 {
		d.Log.Info().Strs("parts", reloaded).Msg("reloaded")
	}
}

// reloadPart reports whether p was reloaded. A failure is logged if its cause is new, or if logRepeat is set.
func (d *Daemon) reloadPart(p *part, logRepeat bool) bool {
	// The stamps are taken before the files are read, so that a file that changes in between is read again.
	p.stamps = p.stamps.again()
	files, err := p.load()
	d.noteOutcome(p, err, logRepeat)
	if err != nil {
		return false
	}
	fresh := stamp(files)
	for file, before := range p.stamps {
		if slices.Contains(files, file) {
			fresh[file] = before
		}
	}
	p.stamps = fresh
	return true
}

// noteOutcome records how the latest reload of p went.
func (d *Daemon) noteOutcome(p *part, err error, logRepeat bool) {
	d.Metrics.ReloadFailed(p.name, err != nil)
	if err == nil {
		p.failure.Store(nil)
		return
	}
	failure := &ReloadFailure{Part: p.name, Cause: err.Error(), Since: time.Now()}
	previous := p.failure.Load()
	if previous != nil {
		failure.Since = previous.Since
	}
	p.failure.Store(failure)
	if logRepeat || previous == nil || previous.Cause != failure.Cause {
		d.Log.Error().Str("part", p.name).Err(err).Msg("reload failed; the settings in force stay")
	}
}

// applyRevision puts next in force, or changes nothing if it returns an error.
func (d *Daemon) applyRevision(first, next *Revision) error {
	loaded, err := loadSecrets(next.Common)
	if err != nil {
		return err
	}
	was := d.secrets.Load()
	if (loaded.peerCert == nil) != (was.peerCert == nil) || (loaded.localCert == nil) != (was.localCert == nil) {
		return errors.New("turning TLS on or off takes a restart")
	}
	d.secrets.Store(loaded)
	if d.webhooks != nil {
		d.webhooks.SetReceivers(next.Common.Notify)
	}
	next.Apply()
	if waiting := needRestart(first, next); len(waiting) > 0 {
		d.Log.Warn().Strs("keys", waiting).Msg("these settings have changed, and take effect only at the next start")
	}
	return nil
}

// needRestart lists the keys that differ between the revisions and that a reload cannot change.
func needRestart(first, next *Revision) (keys []string) {
	was, is := first.Common, next.Common
	for key, same := range map[string]bool{
		"listen":           was.Listen == is.Listen,
		"store":            was.Store == is.Store,
		"tls.ca":           was.TLS.CA == is.TLS.CA && was.CADigest == is.CADigest,
		"local.listen":     was.Local.Listen == is.Local.Listen,
		"local.public_url": was.Local.PublicURL == is.Local.PublicURL,
		"shutdown_grace":   was.ShutdownGrace == is.ShutdownGrace,
		"retention":        was.Retention == is.Retention,
		"lease":            was.Lease == is.Lease,
		"log":              was.Log == is.Log,
		"limits":           was.Limits == is.Limits,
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
