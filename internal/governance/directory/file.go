package directory

import (
	"context"
	"errors"
	"fmt"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

const (
	// silentLeases is for how many leases no replica must have confirmed a directory before an older file replaces it.
	silentLeases = 3
	// A file that removes most apps, and at least massRemoval of them, may have been read while it was being written.
	massRemoval = 3
)

var (
	errNoApps = errors.New("`apps` is missing or has no value, so the last directory stays in force; " +
		"to remove every app, write `apps: []`")
	errOvertaken = errors.New("another replica has published a directory that differs from `apps`; " +
		"give every replica the same file, or restart this one to go back to its file")
)

// file is what this replica's config says that the directory should be.
type file struct {
	// apps is nil if the file has no list, not even an empty one.
	apps   []protocol.DirectoryApp
	digest string
	// since is when the file began to differ from the stored directory, or zero.
	since time.Time
	// matched means that the stored directory has had these apps since this process read them.
	matched bool
	// edited means that the file had the directory in force until it was changed to this. It is cleared once the
	// change is in the store.
	edited bool
	// seen is the head of the store's directory when it last changed, and unconfirmedSince is when that was.
	seen             ledger.DirectoryHead
	unconfirmedSince time.Time
}

// editsDirectory reports whether a change of this file, which may be nil, is an edit of the directory in force.
func (f *file) editsDirectory(inForce string) bool {
	return f != nil && (f.digest == inForce || f.edited)
}

// publicationDue reports whether the file should replace the stored directory now. If not, the error says what the
// operator should know, and may be nil.
func (s *Service) publicationDue(
	ctx context.Context, head ledger.DirectoryHead, stored *protocol.Directory,
) (due bool, held error) {
	f := s.file
	if f.digest == head.Digest {
		*f = file{apps: f.apps, digest: f.digest, matched: true}
		return false, nil
	}
	if f.since.IsZero() {
		f.since = time.Now()
	}
	patience := silentLeases * max(s.opts.Lease, pollEvery)
	if f.matched {
		// The file has not changed, so publishing it would undo another replica's change, such as the removal of an
		// app. In a rollout the new file is about to arrive, so this is not reported at once.
		if time.Since(f.since) < patience {
			return false, nil
		}
		return false, errOvertaken
	}
	if f.apps == nil && len(stored.Apps) > 0 {
		return false, errNoApps
	}
	removed := len(compare(stored.Apps, f.apps).removed)
	mayBeCutShort := len(f.apps) > 0 && removed >= massRemoval && removed > len(stored.Apps)/2
	if mayBeCutShort && time.Since(f.since) < s.opts.Lease {
		return false, fmt.Errorf("`apps` removes %d of %d apps; in case the file is incomplete, "+
			"it is published only when it has stayed the same for %s", removed, len(stored.Apps), s.opts.Lease)
	}
	if f.edited || !s.opts.Shared {
		return true, nil
	}
	replaced, err := s.opts.Ledger.WasPublished(ctx, f.digest)
	if err != nil {
		return false, s.storeFailed(err)
	}
	if !replaced {
		return true, nil
	}
	return f.outlasts(head, patience)
}

// outlasts decides for a file that was published earlier and then replaced. During a rollout such a file is stale,
// and after a rollback it is right. The difference is whether a replica with the newer file is still running.
func (f *file) outlasts(head ledger.DirectoryHead, patience time.Duration) (due bool, held error) {
	if head != f.seen || f.unconfirmedSince.IsZero() {
		f.seen = head
		f.unconfirmedSince = time.Now()
	}
	if time.Since(f.unconfirmedSince) >= patience {
		return true, nil
	}
	return false, fmt.Errorf("`apps` is an earlier directory, so it is published only when no replica with the "+
		"current one has run for %s; give every replica the same file", patience)
}
