package store

import (
	"context"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// KeepPolicy stores the app's part of the policy, which may be nil. It does not wait for the commit, because the next
// watch corrects a copy that is out of date.
func (s *Store) KeepPolicy(part *protocol.PolicyPart) {
	s.db.ExecLater(`INSERT INTO policy_part (id, document) VALUES (1, ?)
		ON CONFLICT (id) DO UPDATE SET document = excluded.document`, protocol.Marshal(part))
}

// Policy returns what KeepPolicy stored. It returns nil if there is none, or if it cannot be decoded.
func (s *Store) Policy(ctx context.Context) (part *protocol.PolicyPart, _ error) {
	var document []byte
	found, err := sqldb.Get(s.db.Read(ctx), []any{&document}, `SELECT document FROM policy_part`)
	if !found || err != nil || protocol.Unmarshal(document, &part) != nil {
		return nil, err
	}
	return part, nil
}
