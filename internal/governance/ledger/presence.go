package ledger

import (
	"slices"
	"strings"
	"time"

	"imdp/internal/platform/sqldb"
)

// NoDirectory is the DirectoryVersion of a process that has no use for a directory.
const NoDirectory = -1

const presencePerInsert = 32

// KeyPair names the public keys of an app and of governance from which a key was derived. It is zero for a shared key.
type KeyPair struct {
	PublicKey     string `json:"public_key,omitzero"`
	GovernanceKey string `json:"governance_key,omitzero"`
}

// Presence is the last sign of life of one process of a sidecar. Times are Unix milliseconds.
type Presence struct {
	AppID string
	// Process is empty for a message other than a watch, which does not say which process sent it.
	Process          string
	Version          string
	DirectoryVersion int64
	SignsWith        KeyPair
	HeardAt          int64
	// LiveUntil is when the process stops counting as watching, unless it is heard from again.
	LiveUntil int64
}

// NotePresence stores signs of life in one transaction, and keeps any newer one that another replica has stored.
// It sorts the slice, which may name a process only once.
func (s *Store) NotePresence(all []Presence) error {
	// Replicas lock rows in the same order, so they cannot deadlock.
	slices.SortFunc(all, func(a, b Presence) int {
		return strings.Compare(a.AppID+" "+a.Process, b.AppID+" "+b.Process)
	})
	return s.db.Tx(func(tx sqldb.Tx) error {
		for some := range slices.Chunk(all, presencePerInsert) {
			var values []any
			for _, p := range some {
				values = append(values, p.AppID, p.Process, p.Version, p.DirectoryVersion,
					p.SignsWith.PublicKey, p.SignsWith.GovernanceKey, p.HeardAt, p.LiveUntil)
			}
			tx.Queue(`INSERT INTO presence
				(app_id, process, version, directory_version, public_key, governance_key, heard_at, live_until)
				VALUES `+placeholderRows(len(some), 8)+`
				ON CONFLICT (app_id, process) DO UPDATE SET version = excluded.version,
					directory_version = excluded.directory_version,
					public_key = excluded.public_key, governance_key = excluded.governance_key,
					heard_at = excluded.heard_at, live_until = excluded.live_until
				WHERE excluded.heard_at >= presence.heard_at`, values...)
		}
		return nil
	})
}

// PrunePresence forgets the processes that had stopped watching by the cutoff, except the last one of each app.
func (s *Store) PrunePresence(cutoff time.Time) error {
	_, err := s.db.Exec(`DELETE FROM presence WHERE (app_id, process) IN (
		SELECT app_id, process FROM presence old WHERE process <> '' AND live_until < ? AND EXISTS (
			SELECT 1 FROM presence newer
			WHERE newer.app_id = old.app_id AND newer.process <> '' AND newer.heard_at > old.heard_at
		)`+s.db.SkipLocked()+`)`, cutoff.UnixMilli())
	return err
}
