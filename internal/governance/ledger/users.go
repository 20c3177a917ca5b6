package ledger

import (
	"context"
	"errors"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
)

// User returns the user with the given id, and stores the user if the id is new. An empty id gives the zero value.
func (b *Batch) User(id string) audit.User {
	user, known := b.cache.users[id]
	if known || id == "" {
		return user
	}
	user, known = b.findUser(id)
	if !known {
		user = audit.NewUser(id)
		b.tx.Queue(
			`INSERT INTO users (user_hash, user_id, salt) VALUES (?, ?, ?)`,
			binary(user.UserHash), id, user.UserSalt)
	}
	remember(b.cache.users, id, user)
	return user
}

// UserHash returns the hash of a stored user, and otherwise "". Unlike User, it stores nothing.
func (b *Batch) UserHash(id string) string {
	user, known := b.cache.users[id]
	if !known && id != "" {
		if user, known = b.findUser(id); known {
			remember(b.cache.users, id, user)
		}
	}
	return user.UserHash
}

const selectUserHash = `SELECT user_hash FROM users WHERE user_id = ?`

func (b *Batch) findUser(id string) (user audit.User, found bool) {
	user.UserID = id
	found = b.get([]any{digest(&user.UserHash)}, selectUserHash, id)
	return user, found
}

// Erase deletes a user's id, salt, facts and claims. It returns the user's hash, and whether the user was known.
// It needs a batch of its own. It also needs an audit entry, which makes other replicas drop their caches.
func (b *Batch) Erase(id string) (audit.User, bool) {
	user, found := b.findUser(id)
	if found {
		b.cache = newCache()
		b.tx.Queue(`DELETE FROM facts WHERE user_hash = ?`, binary(user.UserHash))
		b.tx.Queue(`DELETE FROM users WHERE user_id = ?`, id)
	}
	return audit.User{UserHash: user.UserHash}, found
}

// Scrub empties SQLite's write-ahead log, which would otherwise keep erased data until it is overwritten.
func (s *Store) Scrub(ctx context.Context) error {
	if s.db.Shared() {
		return nil
	}
	var busy, frames, moved int64
	_, err := sqldb.Get(s.db.Read(ctx), []any{&busy, &frames, &moved}, `PRAGMA wal_checkpoint(TRUNCATE)`)
	if err == nil && busy != 0 {
		return errors.New("the write-ahead log is in use, and could not be emptied")
	}
	return err
}
