package ledger

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/notify"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Batch is a view of the ledger within one transaction, during which no other writer can change it. Changes stay in
// memory until the transaction ends.
//
// Its methods return no errors. After the first error they find nothing, and the transaction fails.
type Batch struct {
	// Now is the time of everything that happens in the batch.
	Now time.Time

	tx    sqldb.Tx
	err   error
	cache *cache
	head  audit.Head
	// headMoved says which table holds the head; see head.go.
	headMoved       bool
	suspensionCount int64
	// entryTime is Now as audit entries show it.
	entryTime string
	// rows holds every delegation that the batch has looked up or added.
	rows    map[Key]loadedRow
	spent   map[Window]int64
	entries []audit.Entry

	notifications *notify.Queue
	notified      bool

	orders       []order
	lastStopSeq  int64
	addedStopJob bool
}

// loadedRow is a delegation in a batch.
type loadedRow struct {
	// current is nil if there is no such delegation.
	current *Delegation
	// stored is the state that the database has. It is nil for a delegation that this batch added.
	stored *State
	// rewritten says that more than its State has changed.
	rewritten bool
}

// Update runs fn and durably commits what it changed. The function may be run again after a rollback.
// The clock is read after the log has been locked, so that the entries' times follow their order.
func (s *Store) Update(clock func() time.Time, fn func(*Batch)) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	var b *Batch
	err := s.db.Tx(func(tx sqldb.Tx) error {
		b = &Batch{tx: tx, cache: s.cache, rows: map[Key]loadedRow{}, spent: map[Window]int64{}}
		b.notifications = s.notifications
		// The batch changes the cache, so the store gets it back only after a commit.
		s.cache = nil
		if !s.lockHead(b) {
			return cmp.Or(b.err, errors.New("the audit log's head is missing"))
		}
		if b.cache == nil || b.cache.head != b.head {
			b.cache = b.cache.renewed()
		}
		b.Now = clock()
		b.entryTime = audit.Time(b.Now)
		fn(b)
		b.flush()
		return b.err
	})
	if err == nil {
		b.cache.update(b)
		s.cache = b.cache
		s.announce(b)
		if b.head.Seq%blockSize < int64(len(b.entries)) {
			s.blockFilled.Raise()
		}
		if b.notified {
			s.notifications.Added.Raise()
		}
	}
	return err
}

// get scans the query's one row into dest, and reports whether there was a row.
func (b *Batch) get(dest []any, query string, args ...any) bool {
	found, err := sqldb.Get(b.tx, dest, query, args...)
	b.err = cmp.Or(b.err, err)
	return found
}

// Load reads delegations in advance, so that Get does not need a query for each.
func (b *Batch) Load(keys ...Key) {
	var unknown []any
	for _, key := range keys {
		if _, loaded := b.rows[key]; loaded {
			continue
		}
		if d := b.cache.open[key]; d != nil {
			b.rows[key] = loadedRow{current: d, stored: new(d.State)}
			continue
		}
		b.rows[key] = loadedRow{}
		unknown = append(unknown, []byte(key))
	}
	for some := range slices.Chunk(unknown, sqldb.MaxInList) {
		in, args := sqldb.InList(some)
		query := selectDelegations + ` WHERE a.chain_key` + in
		found, err := sqldb.Select(b.tx, scanDelegation, query, args...)
		b.err = cmp.Or(b.err, err)
		for _, d := range found {
			b.rows[d.Key] = loadedRow{current: d, stored: new(d.State)}
		}
	}
}

// Get returns the delegation, or nil. Changes to its State are saved. Each change must come with an audit entry.
func (b *Batch) Get(key Key) *Delegation {
	b.Load(key)
	return b.rows[key].current
}

// Add saves a delegation for which Get found nothing. The next audit entry must be the delegation's first.
func (b *Batch) Add(d *Delegation) {
	d.Seq = b.head.Seq + 1
	d.CreatedAt = b.Now.UnixMilli()
	b.rows[d.Key] = loadedRow{current: d}
}

// Rewrite saves the changes to the decision and the terms of a delegation, beside those to its State.
func (b *Batch) Rewrite(d *Delegation) {
	row := b.rows[d.Key]
	row.rewritten = true
	b.rows[d.Key] = row
}

// loadKeys loads the delegations whose keys a query returns, and returns those keys.
func (b *Batch) loadKeys(query string, args ...any) []Key {
	keys, err := sqldb.Select(b.tx, func(row sqldb.Row) (Key, error) {
		key, err := sqldb.Column[[]byte](row)
		return Key(key), err
	}, query, args...)
	b.err = cmp.Or(b.err, err)
	b.Load(keys...)
	return keys
}

// loadBelow loads the stored sub-delegations of a root that have this decision, and returns their keys.
func (b *Batch) loadBelow(root *Delegation, decision protocol.Verdict) []Key {
	first, end := keysUnder(string(root.Key.ID()) + "~" + root.Originator)
	return b.loadKeys(`SELECT chain_key FROM delegations WHERE chain_key > ? AND chain_key < ? AND decision = ?
		ORDER BY chain_key`, first, end, string(decision))
}

// FindChild returns the id of a stored ALLOW from sender to delegate in the chain of root, or "" if there is none.
func (b *Batch) FindChild(root Key, sender, delegate string) protocol.ID {
	const query = `SELECT chain_key FROM delegations WHERE chain_key >= ? AND chain_key < ?
		AND delegate = ? AND decision = 'ALLOW' ORDER BY chain_key LIMIT 1`
	first, end := keysUnder(string(root) + sender)
	var key []byte
	b.get([]any{&key}, query, first, end, delegate)
	return protocol.ID(key)
}

// keysUnder returns the range of the keys that begin with prefix and a ~. The byte after ~ is \x7f.
func keysUnder(prefix string) (first, end []byte) {
	return []byte(prefix + "~"), []byte(prefix + "\x7f")
}

// Append adds an entry to the audit log.
func (b *Batch) Append(e audit.Entry) {
	e.Time = b.entryTime
	b.head.Append(&e)
	if b.entries == nil {
		// Entries are large, and most batches add one for each delegation.
		b.entries = make([]audit.Entry, 0, len(b.rows))
	}
	b.entries = append(b.entries, e)
}

// Entries lists what the batch has added to the audit log.
func (b *Batch) Entries() []audit.Entry { return b.entries }

// flush writes each changed row once. Usage is computed from the changes to the delegations, so the two always agree.
func (b *Batch) flush() {
	b.writeOrders()
	if len(b.entries) == 0 || b.err != nil {
		return
	}
	var changed []loadedRow
	for _, row := range b.rows {
		if row.current != nil && (row.stored == nil || row.rewritten || *row.stored != row.current.State) {
			changed = append(changed, row)
		}
	}
	// Rows that are inserted in order fill the table's pages.
	slices.SortFunc(changed, func(a, b loadedRow) int { return byArrival(a.current, b.current) })
	sums := rollUps{}
	for _, row := range changed {
		row.write(b.tx)
		sums.add(row.current, row.stored)
	}
	sums.write(b.tx)
	b.writeWindows()
	writeEntries(b.tx, b.Now, b.entries)
	b.writeHead()
}
