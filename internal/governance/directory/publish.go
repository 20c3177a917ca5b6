package directory

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

// maxNamed is how many apps an audit entry names for each kind of change.
const maxNamed = 8

// publish replaces the stored directory with apps. One transaction holds the directory, its audit entry and the
// orders to stop the work of removed apps. It does nothing if another replica has published since stored was read.
func (s *Service) publish(stored *protocol.Directory, apps []protocol.DirectoryApp) error {
	changes := compare(stored.Apps, apps)
	var version int64
	err := s.opts.Ledger.Update(s.opts.Ledger.Now, func(b *ledger.Batch) {
		version = 0
		if b.DirectoryVersion() != stored.Version {
			return
		}
		version = max(stored.Version+1, s.floor+1, b.Now.UnixMilli())
		b.PutDirectory(version, apps)
		b.Append(audit.Entry{
			Event:  audit.EventDirectory,
			Signer: protocol.GovernanceID,
			Reason: fmt.Sprintf("version %d: %s", version, changes),
		})
		for _, appID := range changes.removed {
			b.RemoveApp(appID)
		}
	})
	if err == nil && version > 0 {
		s.notices.Notify("published")
		s.opts.Log.Info().Int64("version", version).Stringer("changes", changes).Msg("published the directory")
	}
	return err
}

// changes are the ids of the apps in which two directories differ.
type changes struct{ added, changed, removed []string }

func compare(before, after []protocol.DirectoryApp) (c changes) {
	left := make(map[string]protocol.DirectoryApp, len(before))
	for _, app := range before {
		left[app.AppID] = app
	}
	for _, app := range after {
		old, listed := left[app.AppID]
		delete(left, app.AppID)
		if !listed {
			c.added = append(c.added, app.AppID)
		} else if old.URL != app.URL || !slices.Equal(old.PublicKeys, app.PublicKeys) ||
			!maps.Equal(old.Labels, app.Labels) {
			c.changed = append(c.changed, app.AppID)
		}
	}
	c.removed = slices.Sorted(maps.Keys(left))
	return c
}

func (c changes) String() string {
	var parts []string
	describe := func(verb string, ids []string) {
		if len(ids) > 0 {
			parts = append(parts, verb+" "+plain.List(ids, maxNamed))
		}
	}
	describe("added", c.added)
	describe("changed", c.changed)
	describe("removed", c.removed)
	if parts == nil {
		return "no app changed"
	}
	return strings.Join(parts, "; ")
}
