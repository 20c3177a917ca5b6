package ledger

import (
	"context"
	"errors"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
)

// User returns the user with the given id, who is added if new. An empty id is nobody.
func (b *Batch) User(id string) audit.User {
	if id == "" {
		return audit.User{}
	}
	user, known := b.memory.users[id]
	if !known {
		if user, known = b.findUser(id); !known {
			user = audit.NewUser(id)
			b.tx.Queue(
				`INSERT INTO users (user_hash, user_id, salt) VALUES (?, ?, ?)`,
				binary(user.UserHash),
				id,
				user.UserSalt,
			)
		}
		remember(b.memory.users, id, user)
	}
	return user
}

func (b *Batch) findUser(id string) (user audit.User, found bool) {
	user.UserID = id
	found, err := sqldb.Get(b.tx, []any{digest(&user.UserHash)}, `SELECT user_hash FROM users WHERE user_id = ?`, id)
	b.note(err)
	return user, found
}

// Erase forgets a user's id and salt, and returns what is left of the user, if there was one.
// It needs a batch of its own, and an audit entry, from which other replicas learn of it.
func (b *Batch) Erase(id string) (audit.User, bool) {
	user, found := b.findUser(id)
	if found {
		b.erasures = true
		b.tx.Queue(`DELETE FROM users WHERE user_id = ?`, id)
	}
	return audit.User{UserHash: user.UserHash}, found
}

// Scrub empties SQLite's write-ahead log, where what was erased would linger until it was overwritten.
func (s *Store) Scrub(ctx context.Context) error {
	if s.db.Shared() {
		return nil
	}
	var busy, frames, moved int64
	if _, err := sqldb.Get(
		s.db.Read(ctx),
		[]any{&busy, &frames, &moved},
		`PRAGMA wal_checkpoint(TRUNCATE)`,
	); err != nil ||
		busy == 0 {
		return err
	}
	return errors.New("the write-ahead log is in use, and could not be emptied")
}
