package store

import (
	"cmp"
	"context"

	"imdp/internal/platform/sqldb"
)

// sessionKey is the column by which a session is found, or "" if there is no name. The app has one set of names, and so
// has each conversation whose tasks make children.
func sessionKey(parent TaskRef, parentTurn Turn, name string) string {
	switch {
	case name == "":
		return ""
	case parent == "":
		return "\n" + name
	}
	return string(NewTaskRef(parent.Sender(), cmp.Or(parentTurn.ConversationID, parent.ID()))) + "\n" + name
}

// Session lists the newest delegations, newest first, that belong to a session of the given task, or of the app if that
// is nil. Of the filter, it uses the peer, the capability and the limit.
func (s *Store) Session(ctx context.Context, parent *Task, name string, f Filter) ([]*Delegation, error) {
	key := sessionKey("", Turn{}, name)
	if parent != nil {
		key = sessionKey(parent.Ref, parent.Terms.Turn, name)
	}
	query := selectBrief + `WHERE session = ? AND delegate = ? AND capability_id = ? ORDER BY seq DESC LIMIT ?`
	return sqldb.Select(s.db.Read(ctx), scanBrief, query, key, f.Peer, f.CapabilityID, f.Limit)
}
