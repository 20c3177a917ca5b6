package ledger

import (
	"context"
	"slices"
	"sync"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// EveryApp stands for all apps where an order's recipient is named.
const EveryApp = ""

const (
	// stopPoll is how often a replica looks for the orders of other replicas, in case a notice was lost.
	stopPoll = time.Second

	stopColumns    = 7
	stopsPerInsert = 16
)

// order is a Stop that a batch will store.
type order struct {
	protocol.Stop
	appID     string
	expiresAt time.Time
}

// OrderStop tells the sender and the delegate of d to end it. The order is kept until the given time.
func (b *Batch) OrderStop(d *Delegation, reason string, until time.Time) {
	b.ShutOutFirstRelease()
	stop := protocol.Stop{Seq: b.nextStopSeq(), Originator: d.Originator, DelegationID: d.Key.ID(), Reason: reason}
	b.orders = append(b.orders, order{stop, stop.Sender(), until})
	// The delegate has not heard of work that was never allowed.
	if d.Decision == protocol.Allow {
		b.orders = append(b.orders, order{stop, d.Delegate, until})
	}
}

// OrderAskAgain tells the sender of d, which was told to wait, to repeat its REQUEST.
func (b *Batch) OrderAskAgain(d *Delegation, until time.Time) {
	notice := protocol.Stop{Seq: b.nextStopSeq(), Originator: d.Originator, DelegationID: d.Key.ID(), AskAgain: true}
	b.orders = append(b.orders, order{notice, notice.Sender(), until})
}

// OrderRecheck tells every app to ask again whether its tasks may run. It replaces the last such order.
func (b *Batch) OrderRecheck(reason string, until time.Time) {
	b.orders = append(b.orders, order{protocol.Stop{Seq: b.nextStopSeq(), Reason: reason}, EveryApp, until})
	b.tx.Queue(`DELETE FROM stops WHERE app_id = ?`, EveryApp)
}

// nextStopSeq is at least the time in microseconds, so that it still rises after orders were deleted, and after a
// restore from a backup. The head is locked, so orders are committed in the order of their numbers.
func (b *Batch) nextStopSeq() int64 {
	if b.lastStopSeq == 0 {
		b.get([]any{&b.lastStopSeq}, `SELECT coalesce(max(seq), 0) FROM stops`)
	}
	b.lastStopSeq = max(b.lastStopSeq+1, b.Now.UnixMicro())
	return b.lastStopSeq
}

func (b *Batch) writeOrders() {
	const insert = `INSERT INTO stops (app_id, seq, originator, delegation_id, reason, expires_at, ask_again) VALUES `
	for some := range slices.Chunk(b.orders, stopsPerInsert) {
		values := make([]any, 0, len(some)*stopColumns)
		for _, o := range some {
			values = append(values,
				o.appID, o.Seq, o.Originator, string(o.DelegationID), o.Reason, o.expiresAt.UnixMilli(),
				oneIf(o.AskAgain))
		}
		b.tx.Queue(insert+placeholderRows(len(some), stopColumns), values...)
	}
}

// Stops returns up to limit orders for an app, from the first whose Seq is above after.
func (s *Store) Stops(ctx context.Context, appID string, after int64, limit int) ([]protocol.Stop, error) {
	// Each half reads one range of the primary key, so the cost does not depend on the orders of other apps.
	const half = `SELECT seq, originator, delegation_id, reason, ask_again FROM stops WHERE app_id = ? AND seq > ?
		ORDER BY seq LIMIT ?`
	const query = `SELECT * FROM (` + half + `) own UNION ALL SELECT * FROM (` + half + `) common ORDER BY seq LIMIT ?`
	return sqldb.Select(s.db.Read(ctx), func(row sqldb.Row) (stop protocol.Stop, err error) {
		var askAgain int64
		err = row.Scan(&stop.Seq, &stop.Originator, text(&stop.DelegationID), &stop.Reason, &askAgain)
		stop.AskAgain = askAgain != 0
		stop.Recheck = stop.DelegationID == ""
		return stop, err
	}, query, appID, after, limit, EveryApp, after, limit, limit)
}

// PruneStops deletes the orders whose work cannot be running any more. It writes only if there are some.
func (s *Store) PruneStops(ctx context.Context, now time.Time) error {
	var seq int64
	due, err := sqldb.Get(s.db.Read(ctx), []any{&seq},
		`SELECT seq FROM stops WHERE expires_at < ? LIMIT 1`, now.UnixMilli())
	if due {
		_, err = s.db.Exec(`DELETE FROM stops WHERE expires_at < ?`, now.UnixMilli())
	}
	return err
}

// stopListeners are the functions that want to know of new orders.
type stopListeners struct {
	mu    sync.Mutex
	funcs []func(appID string)
	// polled is the highest Seq that the poll has seen. Only the poll uses it.
	polled int64
}

// OnStops makes the store call heard when there may be new orders for an app, or for EveryApp, from this replica or
// from another. It may be called more than once for one order, and must not block.
func (s *Store) OnStops(heard func(appID string)) {
	s.listeners.mu.Lock()
	defer s.listeners.mu.Unlock()
	s.listeners.funcs = append(s.listeners.funcs, heard)
}

func (l *stopListeners) tell(appID string) {
	l.mu.Lock()
	funcs := l.funcs
	l.mu.Unlock()
	for _, heard := range funcs {
		heard(appID)
	}
}

// announce tells this process and the other replicas what a batch has committed.
func (s *Store) announce(b *Batch) {
	if b.addedStopJob {
		s.stopJobAdded.Raise()
	}
	told := map[string]bool{}
	for _, o := range b.orders {
		if !told[o.appID] {
			told[o.appID] = true
			s.listeners.tell(o.appID)
			s.stopNotices.Notify(o.appID)
		}
	}
}

// pollStops finds the orders of other replicas with one query, however many watches are open.
func (s *Store) pollStops(ctx context.Context) time.Duration {
	const query = `SELECT app_id, max(seq) FROM stops WHERE seq > ? GROUP BY app_id`
	highest := s.listeners.polled
	apps, err := sqldb.Select(s.db.Read(ctx), func(row sqldb.Row) (appID string, err error) {
		var seq int64
		err = row.Scan(&appID, &seq)
		highest = max(highest, seq)
		return appID, err
	}, query, s.listeners.polled)
	if err != nil {
		return stopPoll // The store has logged it.
	}
	s.listeners.polled = highest
	for _, appID := range apps {
		s.listeners.tell(appID)
	}
	return stopPoll
}
