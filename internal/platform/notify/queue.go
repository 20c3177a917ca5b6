// Package notify keeps the notifications that a daemon owes, in the table `notifications`, which both stores have. A
// notification is written in the commit of its event, once for each receiver. Package webhook sends them.
//
// The package touches only the database, and never sees a receiver's URL.
package notify

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"sync/atomic"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// dropBatch keeps each deletion short, because other writes wait for it.
const dropBatch = 500

// Queue is the notifications of one store. Each receiver has a lane.
type Queue struct {
	*sqldb.Outbox
	// Added is raised by the store after a commit that called Add.
	Added async.Signal

	db          *sqldb.DB
	subscribers atomic.Pointer[Subscribers]
}

// Subscribers lists the lanes that get each type of event.
type Subscribers map[protocol.EventType][]string

// Notification is one event for one receiver.
type Notification struct {
	// ID is the webhook-id.
	ID   string
	Body []byte
	// Tries counts the failed tries.
	Tries int
}

// Backlog sums up one lane.
type Backlog struct {
	Lane   string
	Count  int
	Oldest time.Time
}

// NewQueue returns the queue of a store. It has no subscribers yet.
func NewQueue(db *sqldb.DB) *Queue {
	q := &Queue{Outbox: db.Outbox("notifications"), Added: async.NewSignal(), db: db}
	q.Subscribe(nil)
	return q
}

// LaneOf names the lane of a receiver. All replicas get the same name, and the URL cannot be read from it.
func (q *Queue) LaneOf(url string) string {
	mac := hmac.New(sha256.New, q.db.Secret())
	mac.Write([]byte("notify " + url))
	return "notify-" + hex.EncodeToString(mac.Sum(nil)[:8])
}

// Subscribe replaces the subscribers.
func (q *Queue) Subscribe(subscribers Subscribers) { q.subscribers.Store(&subscribers) }

// Wanted reports whether any receiver gets events of this type. If none does, a caller need not build the event.
func (q *Queue) Wanted(t protocol.EventType) bool { return len((*q.subscribers.Load())[t]) > 0 }

// Add writes a notification for each receiver of the event.
func (q *Queue) Add(tx sqldb.Tx, e Event) {
	e.Timestamp = e.Timestamp.Truncate(time.Millisecond).UTC()
	body := protocol.Marshal(&e)
	now := q.Now().UnixMilli()
	for _, lane := range (*q.subscribers.Load())[e.Type] {
		tx.Queue(`INSERT INTO notifications (ref, lane, created_at, send_at, payload) VALUES (?, ?, ?, ?, ?)`,
			"msg_"+rand.Text(), lane, now, now, body)
	}
}

// Get reads a notification, and reports whether it is still owed.
func (q *Queue) Get(ctx context.Context, id string) (n Notification, owed bool, err error) {
	n.ID = id
	const query = `SELECT payload, tries FROM notifications WHERE ref = ?`
	owed, err = sqldb.Get(q.db.Read(ctx), []any{&n.Body, &n.Tries}, query, id)
	return n, owed, err
}

// Postpone counts a failed try, and makes the next one due after the pause.
func (q *Queue) Postpone(id string, pause time.Duration) error {
	const query = `UPDATE notifications SET send_at = ?, tries = tries + 1 WHERE ref = ?`
	_, err := q.db.Exec(query, q.Now().Add(pause).UnixMilli(), id)
	return err
}

// Remove deletes a notification that needs no further try. If a crash comes first, it is only sent again.
func (q *Queue) Remove(id string) { q.db.ExecLater(`DELETE FROM notifications WHERE ref = ?`, id) }

// ReleaseClaims makes the notifications due that an earlier process may have claimed, for at most claimTime. It does
// nothing on a shared store, where a claim may be a living replica's.
func (q *Queue) ReleaseClaims(claimTime time.Duration) error {
	if q.db.Shared() {
		return nil
	}
	now := q.Now()
	_, err := q.db.Exec(`UPDATE notifications SET send_at = ? WHERE send_at > ? AND send_at <= ?`,
		now.UnixMilli(), now.UnixMilli(), now.Add(claimTime).UnixMilli())
	return err
}

// Backlogs sums up every lane that is not empty.
func (q *Queue) Backlogs(ctx context.Context) ([]Backlog, error) {
	return sqldb.Select(q.db.Read(ctx), func(row sqldb.Row) (b Backlog, err error) {
		var oldest int64
		err = row.Scan(&b.Lane, &b.Count, &oldest)
		b.Oldest = time.UnixMilli(oldest)
		return b, err
	}, `SELECT lane, COUNT(*), MIN(created_at) FROM notifications GROUP BY lane`)
}

// DropOlder deletes a lane's notifications that were written before cutoff, and returns their number.
func (q *Queue) DropOlder(ctx context.Context, lane string, cutoff time.Time) (int, error) {
	const query = `DELETE FROM notifications WHERE seq IN (
		SELECT seq FROM notifications WHERE lane = ? AND created_at < ? LIMIT ?)`
	return q.drop(ctx, query, lane, cutoff.UnixMilli())
}

// DropExcess deletes all but the newest keep notifications of a lane, and returns their number.
func (q *Queue) DropExcess(ctx context.Context, lane string, keep int) (int, error) {
	var last int64
	const newestExcess = `SELECT seq FROM notifications WHERE lane = ? ORDER BY seq DESC LIMIT 1 OFFSET ?`
	if found, err := sqldb.Get(q.db.Read(ctx), []any{&last}, newestExcess, lane, keep); !found || err != nil {
		return 0, err
	}
	const query = `DELETE FROM notifications WHERE seq IN (
		SELECT seq FROM notifications WHERE lane = ? AND seq <= ? LIMIT ?)`
	return q.drop(ctx, query, lane, last)
}

func (q *Queue) drop(ctx context.Context, query, lane string, bound int64) (dropped int, err error) {
	for ctx.Err() == nil {
		n, err := q.db.Exec(query, lane, bound, dropBatch)
		dropped += int(n)
		if n < dropBatch || err != nil {
			return dropped, err
		}
	}
	return dropped, ctx.Err()
}
