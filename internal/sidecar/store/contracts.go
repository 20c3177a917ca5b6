package store

import (
	"context"
	"fmt"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/sqldb"
)

// KeepContract stores a capability's terms, once, and returns the digest that finds them again.
func (s *Store) KeepContract(capability *manifest.Capability) (string, error) {
	digest, document := capability.Contract()
	if _, kept := s.contracts.Load(digest); kept {
		return digest, nil
	}
	if _, err := s.db.Exec(
		`INSERT INTO contracts (digest, document) VALUES (?, ?) ON CONFLICT DO NOTHING`,
		digest,
		document,
	); err != nil {
		return "", err
	}
	s.contracts.Store(digest, capability)
	return digest, nil
}

// Contract returns the terms that KeepContract stored. Its `run` is not among them.
func (s *Store) Contract(ctx context.Context, digest string) (*manifest.Capability, error) {
	if capability, ok := s.contracts.Load(digest); ok {
		return capability.(*manifest.Capability), nil
	}
	var document []byte
	if _, err := sqldb.Get(
		s.db.Read(ctx),
		[]any{&document},
		`SELECT document FROM contracts WHERE digest = ?`,
		digest,
	); err != nil {
		return nil, err
	}
	capability, err := manifest.ParseContract(document)
	if err != nil {
		return nil, fmt.Errorf("the stored contract %s is missing or damaged: %s", digest, err.Error())
	}
	s.contracts.Store(digest, capability)
	return capability, nil
}

// KeepManifest stores a peer's newest manifest.
func (s *Store) KeepManifest(peer string, document []byte) {
	s.db.ExecLater(`INSERT INTO manifests (peer, document) VALUES (?, ?)
		ON CONFLICT (peer) DO UPDATE SET document = excluded.document`, peer, document)
}

// Manifest returns what KeepManifest stored, or nil.
func (s *Store) Manifest(ctx context.Context, peer string) (document []byte, err error) {
	_, err = sqldb.Get(s.db.Read(ctx), []any{&document}, `SELECT document FROM manifests WHERE peer = ?`, peer)
	return document, err
}
