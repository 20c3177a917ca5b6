package ledger

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// MaxSessions is how many console sessions one person may have. Another sign-in ends the oldest.
const MaxSessions = 20

// Session is someone who has signed in to the console with OpenID Connect. The console also stores one for each
// sign-out after a sign-in with a token.
type Session struct {
	Subject, Name string
	Groups        []string
}

// AddSession stores a session that lasts for length from now, and deletes all that have expired.
func (s *Store) AddSession(id string, session Session, now time.Time, length time.Duration) error {
	return s.db.Tx(func(tx sqldb.Tx) error {
		tx.Queue(`DELETE FROM sessions WHERE expires_at <= ?`, now.UnixMilli())
		tx.Queue(`DELETE FROM sessions WHERE subject = ? AND id NOT IN (
			SELECT id FROM sessions WHERE subject = ? ORDER BY expires_at DESC LIMIT ?)`,
			session.Subject, session.Subject, MaxSessions-1)
		tx.Queue(`INSERT INTO sessions (id, subject, name, group_names, expires_at) VALUES (?, ?, ?, ?, ?)`,
			id, session.Subject, session.Name, string(protocol.Marshal(session.Groups)), now.Add(length).UnixMilli())
		return nil
	})
}

// Session returns a session, unless it has ended.
func (s *Store) Session(ctx context.Context, id string, now time.Time) (session Session, found bool, err error) {
	var groups string
	found, err = sqldb.Get(s.db.Read(ctx), []any{&session.Subject, &session.Name, &groups},
		`SELECT subject, name, group_names FROM sessions WHERE id = ? AND expires_at > ?`, id, now.UnixMilli())
	if err != nil || !found {
		return Session{}, false, err
	}
	if err := decodeJSON([]byte(groups), &session.Groups, "a session"); err != nil {
		return Session{}, false, err
	}
	return session, true, nil
}

// EndSession deletes a session, if there is one.
func (s *Store) EndSession(id string) error {
	_, err := s.db.Exec(`DELETE FROM sessions WHERE id = ?`, id)
	return err
}
