package store

import (
	"cmp"

	"imdp/internal/protocol"
)

// SessionKey returns the Filter.Session for a name that the given task uses, or the app if that is nil.
func SessionKey(parent *Task, name string) string {
	if parent == nil {
		return sessionKey("", Turn{}, name)
	}
	return sessionKey(parent.Ref, parent.Terms.Turn, name)
}

// sessionKey puts a name in its scope. The app has one set of names, and so has each conversation whose tasks make
// children.
func sessionKey(parent TaskRef, parentTurn Turn, name string) string {
	if parent == "" {
		return "\n" + name
	}
	return string(NewTaskRef(parent.Sender(), cmp.Or(parentTurn.ConversationID, parent.ID()))) + "\n" + name
}

// sessionColumns returns the values of `session` and `session_for`.
func (d *Delegation) sessionColumns() (key, user any) {
	if d.Terms.Session == "" {
		return nil, nil
	}
	return sessionKey(d.Parent, d.Terms.ParentTurn, d.Terms.Session), d.Terms.ClaimedUser()
}

// ClaimedUser identifies the user that the caller named, by a token or by an id. It is never empty. The two kinds are
// never equal, and a token has not necessarily been verified.
func (t *Terms) ClaimedUser() string {
	if t.UserSubjectSHA256 != "" {
		return "token " + t.UserSubjectSHA256
	}
	return "id " + protocol.Raw(t.UserID).SHA256()
}
