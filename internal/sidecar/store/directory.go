package store

import (
	"context"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// KeptDirectory is a directory, and the governance server that it came from.
type KeptDirectory struct {
	protocol.Directory
	// Issuer names the keys by which the sidecar knew governance. None of the names is secret.
	Issuer []string `json:"issuer"`
}

// KeepDirectory stores a directory, unless another replica has stored a newer one from the same governance store.
// Replaced, if it is not zero, is the version of a stored directory that must go in any case.
func (s *Store) KeepDirectory(kept *KeptDirectory, replaced int64) error {
	_, err := s.db.Exec(`INSERT INTO directory (id, store_id, version, document) VALUES (1, ?, ?, ?)
		ON CONFLICT (id) DO UPDATE
		SET store_id = excluded.store_id, version = excluded.version, document = excluded.document
		WHERE directory.version <= excluded.version OR directory.store_id <> excluded.store_id
			OR directory.version = ?`,
		kept.StoreID, kept.Version, protocol.Marshal(kept), replaced)
	return err
}

// Directory returns what KeepDirectory stored. It returns nil if there is none, or if it cannot be decoded, since
// governance will send another.
func (s *Store) Directory(ctx context.Context) (*KeptDirectory, error) {
	var document []byte
	found, err := sqldb.Get(s.db.Read(ctx), []any{&document}, `SELECT document FROM directory`)
	var kept KeptDirectory
	if !found || err != nil || protocol.Unmarshal(document, &kept) != nil {
		return nil, err
	}
	return &kept, nil
}
