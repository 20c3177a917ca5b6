package ledger

import (
	"imdp/internal/platform/notify"
	"imdp/internal/protocol"
)

// Notifications returns the notifications that governance owes.
func (s *Store) Notifications() *notify.Queue { return s.notifications }

// Wanted reports whether some receiver wants events of this type.
func (b *Batch) Wanted(t protocol.EventType) bool { return b.notifications.Wanted(t) }

// Notify adds the notifications of an event to the batch. It calls describe only if a receiver wants them.
func (b *Batch) Notify(t protocol.EventType, describe func() (text string, data any)) {
	if !b.Wanted(t) {
		return
	}
	text, data := describe()
	b.notifications.Add(b.tx, notify.Event{Type: t, Timestamp: b.Now, Text: text, Data: data})
	b.notified = true
}
