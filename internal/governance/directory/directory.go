// Package directory keeps the list of apps in governance's store, and publishes it when the `apps` of the config file
// change. Every replica works from the stored list, so replicas that briefly hold different files agree on it.
// The package imports no transport.
package directory

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/governance/ledger"
	"imdp/internal/platform/async"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// pollEvery is how often a replica looks at the store, in case a notice was lost, and how often it retries.
const pollEvery = time.Second

// Options are what a Service depends on.
type Options struct {
	Ledger *ledger.Store
	// Shared says that other replicas may be using the ledger.
	Shared bool
	// Lease is how long a replica may be silent before the others take it for gone.
	Lease time.Duration
	// Apply puts a stored directory in force. Calls never overlap.
	Apply func(*protocol.Directory)
	// Report is told why the file's apps are not in force, or nil when there is nothing to report.
	Report func(error)
	Log    zerolog.Logger
}

// Service publishes this replica's file when it should, and follows the directory in the store.
type Service struct {
	opts    Options
	group   *async.Group
	wake    async.Signal
	notices *sqldb.Channel
	// startedAt is on the store's clock, in Unix milliseconds.
	startedAt int64

	mu   sync.Mutex
	file *file
	// inForce is the directory that was applied last, and digest is its digest.
	inForce *protocol.Directory
	digest  string
	// floor is the highest version that is known to have been handed out. It is above the stored one after a restore.
	floor       int64
	confirmedAt time.Time
}

// Open applies the stored directory. Nothing is published until SetFile is called.
func Open(ctx context.Context, opts Options) (*Service, error) {
	s := &Service{
		opts:      opts,
		group:     async.NewGroup(),
		wake:      async.NewSignal(),
		startedAt: opts.Ledger.Now().UnixMilli(),
	}
	stored, err := opts.Ledger.Directory(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot read the directory: %w", err)
	}
	s.apply(stored)
	s.notices = opts.Ledger.DirectoryChannel(s.wake.Raise)
	s.group.Loop(s.wake, func(ctx context.Context) time.Duration {
		s.mu.Lock()
		defer s.mu.Unlock()
		if settled := s.syncAndReport(ctx); settled && !opts.Shared {
			// With no other replica, only this process can change the directory.
			return time.Hour
		}
		return pollEvery
	})
	return s, nil
}

// Close stops following the store.
func (s *Service) Close() { s.group.Close() }

// SetFile takes the apps of the config file, in the order of their ids, or nil if it has no list. If they may be
// published at once and the store works, they are in force when it returns. Otherwise it keeps trying.
func (s *Service) SetFile(apps []protocol.DirectoryApp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if digest := ledger.DirectoryDigest(apps); s.file == nil || s.file.digest != digest {
		s.file = &file{digest: digest, edited: s.file.editsDirectory(s.digest)}
	}
	s.file.apps = apps
	if !s.syncAndReport(s.group.Context()) {
		s.wake.Raise()
	}
}

// NoteHeld takes the version that a sidecar holds, if that is above the one in force. It means that the store was
// restored from a backup, and the directory needs a new version before that sidecar will take it. Only versions from
// before this process started count, so a sidecar that lies can cause at most one publication.
func (s *Service) NoteHeld(version int64) {
	if version >= s.startedAt {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if version > s.floor {
		s.floor = version
		s.wake.Raise()
	}
}

// syncAndReport reports whether the file's apps are the directory in force. The caller holds the mutex.
func (s *Service) syncAndReport(ctx context.Context) (settled bool) {
	if s.file == nil {
		return true
	}
	err := s.sync(ctx)
	if ctx.Err() == nil {
		s.opts.Report(err)
	}
	return s.file.digest == s.digest && s.floor == s.inForce.Version
}

// sync publishes the file if that is due, and applies the stored directory if it has changed.
func (s *Service) sync(ctx context.Context) error {
	head, err := s.opts.Ledger.DirectoryHead(ctx)
	if err != nil {
		return s.storeFailed(err)
	}
	stored := s.inForce
	if head.Version != stored.Version {
		if stored, err = s.opts.Ledger.Directory(ctx); err != nil {
			return s.storeFailed(err)
		}
		if stored.Version != head.Version {
			return s.sync(ctx)
		}
	}
	due, held := s.publicationDue(ctx, head, stored)
	if due || stored.Version < s.floor {
		apps := stored.Apps
		if due {
			apps = s.file.apps
		} else if stored.Version < s.inForce.Version {
			// The store has been restored from a backup, which may list apps that were removed since.
			apps = s.inForce.Apps
		}
		if err := s.publish(stored, apps); err != nil {
			return s.storeFailed(err)
		}
		// This applies what was published, or judges the file again if another replica published first.
		return s.sync(ctx)
	}
	if stored != s.inForce {
		s.apply(stored)
	}
	s.confirm()
	return held
}

// storeFailed returns the error to report. There is none if the file is in force, since the store reports for itself.
func (s *Service) storeFailed(err error) error {
	// The other replicas could not confirm their directory either, so this time must not count against them.
	s.file.unconfirmedSince = time.Time{}
	if s.file.digest == s.digest {
		return nil
	}
	return fmt.Errorf("the new `apps` cannot be published until the store works; will try again: %w", err)
}

func (s *Service) apply(stored *protocol.Directory) {
	s.inForce = stored
	s.digest = ledger.DirectoryDigest(stored.Apps)
	s.floor = max(s.floor, stored.Version)
	s.opts.Apply(stored)
}

// confirm shows the other replicas, once in each lease, that a running replica's file has the stored directory.
func (s *Service) confirm() {
	if s.opts.Shared && s.file.digest == s.digest && time.Since(s.confirmedAt) >= s.opts.Lease {
		s.confirmedAt = time.Now()
		s.opts.Ledger.ConfirmDirectory(s.digest)
	}
}
