package ledger

import (
	"errors"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// maxRemembered bounds each of memory's maps. What does not fit is read again when it is needed.
const maxRemembered = 8192

// memory saves reading again what this process has just written. Every change adds to the
// audit log, so it is true for as long as the log's head is the one that it was left with.
type memory struct {
	head audit.Head
	// open holds open ALLOWs, which will be asked for twice more.
	open  map[Key]*Delegation
	used  map[Window]int64
	users map[string]audit.User
}

// slot is a delegation in a batch. Its row is nil if there is none, and stored is nil until the row is written.
type slot struct {
	row    *Delegation
	stored *State
}

// Batch is the ledger within one transaction, which no other writer shares. Changes stay in memory until
// it ends. Its methods return no errors: after the first, they find nothing and the transaction fails.
type Batch struct {
	// Now is the time of everything that happens in the batch.
	Now time.Time

	tx       sqldb.Tx
	err      error
	memory   *memory
	head     audit.Head
	time     string
	slots    map[Key]*slot
	order    []*slot
	spent    map[Window]int64
	entries  []audit.Entry
	erasures bool
}

// Update runs fn and commits what it changed, durably. Fn may be run again after a rollback.
// The clock is read once the lock is held, so that the log's times follow its order.
func (s *Store) Update(clock func() time.Time, fn func(*Batch)) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	var b *Batch
	err := s.db.Tx(func(tx sqldb.Tx) error {
		// Fn changes the memory, which is therefore given back only after a commit.
		b = &Batch{tx: tx, memory: s.memory, slots: map[Key]*slot{}, spent: map[Window]int64{}}
		s.memory = nil
		found, err := sqldb.Get(
			tx,
			[]any{&b.head.Seq, &b.head.Hash},
			`SELECT seq, hash FROM audit_head`+s.db.ForUpdate(),
		)
		if err != nil {
			return err
		} else if !found {
			return errors.New("the audit log's head is missing")
		}
		if b.memory == nil || b.memory.head != b.head {
			b.memory = &memory{b.head, map[Key]*Delegation{}, map[Window]int64{}, map[string]audit.User{}}
		}
		b.Now = clock()
		b.time = audit.Time(b.Now)
		fn(b)
		b.flush()
		return b.err
	})
	if err == nil && !b.erasures {
		s.memory = b.memory
	}
	return err
}

func (b *Batch) note(err error) {
	if b.err == nil {
		b.err = err
	}
}

// Load reads at once the delegations that Get will be asked for.
func (b *Batch) Load(keys ...Key) {
	var unknown []any
	for _, key := range keys {
		if b.slots[key] != nil {
			continue
		}
		s := &slot{}
		b.slots[key], b.order = s, append(b.order, s)
		if row := b.memory.open[key]; row != nil {
			s.fill(row)
		} else {
			unknown = append(unknown, []byte(key))
		}
	}
	b.note(selectIn(b.tx, func(r sqldb.Row) error {
		row, err := scanDelegation(r)
		if err == nil {
			b.slots[row.Key].fill(row)
		}
		return err
	}, selectDelegations+` WHERE d.chain_key IN `, unknown))
}

func (s *slot) fill(row *Delegation) { s.row, s.stored = row, new(row.State) }

// Get returns the delegation, or nil. Changes to its State are saved, and must come with an audit entry.
func (b *Batch) Get(key Key) *Delegation {
	if b.slots[key] == nil {
		b.Load(key)
	}
	return b.slots[key].row
}

// Add saves a delegation for which Get found nothing. The next audit entry must be its first.
func (b *Batch) Add(d *Delegation) {
	d.Seq, d.CreatedAt = b.head.Seq+1, b.Now.UnixMilli()
	b.slots[d.Key].row = d
}

// FindChild returns the id of a stored ALLOW, under root, from sender to delegate; or "" if there is none.
func (b *Batch) FindChild(root Key, sender, delegate string) protocol.ID {
	var key []byte
	prefix := string(root) + sender
	_, err := sqldb.Get(
		b.tx,
		[]any{&key},
		`SELECT chain_key FROM delegations WHERE chain_key > ? AND chain_key < ? AND delegate = ? AND decision = 'ALLOW' ORDER BY chain_key LIMIT 1`,
		[]byte(prefix+"~"),
		[]byte(prefix+"\x7f"),
		delegate,
	)
	b.note(err)
	return protocol.ID(key)
}

// Append adds an entry to the audit log.
func (b *Batch) Append(e audit.Entry) {
	e.Time = b.time
	b.head.Append(&e)
	b.entries = append(b.entries, e)
}

// Entries lists what the batch has added to the audit log.
func (b *Batch) Entries() []audit.Entry { return b.entries }

// flush writes each touched row once. Usage follows from how the delegations
// changed, so that it cannot disagree with them.
func (b *Batch) flush() {
	if len(b.entries) > 0 && b.err == nil {
		sums := rollUps{}
		for _, s := range b.order {
			if s.row != nil && (s.stored == nil || *s.stored != s.row.State) {
				s.row.write(b.tx, s.stored)
				sums.add(s.row, s.stored)
			}
		}
		sums.write(b.tx)
		b.writeWindows()
		writeEntries(b.tx, b.Now, b.entries)
		b.tx.Queue(`UPDATE audit_head SET seq = ?, hash = ?`, b.head.Seq, b.head.Hash)
	}
	b.memory.head = b.head
	for key, s := range b.slots {
		if s.row != nil && s.row.Open() {
			remember(b.memory.open, key, s.row)
		} else {
			delete(b.memory.open, key)
		}
	}
}

func remember[K comparable, V any](known map[K]V, key K, value V) {
	if len(known) >= maxRemembered {
		clear(known)
	}
	known[key] = value
}
