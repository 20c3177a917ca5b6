package ledger

// Secret is random, made with the store, and the same for all its replicas.
func (s *Store) Secret() []byte { return s.db.Secret() }
