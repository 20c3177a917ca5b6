package store

import (
	"context"

	"imdp/internal/platform/sqldb"
)

// KeepManifest stores a peer's newest manifest. It does not wait for the commit.
func (s *Store) KeepManifest(peer string, document []byte) {
	s.db.ExecLater(`INSERT INTO manifests (peer, document) VALUES (?, ?)
		ON CONFLICT (peer) DO UPDATE SET document = excluded.document`, peer, document)
}

// Manifest returns what KeepManifest stored, or nil.
func (s *Store) Manifest(ctx context.Context, peer string) (document []byte, err error) {
	_, err = sqldb.Get(s.db.Read(ctx), []any{&document}, `SELECT document FROM manifests WHERE peer = ?`, peer)
	return document, err
}

// ForgetManifests deletes the stored manifests of the peers for which left is true. It does not wait for the commit.
func (s *Store) ForgetManifests(ctx context.Context, left func(peer string) bool) error {
	peers, err := sqldb.Select(s.db.Read(ctx), sqldb.Column[string], `SELECT peer FROM manifests`)
	for _, peer := range peers {
		if left(peer) {
			s.db.ExecLater(`DELETE FROM manifests WHERE peer = ?`, peer)
		}
	}
	return err
}
